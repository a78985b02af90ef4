"""Export of typed graphs, and of operators that need a later opset or that ONNX lacks."""

import numpy as np
import onnx
import pytest

import exact
from exact.nets.graph import Graph, Node
from tests.files.onnx.sketch import model, normal, runtime


@pytest.mark.parametrize(
    "body",
    [
        "h = Cast<to=11>(x) g = Attention<is_causal=1>(h, h, h) y = Cast<to=1>(g)",
        'h = Einsum<equation="abij,abkj->abik">(x, x) g = CumSum(h, last) y, i = TopK(g, two)',
        'h = Resize<mode="cubic">(x, , scales) y = ConvTranspose<strides=[2,1]>(h, kernel)',
        "h = AveragePool<kernel_shape=[2,2], strides=[2,2], ceil_mode=1, count_include_pad=1>(x) y = Mish(h)",
    ],
)
def test_an_export_runs_under_onnxruntime(body, tmp_path):
    constants = {"last": -1, "two": [2], "scales": np.float32([1, 1, 2, 1.5]), "kernel": (2, 1, 2, 2)}
    net, x = exact.load(model("float[1,2,3,4] x", body, 23, **constants)), normal(1, 2, 3, 4)
    exact.save(net, tmp_path / "m.onnx")
    want = net.forward(x).round("float32")
    np.testing.assert_allclose(runtime(tmp_path / "m.onnx", x=x)[0], want, 1e-4, 1e-5, strict=True)


@pytest.mark.parametrize("ending", ["onnx", "safetensors"])
def test_a_narrow_format_leaves_the_scales_of_a_resize(ending, tmp_path):
    net = exact.load(model("float[10] x", "y = Resize(x, , scales)", scales=np.float32([0.7])))
    exact.save(net, tmp_path / f"m.{ending}", format="bfloat16")  # its 0.7 would leave 6 elements
    assert exact.load(tmp_path / f"m.{ending}").forward(np.arange(10)).tolist() == [0, 2, 3, 5, 6, 7, 9]


def test_a_type_that_only_a_later_opset_takes(tmp_path):
    exact.save(exact.load(model("float[2] x", "y = Elu(x)")), tmp_path / "m.onnx", format="bfloat16")
    assert onnx.load(tmp_path / "m.onnx").opset_import[0].version == 22


def test_what_onnx_lacks_is_refused_by_name(tmp_path):
    net = exact.Net(Graph({"x": (2,)}, (Node("Log10", ("x",), ("y",), name="last"),), {}, ("y",)))
    with pytest.raises(exact.ExactError, match=r"Log10 \(at last\); ONNX lacks these"):
        exact.save(net, tmp_path / "m.onnx")
