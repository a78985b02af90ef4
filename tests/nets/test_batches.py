"""A batch gives what its inputs give one by one, in bounded memory, and is never split where rows may mix."""

import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import exact
from exact.nets import batches
from exact.nets.operators import windows
from exact.rational import rationals
from tests.files.onnx.sketch import model, normal, runtime

SIZE = "s = Shape(x) n = Gather(s, zero) "
CONSTANTS = {
    "column": np.int64([-1, 1]),
    "fours": np.int64([-1, 4]),
    "w": (4, 4),
    "table": (9, 4),
    "one": np.int64([1]),
    "zero": np.int64([0]),
    "five": np.int64([5]),
    "last": np.int64([-1]),
    "pairs": np.int64([-1, 2]),
    "across": np.int64([4, -1]),
    "shift": np.int64([1, 0, -1, 0]),
}
SEPARATE = [
    "h = MatMul(x, w) y = Softmax(h)",
    "m = ReduceMean(x, one) y = Sub(x, m)",
    "y = Reshape(x, pairs)",
    "t = Transpose(x) h = MatMul(w, t) y = Transpose(h)",
    SIZE + "to = Concat<axis=0>(n, one, last) y = Reshape(x, to)",
    SIZE + "to = Concat<axis=0>(n, one) c = ConstantOfShape(to) y = Concat<axis=1>(c, x)",
    "i = ArgMax<axis=1>(x) y = Gather(table, i)",
    "y = Slice(x, one, five, one)",
    "t = Transpose(x) f = Reshape(t, column) g = Relu(f) h = Reshape(g, across) y = Transpose(h)",
]
MIXED = [
    "m = ReduceMean(x, zero) y = Sub(x, m)",
    "y = Softmax<axis=0>(x)",
    "t = Transpose(x) y = MatMul(x, t)",
    "y = Transpose(x)",
    "t = Transpose(x) y = Reshape(t, column)",
    "t = Transpose(x) a = Reshape(t, column) b = Reshape(x, column) y = Add(b, a)",
    "t = Transpose(x) y = Reshape(t, pairs)",
    "h = Reshape(x, pairs) t = Transpose(h) y = Reshape(t, fours)",
    "y = Concat<axis=0>(x, x)",
    "y = Slice(x, zero, five, zero)",
    "y = Pad(x, shift)",
    "y = Trilu<upper=0>(x, five)",
    "h = Reshape(x, across) y = Transpose(h)",
    "y = LayerNormalization<axis=0>(x, gain)",
    SIZE + "count = Cast<to=1>(n) y = Div(x, count)",
    SIZE + "k = Div(n, five) count = Cast<to=1>(k) y = Add(x, count)",
    SIZE + "many = Equal(n, five) h = Neg(x) y = Where(many, h, x)",
    "first = Gather(x, zero) y = Add(x, first)",
]


@pytest.fixture
def tiny_chunks(monkeypatch):
    for name in ("CACHED", "HELD"):
        monkeypatch.setattr(batches, name, 8)


@pytest.mark.parametrize("body", SEPARATE + MIXED)
def test_an_open_batch_gives_onnxs_answer(body, tiny_chunks):
    proto = model("float[N,4] x", body, gain=(1,), **CONSTANTS)
    net = exact.load(proto)
    for count in (1, 5, 12):
        x = normal(count, 4)
        np.testing.assert_allclose(
            net.forward(x).round("float32"), runtime(proto, x=x)[0], 1e-5, 1e-6, strict=True
        )
    assert net.separates(x) == (body in SEPARATE) == (len(list(net.chunks(x))) > 1)


@pytest.mark.parametrize("declared", ["1,2,3", "N,2,3", "2,3"])
def test_one_input_or_a_batch_in_any_usual_shape(declared, tiny_chunks):
    net = exact.load(model(f"float[{declared}] x", "y = MatMul(x, w)", w=(3, 2)))
    x = normal(5, 2, 3)
    want = (exact.array(x) @ net.layers[0].weights.T).tolist()
    assert net.input_shape == (2, 3)
    assert (
        net.forward(x).tolist()
        == net.forward(x.reshape(5, 6)).tolist()
        == net.forward(x.tolist()).tolist()
        == want
    )
    assert [row for chunk in net.chunks(x) for row in net.forward(chunk).tolist()] == want
    assert net.forward(x[0]).tolist() == want[0]
    assert net.forward(x[:0]).shape == (0, 2, 2)
    with pytest.raises(exact.ExactError, match=r"give \(2, 3\)"):
        net.forward(x.swapaxes(1, 2))


def test_a_fixed_batch_of_one_never_mixes_samples():
    net = exact.load(model("float[1,2] x", "y = ReduceSum(x, zero)", zero=np.int64([0])))
    assert net.forward([[1, 2], [3, 4]]).tolist() == [[1, 2], [3, 4]]


def test_several_inputs_and_outputs(tiny_chunks):
    body = "rows = Gather(table, ids) flat = Flatten(rows) y = Mul(flat, x) best = ArgMax<axis=1>(y)"
    proto = model("float[N,4] x, int64[N,1] ids", body, outputs="y best", table=(3, 4))
    x, ids = normal(7, 4), np.arange(7).reshape(7, 1) % 3
    net, (y, best) = exact.load(proto), runtime(proto, x=x, ids=ids)
    for inputs in ({"ids": ids.tolist(), "x": x}, (x, ids)):
        got = net.forward(inputs)
        assert (got["y"].round("float32") == y).all() and (got["best"] == best).all()
    for inputs, message in [
        (x, "inputs are x, ids"),
        ((x, ids / 2), "not int64"),
        ((x, ids + 1), "leave an axis"),
    ]:
        with pytest.raises(exact.ExactError, match=message):
            net.forward(inputs)


@pytest.mark.parametrize("arithmetic", [None, exact.Floats("bfloat16", accumulate="float32")], ids=str)
def test_chunks_and_blocks_change_no_bit(arithmetic, monkeypatch):
    body = """c = Conv<pads=[3,1,4,0], strides=[2,1], dilations=[1,2], group=2>(x, w, b)
              y = AveragePool<kernel_shape=[2,2], pads=[1,0,0,1]>(c)"""
    proto, x = model("float[N,4,5,6] x", body, w=(6, 2, 2, 3), b=(6,)), normal(3, 4, 5, 6)
    whole = exact.load(proto).forward(x, arithmetic)
    monkeypatch.setattr(windows, "BLOCK", 1)
    monkeypatch.setattr(batches, "CACHED", 1)
    monkeypatch.setattr(batches, "HELD", 1)
    parts = exact.load(proto).forward(x, arithmetic)
    assert (parts == whole).all() and getattr(parts, "dtype", None) == getattr(whole, "dtype", None)
    assert np.allclose(
        np.asarray(whole, np.float32), runtime(proto, x=x)[0], atol=0.1 if arithmetic else 1e-5
    )


def test_a_streamed_enclosure_still_refines_itself(tiny_chunks):
    x = normal(20, 2)
    y = exact.Net([exact.Layer([[1, 2]]), "tanh"]).forward(x)
    x[:] = 0
    low, high = y.lower, y.upper
    y.refine(400)
    assert ((low <= y.lower) & (y.upper <= high) & (y.upper - y.lower < 2.0**-300)).all()


def test_a_bad_value_is_placed_in_the_whole_batch(tiny_chunks):
    x = np.zeros((12, 2))
    x[9, 1] = np.inf
    with pytest.raises(exact.ExactError, match=r"counting from row 8: at \[1, 1\]"):
        exact.Layer([[1, 2]]).forward(x)


@pytest.mark.parametrize("irrational", [False, True])
def test_ten_times_the_inputs_take_about_the_same_memory(irrational, monkeypatch):
    monkeypatch.setattr(batches, "CACHED", 2**14)
    monkeypatch.setattr(batches, "HELD", 2**14)
    monkeypatch.setattr(
        "exact.threads.workers", lambda: 1
    )  # each thread takes its scratch when it first works
    weights = rationals.apply("exp", normal(1, 1024)) if irrational else normal(1, 1024)
    net = exact.Net([exact.Layer(normal(1024, 1)), "relu", exact.Layer(weights)])
    peaks = []
    for count in (320, 32, 320):  # the first run loads kernels
        tracemalloc.start()
        net.forward(normal(count, 1))
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < 1.5 * peaks[1]


STEPS = [
    *(
        "Transpose(@)",
        "Relu(@)",
        "Softmax<axis=0>(@)",
        "Softmax<axis=1>(@)",
        "Add(@, #)",
        "Concat<axis=1>(@, #)",
    ),
    *(f"Reshape(@, {shape})" for shape in ("column", "pairs", "fours", "across")),
]


@given(st.lists(st.tuples(st.sampled_from(STEPS), st.integers(0, 9)), min_size=1, max_size=6))
def test_rows_said_to_be_separate_are(steps):
    lines = [
        f"h{i + 1} = " + step.replace("@", f"h{i}").replace("#", f"h{j % (i + 1)}")
        for i, (step, j) in enumerate(steps)
    ]
    net = exact.load(model("float[N,4] h0", " ".join(lines), outputs=f"h{len(steps)}", **CONSTANTS))
    x, floats = normal(7, 4), exact.Floats("float64")
    if net.separates(x):
        rows = [net.forward(row[None], floats) for row in x]
        assert np.array_equal(net.forward(x, floats), np.concatenate(rows))
