from dataclasses import replace

import numpy as np
import pytest
from safetensors.numpy import save_file

import exact
from exact import ExactError, Layer, Net, Quantized, Scheme, report

rng = np.random.default_rng(0)
W, V, B, X = (rng.normal(size=shape).astype(np.float32) for shape in [(32, 64), (4, 32), 32, (40, 64)])


def network(w=W, v=V, b=B):
    return Net([Layer(w, b), "relu", Layer(v)])


def bare(q, factor=1):
    """As a file gives it, with no scheme."""
    scales = q.scales if factor == 1 else (q.scales.astype(float) * factor).astype(q.scales.dtype)
    return Quantized(q.codes, scales, q.zeros, q.block, global_scale=q.global_scale, element=q.element)


@pytest.mark.parametrize("scheme", ["mxfp4,scale=even", "nvfp4", "q4_0", "int8,block=row", "uint4,block=32"])
def test_a_scheme_is_found_and_a_wrong_scale_is_not_quantization(scheme):
    w, v = (Scheme(scheme).quantize(values) for values in (W, V))
    result = exact.diff(network(), network(bare(w), bare(v)), X[:4])
    assert result.verdict == "quantization" and result and result.split.algebra.largest == 0
    cost = abs(network(w, v).forward(X[:4]) - network().forward(X[:4])).round("float64").max()
    assert result.split.weight_rounding.largest == cost > 1000 * result.split.evaluation_rounding.largest
    assert (Scheme(result.quantized[0].detail).quantize(W) == w).all()

    result = exact.diff(network(), network(bare(w, 0.5 if "fp4" in scheme else 1.02), bare(v)), X[:4])
    assert result.verdict == "wrong" and [t.status for t in result.quantized] == ["off", "right"]
    assert result.split.algebra.largest > 0


def test_scales_that_follow_no_rule_pass_only_as_calibrated():
    coarse = network(Scheme("int8").quantize(W, scales=np.float32(0.3)))
    assert exact.diff(network(), coarse).verdict == "inconclusive"
    assert exact.diff(network(), coarse, calibrated=True).verdict == "quantization"
    assert exact.diff(network(), coarse, scheme="int8").verdict == "wrong"
    slight = network(bare(Scheme("int4").quantize(W), 1 + 2**-20))
    assert not exact.diff(network(), slight)
    truncated = network(bare(Scheme("int8,rounding=toward-zero").quantize(W)))
    assert exact.diff(network(), truncated).verdict == "wrong"


def test_the_rest_of_the_network_is_still_checked():
    q = Scheme("q8_0").quantize(W)
    right, wrong = (exact.diff(network(), network(q, b=b), X[:4]) for b in (B, -B))
    assert right and wrong.verdict == "wrong" and wrong.off[0].compared == len(B)
    assert wrong.split.weight_rounding.largest < wrong.split.algebra.largest / 10
    assert "Right quantization" in str(right) and str(report.loads(report.render(right, "json"))) == str(
        right
    )
    assert exact.diff(network(q), network(q)).verdict == "equal"
    assert exact.diff(network(q), network(Scheme("q4_0").quantize(q)), X[:4]).verdict == "quantization"
    with pytest.raises(ExactError, match="no quantized weights"):
        exact.diff(network(), network(), scheme="q8_0")


def test_checkpoints_on_the_command_line(cli):
    q = Scheme("fp8", block=(16, 16)).quantize(W)
    save_file({"fc.weight": W}, "a.safetensors")
    for scales, code in (q.scales, 0), (1 / q.scales, 1), (q.scales[::-1], 1):
        save_file({"fc.weight": q.codes.copy(), "fc.weight_scale_inv": scales.copy()}, "b.safetensors")
        assert cli("diff", "a.safetensors", "b.safetensors").exit_code == code


@pytest.fixture
def models(tmp_path):
    tools, onnx = pytest.importorskip("onnxruntime.quantization"), pytest.importorskip("onnx")
    model = onnx.parser.parse_model(
        '<ir_version: 8, opset_import: ["": 17]> g (float[n, 64] x) => (float[n, 4] y)'
        "{ h = Gemm<transB=1>(x, w, b) r = Relu(h) y = MatMul(r, v) }"
    )
    model.graph.initializer.extend(map(onnx.numpy_helper.from_array, (W, B, V.T.copy()), "wbv"))
    onnx.save(model, tmp_path / "a.onnx")

    class Reader(tools.CalibrationDataReader):
        batches = iter([{"x": X}])

        def get_next(self):
            return next(self.batches, None)

    tools.quantize_static(tmp_path / "a.onnx", tmp_path / "static.onnx", Reader(), per_channel=True)
    tools.quantize_dynamic(tmp_path / "a.onnx", tmp_path / "dynamic.onnx")
    return model, onnx.load(tmp_path / "static.onnx"), onnx.load(tmp_path / "dynamic.onnx")


def scaled(model, name, factor, only=None):
    """With a scale changed, for every node or for one kind."""
    from onnx import numpy_helper

    model = type(model).FromString(model.SerializeToString())
    (old,) = (numpy_helper.to_array(t) for t in model.graph.initializer if t.name == name)
    model.graph.initializer.append(numpy_helper.from_array(old * np.float32(factor), "changed"))
    for node in model.graph.node:
        if name in node.input and only in (None, node.op_type):
            node.input[1] = "changed"
    return model


def test_onnxruntime_s_graphs(models):
    original, static, dynamic = models
    result = exact.diff(original, static, X)
    assert result.verdict == "quantization" and len(result.quantized) == 6, result
    assert exact.diff(original, scaled(static, "w_scale", 1.02), X).verdict == "wrong"
    assert exact.diff(original, scaled(static, "r_scale", 1.02, "DequantizeLinear"), X).verdict == "wrong"
    for factor in 0.1, 20:
        assert exact.diff(original, scaled(static, "y_scale", factor), X).verdict == "inconclusive"
    result = exact.diff(original, dynamic, X)
    assert result.verdict == "inconclusive" and result.split.total.largest > 0


def test_a_quantizer_that_wraps_is_not_taken_for_one_that_saturates(models):
    original, static, _ = models
    graph = exact.load(static).graph
    wider = {name: np.int32(900) for name, v in graph.constants.items() if v.size == 1 and v.item() == 127}
    changed = Net(replace(graph, constants={**graph.constants, **{n: np.array(v) for n, v in wider.items()}}))
    assert wider and exact.diff(original, changed, X[:4], calibrated=True).verdict == "inconclusive"
