"""ONNX models: each node of a real run, a port against its reference, and values dumped by name."""

import numpy as np
import pytest

import exact
from exact.capture import onnxruntime as runtime
from tests.verify.check.test_graphs import model, normal, number, onnx, onnxruntime

f32 = np.float32


def stored(proto, **shapes):
    rng = np.random.default_rng(1)
    for name, shape in shapes.items():
        proto.graph.initializer.append(onnx.numpy_helper.from_array(rng.normal(size=shape).astype(f32), name))
    for node in proto.graph.node:
        node.name = f"{node.op_type}:{node.output[0]}"
    return proto


def network(activation="Tanh(h)"):
    return stored(model(f"h = MatMul(x, w) a = {activation} t = Transpose(a) y = MatMul(a, t)"), w=(20, 30))


def spoil(monkeypatch, value, change):
    real = runtime.run
    monkeypatch.setattr(
        runtime, "run", lambda *args: {k: change(y) if k == value else y for k, y in real(*args).items()}
    )


@pytest.mark.parametrize("value", ["h", "a", "t", "y"])
def test_a_faulty_node_is_found(monkeypatch, value):
    assert exact.check(network(), normal())
    spoil(monkeypatch, value, lambda y: y * f32(1.001))
    result = exact.check(network(), normal())
    assert [name.split(":")[1] for name, check in result.layers.items() if not check] == [value]


def test_a_nan_weight_does_not_hold():
    proto = stored(model("h = Add(x, b) y = ArgMax<axis = 1>(h)", "int64[N,1] y"))
    proto.graph.initializer.append(onnx.numpy_helper.from_array(np.full(20, np.nan, f32), "b"))
    assert "Add:h" in exact.check(proto, normal()).unchecked
    assert "Sqrt:y" in exact.check(stored(model("y = Sqrt(x)")), normal()).unchecked


def test_branches_and_sequences_run():
    branches = (
        "then_branch = a () => (float[N,M] p) {p = Neg(x)}, else_branch = b () => (float[N,M] q) {q = Abs(x)}"
    )
    body = number("c", 1, "bool") + f"h = If<{branches}>(c) s = SequenceConstruct(h, x) "
    result = exact.check(model(body + "y = ConcatFromSequence<axis = 0>(s)"), normal())
    assert result.layers["h"] and list(result.unchecked) == ["s", "y"]


def test_an_optimised_model_whose_convolutions_cannot_be_read(tmp_path):
    shape = "float[1,16,8,8]"
    body = "c = Conv<pads = [1,1,1,1]>(x, w) r = Relu(c) d = Conv<pads = [1,1,1,1]>(r, w) y = Add(d, x)"
    proto, x = stored(model(body, f"{shape} y", f"{shape} x"), w=(16, 16, 3, 3)), normal((1, 16, 8, 8))
    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath, options.log_severity_level = str(tmp_path / "fast.onnx"), 3
    onnxruntime.InferenceSession(proto.SerializeToString(), options, providers=["CPUExecutionProvider"])
    blocked = [n.name for n in onnx.load(tmp_path / "fast.onnx").graph.node if n.domain.endswith("nchwc")]
    if not blocked:
        pytest.skip("onnxruntime has no blocked layout for this CPU")
    result = exact.check(tmp_path / "fast.onnx", x)
    assert not result and set(blocked) <= set(result.unchecked)
    assert exact.check(tmp_path / "fast.onnx", x, reference=proto)


def test_a_port_is_matched_by_the_names_of_its_values():
    assert exact.check(network("Tanh(h)"), normal(), reference=network())
    result = exact.check(network("Softsign(h)"), normal(), reference=network())
    assert [name for name, check in result.layers.items() if not check] == [result.first] == ["Tanh:a"]


def test_values_dumped_by_node_or_by_value():
    proto, x = network(), normal()
    h = x @ onnx.numpy_helper.to_array(proto.graph.initializer[0])
    a = np.tanh(h * f32(0.5))
    result = exact.check(proto, x, {"MatMul:h": h, "a": a, "y": a @ a.T})
    assert [bool(check) for check in result.layers.values()] == [
        True,
        False,
        True,
    ] and result.first == "Tanh:a"
    for values, message in [({"h": h, "typo": a}, "no node or value named typo"), ({"h": h.T}, "match them")]:
        with pytest.raises(exact.ExactError, match=message):
            exact.check(proto, x, values)


def test_a_model_of_fixed_size_takes_a_batch_of_dumped_values():
    proto, x = stored(model("h = Exp(x) y = Neg(h)", "float[1,20] y", "float[1,20] x")), normal()
    assert exact.check(proto, x, {"h": np.exp(x)}) and exact.check(proto, x, reference=proto)
    assert exact.check(proto, x, {"h": np.exp(x)[::-1]}).first == "Exp:h"


def test_an_export_against_its_module():
    torch = pytest.importorskip("torch")
    proto = network()
    w = torch.tensor(onnx.numpy_helper.to_array(proto.graph.initializer[0]))

    def original(x):
        return (a := torch.tanh(x @ w)) @ a.T

    assert exact.check(proto, normal(), reference=original) and exact.check(
        original, normal(), reference=proto
    )
    assert not exact.check(network("Softsign(h)"), normal(), reference=original)


@pytest.mark.parametrize("shape", [(3, 5), (4, 3)])
def test_an_input_of_another_width_is_refused(tmp_path, shape):
    exact.save(exact.Layer(np.ones((2, 4), np.float32)), tmp_path / "m.onnx")
    with pytest.raises(exact.ExactError, match=r"give \(4,\), or a batch"):
        exact.check(tmp_path / "m.onnx", np.ones(shape, np.float32))
