"""A collapsed network is the same function, with fewer steps, and says why some were left."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import exact
from exact.rational import bounds
from tests.files.onnx.sketch import model, normal

CONSTANTS = {
    "w": (4, 4),
    "v": (4, 4),
    "down": (4, 1),
    "up": (1, 4),
    "c": (4,),
    "d": (4,),
    "s": (),
    "wide": (3, 1, 4),
    "k": (4, 4, 3, 3),
    "point": (4, 4, 1, 1),
    "channel": (4, 1, 1),
    "plane": (3, 3),
    "head": (36, 2),
    "zero": np.int64([0]),
    "one": np.int64([1]),
    "two": np.int64([2]),
    "end": np.int64([99]),
}
NORM = "BatchNormalization(h, c, d, d, c)"
VECTORS = {
    "h = MatMul(x, w) g = Mul(c, h) f = Sub(d, g) e = Div(f, s) n = Neg(e) y = MatMul(n, v)": "Dense",
    "h = Sub(x, c) g = Div(h, d) y = MatMul(g, w)": "Dense",
    f"h = MatMul(x, w) y = {NORM}": "Dense",
    f"h = Relu(x) g = {NORM} y = MatMul(g, w)": "Relu Dense",
    "h = MatMul(x, w) a = MatMul(x, down) b = MatMul(a, up) g = Mul(b, s) y = Add(h, g)": "Dense",
    "a = MatMul(down, up) b = Add(w, a) h = MatMul(x, b) y = Add(h, c)": "Dense",
    "h = MatMul(x, w) g = Add(x, h) y = MatMul(g, v)": "Dense",
    "h = MatMul(x, w) g = MatMul(h, v) y = Sub(h, g)": "Dense",
    "h = Gemm<alpha=0.5, beta=2.0>(x, w, c) y = MatMul(h, v)": "Dense",
    "h = MatMul(x, w) a, b = Split<axis=1, num_outputs=2>(h) g = Add(a, b) y = Concat<axis=1>(g, a)": "Dense",
    "h = MatMul(x, down) y = Add(h, c)": "Dense",
    "h = ReduceSum(x, one) g = Add(h, c) y = MatMul(g, w)": "Dense",
    "h = MatMul(x, w) y = Div(c, h)": "Dense Div",
    "h = MatMul(x, w) g = Relu(h) f = MatMul(h, v) y = Add(g, f)": "Dense Relu Dense Add",
    "h = MatMul(x, w) m = ReduceMean(h, zero) y = Sub(h, m)": "Dense ReduceMean Sub",
    "h = Slice(x, zero, end, zero, two) f = Relu(h) m = ReduceSum(f, zero) y = MatMul(m, v)": (
        "Slice Relu ReduceSum Dense"
    ),
}
IMAGES = {
    f"h = Conv<pads=[1,1,1,1]>(x, k) g = {NORM} y = Relu(g)": "Conv Relu",
    "h = Conv(x, k, c) g = Mul(h, channel) f = Add(channel, g) y = Relu(f)": "Conv Relu",
    f"h = Relu(x) g = {NORM} y = Conv(g, k)": "Relu Conv",
    f"h = Relu(x) g = {NORM} y = Conv<pads=[1,1,1,1]>(g, k)": "Relu BatchNormalization Conv",
    "h = Conv(x, point) g = Add(h, plane) y = Relu(g)": "Conv Add Relu",
    "h = Conv<pads=[1,1,1,1]>(x, k, c) g = Flatten(h) y = MatMul(g, head)": "Reshape Dense",
    "h = Conv(x, point, c) y = Conv<pads=[1,0,1,0]>(h, k, d)": "Reshape Dense Reshape",
    "h = Relu(x) g = GlobalAveragePool(h) f = Flatten(g) y = Gemm(f, w, c)": "Relu Reshape Dense",
}


def same(a, b):
    """Equal, or in enclosures that meet and are very tight."""
    (low, high), (least, most) = bounds(a), bounds(b)
    return a.shape == b.shape and ((low <= most) & (least <= high) & (most - least < 1e-20)).all()


@pytest.mark.parametrize(("body", "ops"), [*VECTORS.items(), *IMAGES.items()])
def test_what_collapses(body, ops):
    sizes = (4,) if body in VECTORS else (4, 3, 3)
    net = exact.load(model(f"float[N,{str(sizes)[1:-1].rstrip(',')}] x", body, **CONSTANTS))
    flat, account = net.collapse()
    assert " ".join(node.op for node in flat.graph.nodes) == ops
    assert bool(account.left) == (not set(ops.split()) <= {"Dense", "Reshape"})
    x = normal(5, *sizes)
    assert same(net.forward(x), flat.forward(x))
    floats = exact.Floats("float64")
    assert np.allclose(net.flatten(floats).forward(x, floats), net.forward(x).round("float64"), 1e-9, 1e-12)


STEPS = [
    *("MatMul(@, w)", "MatMul(@, v)", "Gemm<transB=1>(@, w, c)", "Relu(@)", "Neg(@)", "Identity(@)"),
    *("Add(@, c)", "Sub(d, @)", "Mul(@, s)", "Div(@, d)", "Add(@, #)", "Sub(@, #)", "Mean(@, #, c)"),
]


@given(
    st.lists(st.tuples(st.sampled_from(STEPS), st.integers(0, 1), st.integers(0, 9)), min_size=1, max_size=9),
    st.sampled_from("1N"),
)
def test_any_graph_collapses_to_the_same_function(steps, batch):
    names, lines = ["x"], []
    for i, (step, back, other) in enumerate(steps):
        first, second = names[max(i - back, 0)], names[other % len(names)]
        names.append(f"h{i}")
        lines.append(f"h{i} = " + step.replace("@", first).replace("#", second))
    net = exact.load(model(f"float[{batch},4] x", " ".join(lines), outputs=names[-1], **CONSTANTS))
    flat, x = net.flatten(), normal(3, 4)
    assert flat.forward(x).tolist() == net.forward(x, exact.fractions).tolist()
    ops = {node.op for node in net.graph.nodes}
    if "Dense" in ops and "Relu" not in ops:
        assert [node.op for node in flat.graph.nodes if node.op != "Identity"] == ["Dense"]


def test_a_constant_that_widens_a_value_is_not_folded_away():
    net = exact.load(model("float[1,4] x", "h = MatMul(x, w) y = Add(h, wide)", **CONSTANTS))
    assert same(net.forward(normal(1, 4)), net.flatten().forward(normal(1, 4)))


def test_each_reason_is_given():
    body = "h = MatMul(x, w) g = Relu(h) f = MatMul(h, v) e = Add(g, f) y = Mul(e, e)"
    assert exact.load(model("float[N,4] x", body, **CONSTANTS)).collapse()[1].left == {
        "it is not affine": ("g (Relu)",),
        "the value before it is needed elsewhere too": ("f (Dense)",),
        "it joins branches that are not affine in one value": ("e (Add)",),
        "it multiplies values that are both computed": ("y (Mul)",),
    }
    convolutions = "h = Conv(x, k) y = Conv(h, k)"
    for shape, reason in [("1,4,99,99", "not worth working out"), ("1,4,H,W", "sizes are left open")]:
        (given,) = exact.load(model(f"float[{shape}] x", convolutions, **CONSTANTS)).collapse()[1].left
        assert reason in given


def test_a_collapse_that_overflows_says_so():
    with pytest.raises(exact.ExactError, match="overflows"):
        exact.Net([exact.Layer([[300]]), exact.Layer([[300]])]).flatten(exact.Floats("float16"))
