"""A tiny transformer block, quantized by onnxruntime, and checked a node at a time."""

import ml_dtypes
import numpy as np
import pytest

import exact
from exact.capture import onnxruntime as capture
from tests.verify.check.test_graphs import onnx

from tests.files.onnx.sketch import model, normal  # isort: skip
from tests.verify.check.models.minilm import misreading, off, quantized, scaled_nodes  # isort: skip

BLOCK = """
    h = LayerNormalization(x, gain) q = MatMul(h, MatMul_q) k = MatMul(h, MatMul_k) t = Transpose(k)
    s = MatMul(q, t) p = Softmax(s) m = MatMul(p, h) o = MatMul(m, MatMul_o) y = Add(o, x)
"""


def block(tmp_path, kind):
    weights = {f"MatMul_{name}": w for name, w in zip("qko", normal(3, 64, 64) / 12, strict=True)}
    proto, batch = model("float[N,64] x", BLOCK, gain=(64,), **weights), {"x": normal(6, 64)}
    for node in proto.graph.node:
        node.name = f"{node.op_type}:{node.output[0]}"
    proto.graph.output[0].CopyFrom(onnx.helper.make_tensor_value_info("y", 1, ["N", 64]))
    del proto.opset_import[1:]
    onnx.save(proto, tmp_path / "block.onnx")
    return quantized(str(tmp_path / "block.onnx"), kind, batch), batch


@pytest.mark.parametrize("kind", ["dynamic", "qdq", "qoperator", "int4"])
def test_every_node_holds_and_a_wrong_scale_is_found_in_its_own(tmp_path, kind):
    proto, batch = block(tmp_path, kind)
    result = exact.check(proto, batch)
    assert result.verdict == "rounding" and not result.unchecked
    node, scales = scaled_nodes(proto)[1]
    with misreading(scales):
        faulty = exact.check(proto, batch)
    assert faulty.verdict == "wrong" and off(faulty) == [node]


def test_a_quantized_port_that_differs_is_pointed_to_diff(tmp_path):
    proto, batch = block(tmp_path, "dynamic")
    result = exact.check(proto, batch, reference=tmp_path / "block.onnx")
    assert not result and "exact.diff" in result.layers[result.first].notes[-1]


def test_an_integer_product_that_saturates_is_named(monkeypatch):
    rng = np.random.default_rng(0)
    x, w = rng.integers(0, 256, (4, 64), np.uint8), rng.integers(-128, 128, (64, 8), np.int8)
    pairs = (x[:, :, None].astype(np.int32) * w).reshape(4, 32, 2, 8).sum(2).clip(-(2**15), 2**15 - 1)
    monkeypatch.setattr(capture, "run", lambda *_: {"y": np.int32(pairs.sum(1) - 90 * w.sum(0))})
    result = exact.check(model("uint8[4,64] x", "y = MatMulInteger(x, w, z)", w=w, z=np.uint8(90)), x)
    assert (result.verdict, result.causes) == ("wrong", ("saturating sums",))


def test_dynamic_codes_are_held_to_the_zero_point_that_was_returned(monkeypatch):
    """A range that is symmetric puts the zero point on a tie."""
    x, real = np.float32([[-3, 3, 0.1, 0.7, -1.3, 2.2]]), capture.run
    proto = model("float[1,6] x", "y, s, z = DynamicQuantizeLinear(x)", outputs="y s z")
    for zero, reported, verdict in (127, 127, "rounding"), (128, 128, "rounding"), (127, 128, "wrong"):

        def run(*args, zero=zero, reported=reported):
            scale = real(*args)["s"]
            codes = (np.rint(x / scale) + zero).clip(0, 255).astype(np.uint8)
            return {"y": codes, "s": scale, "z": np.array(reported, np.uint8)}

        monkeypatch.setattr(capture, "run", run)
        assert exact.check(proto, x).verdict == verdict


@pytest.mark.parametrize("name", ["int4", "float8_e4m3fn", "float8_e5m2"])
def test_codes_that_onnxruntime_cannot_hand_to_numpy(name, monkeypatch):
    body, zero = (
        "q = QuantizeLinear(x, s, z) y = DequantizeLinear(q, s, z)",
        np.zeros((), getattr(ml_dtypes, name)),
    )
    proto, x, real = model("float[4,32] x", body, 21, s=np.float32(0.3), z=zero), normal(4, 32), capture.run
    proto.ir_version = 10
    result = exact.check(proto, x)
    assert result.verdict == "rounding" and list(result.layers) == ["q", "y"]
    nudged = x + np.float32(0.3) * (np.arange(128) == np.abs(x - 0.6).argmin()).reshape(x.shape)
    monkeypatch.setattr(capture, "run", lambda session, feed: real(session, feed and {"x": nudged}))
    result = exact.check(proto, x)
    assert result.verdict == "wrong" and off(result) == ["q"]


def test_a_quantized_model_has_a_report(tmp_path):
    proto, batch = block(tmp_path, "dynamic")
    assert "float32" in str(exact.compare(exact.load(proto), batch["x"][:1], ["float32"]))
