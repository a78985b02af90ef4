from dataclasses import replace

import numpy as np
import pytest
from ml_dtypes import bfloat16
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
    original, static, _ = models
    result = exact.diff(original, static, X)
    assert result.verdict == "quantization" and len(result.quantized) == 6, result
    assert exact.diff(original, scaled(static, "w_scale", 1.02), X).verdict == "wrong"
    assert exact.diff(original, scaled(static, "r_scale", 1.02, "DequantizeLinear"), X).verdict == "wrong"
    for factor in 0.1, 20:
        assert exact.diff(original, scaled(static, "y_scale", factor), X).verdict == "inconclusive"


def test_onnxruntime_s_reduced_range(models, tmp_path):
    import onnx
    from onnxruntime.quantization import quantize_dynamic

    quantize_dynamic(tmp_path / "a.onnx", tmp_path / "b.onnx", reduce_range=True)
    reduced = onnx.load(tmp_path / "b.onnx")
    assert exact.diff(models[0], reduced, X[:1]).verdict == "quantization"
    assert not exact.diff(models[0], scaled(reduced, "v_scale", 1.02), X[:1])


def test_a_quantizer_that_wraps_is_not_taken_for_one_that_saturates(models):
    original, static, _ = models
    graph = exact.load(static).graph
    wider = {name: np.int32(900) for name, v in graph.constants.items() if v.size == 1 and v.item() == 127}
    changed = Net(replace(graph, constants={**graph.constants, **{n: np.array(v) for n, v in wider.items()}}))
    assert wider and exact.diff(original, changed, X[:4], calibrated=True).verdict == "inconclusive"


@pytest.mark.parametrize("scheme", ["int8,block=row", "uint8,block=row", "fp8,block=row", "nvfp4"])
def test_no_declaration_passes_a_plain_fault(scheme):
    w = W[:4].astype(bfloat16)
    q = Scheme(scheme).quantize(w)
    scales, first = q.scales.astype(np.float32), np.arange(4)[:, None] == 0
    faults = [q.replaced(scales=scales * 0), q.replaced(scales=scales * ~first)]
    assert not any(exact.check(Scheme(scheme), w, fault, calibrated="scales") for fault in faults)
    if "int" in scheme:
        codes = q.codes.copy()
        codes[codes == codes.max()] -= 1
        faults += [
            q.replaced(codes=codes),
            q.replaced(zeros=np.ones((4, 1)) + (0 if q.zeros is None else q.zeros)),
        ]
    for fault in map(bare, faults):
        assert exact.diff(Layer(w), Layer(fault), X[:2]).verdict == "wrong"
        assert not exact.diff(Layer(w), Layer(fault), X[:2], calibrated=True)


def test_a_scale_that_loses_the_tensor_is_not_taken_on_trust():
    inverted = Scheme("int8").quantize(W, scales=1 / Scheme("int8").quantize(W).scales)
    assert exact.diff(network(), network(inverted), X[:2], calibrated=True).verdict == "inconclusive"


@pytest.mark.parametrize("dtype", [np.float16, bfloat16])
@pytest.mark.parametrize(
    "options", ["working=input", "working=input,division=reciprocal,zero_point=before", ""]
)
def test_calibrated_codes_may_come_from_narrow_arithmetic(dtype, options):
    w, scheme = W.astype(dtype), Scheme(f"uint8,block=row,{options}".rstrip(","))
    own = scheme.quantize(w)
    scales = own.scales * np.float32(0.93)
    q = scheme.quantize(w, scales=scales.astype(dtype) if options else scales, zeros=own.zeros)
    q = q.replaced(scales=scales.astype(dtype))
    assert exact.diff(Layer(w), Layer(q), X[:2], calibrated=True).verdict == "quantization"
    if options:
        assert exact.diff(Layer(w), Layer(q), X[:2], scheme=scheme, calibrated=True).verdict == "quantization"


def test_weights_that_were_moved_on_purpose_get_their_cost():
    """As AWQ does: the columns of one layer are scaled up, and the rows of the one before it down."""
    s = np.linspace(1, 3, 32, dtype=np.float32)
    moved = network(W / s[:, None], bare(Scheme("uint4,block=32").quantize(V * s)), B / s)
    assert "calibrated=True" in exact.diff(network(), moved, X[:2]).reason
    result = exact.diff(network(), moved, X[:2], calibrated=True)
    assert (
        result.verdict == "inconclusive" and 0 < result.split.total.largest < result.split.largest_output / 4
    )


def test_right_quantizations_are_not_taken_for_faults():
    q = Scheme("q8_0").quantize(W[:4])
    assert exact.diff(Layer(q), Layer(Scheme("int8,block=row").quantize(q)), X[:2]).verdict == "quantization"
    tiny = W[:4] * np.float32(1e-5)  # the scales are subnormal
    assert (
        exact.diff(Layer(tiny), Layer(bare(Scheme("q8_0").quantize(tiny))), X[:2]).verdict == "quantization"
    )


@pytest.mark.parametrize("kind", ["QInt8", "QUInt8"])
def test_dynamic_quantization_is_split(models, tmp_path, kind):
    from onnxruntime.quantization import QuantType, quantize_dynamic

    original, path = models[0], tmp_path / "own.onnx"
    quantize_dynamic(original, path, weight_type=QuantType[kind], per_channel=kind == "QUInt8")
    result = exact.diff(original, path, X[:4])
    assert result.verdict == "quantization" and len(result.quantized) == 4, result
    assert "whole batch" in result.notes[0]
    gaps = abs(exact.load(path).forward(X[:4]) - exact.load(original).forward(X[:4])).round("float64")
    assert result.split.worst == np.unravel_index(gaps.argmax(), gaps.shape)
    assert (result.split.weight_rounding.largest, result.split.algebra.largest) == (gaps.max(), 0)


def test_swapped_arguments_get_a_hint(models):
    original, _, dynamic = models
    for pair in (dynamic, original), (network(Scheme("int4").quantize(W)), network()):
        result = exact.diff(*pair, X[:2])
        assert not result and "give it first" in result.notes[-1]


def test_faults_in_dynamic_quantization(models):
    original, _, dynamic = models
    assert exact.diff(original, scaled(dynamic, "v_scale", 1.02), X[:4]).verdict == "wrong"
    assert exact.diff(original, scaled(dynamic, "b", -1), X[:4]).verdict == "wrong"
    for old, new in ("r_zero_point", "x_zero_point"), ("r_scale", "x_scale"):
        model = type(dynamic).FromString(dynamic.SerializeToString())
        for node in model.graph.node:
            node.input[:] = [new if name == old else name for name in node.input]
        assert exact.diff(original, model, X[:4], calibrated=True).verdict == "inconclusive"


@pytest.mark.parametrize("scheme", ["int4,block=32,scale=half-range", "uint8,block=row", "nvfp4"])
def test_parts_may_be_held_in_wider_dtypes(scheme):
    q = Scheme(scheme).quantize(W[:4])
    codes = q.codes.astype(np.int32) if "int" in scheme else q.codes
    held = Quantized(codes, q.scales.astype(np.float32), q.zeros, q.block, global_scale=q.global_scale)
    assert exact.diff(Layer(W[:4]), Layer(held), X[:2]).verdict == "quantization"


def test_a_graph_may_quantize_its_own_weights_or_only_its_activations():
    onnx = pytest.importorskip("onnx")

    def model(body, scale=1):
        text = '<ir_version: 8, opset_import: ["": 17]> g (float[n, 32] x) => (float[n, 64] y)'
        made, values = onnx.parser.parse_model(f"{text}{{{body}}}"), (W, np.float32(scale), np.int8(0))
        made.graph.initializer.extend(map(onnx.numpy_helper.from_array, map(np.asarray, values), "wsz"))
        return made

    def verdict(source, product, scale=0.03, **options):
        steps = f"q = QuantizeLinear<axis=0>({source}, s) d = DequantizeLinear<axis=0>(q, s)"
        steps = steps if np.ndim(scale) else steps.replace(", s)", ", s, z)")
        after = model(f"{steps} y = MatMul({product})", scale)
        return exact.diff(model("y = MatMul(x, w)"), after, V[:2], **options).verdict

    assert verdict("x", "d, w") == verdict("w", "x, d", calibrated=True) == "quantization"
    assert verdict("w", "x, d") == verdict("w", "x, d", np.full(32, 0.03)) == "inconclusive"
    assert verdict("w", "x, d", 30, calibrated=True) == "inconclusive"


def test_a_recipe_that_quantizes_is_not_the_models_own_format():
    result = exact.compare(Layer(V), W[:, :2].T, ["float32,weights=q4_0", "float32"])
    assert str(result.own.floats) == "float32"
