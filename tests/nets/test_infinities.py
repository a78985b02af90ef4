"""Masks of −inf, against onnxruntime, and against a softmax of the elements that are left."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import exact
from exact.nets.infinities import ExtendedReals, extended, special_of
from exact.rational import bounds, rationals
from tests.files.onnx.sketch import model, normal, runtime

LOW = np.float32(-np.inf)
CONSTANTS = {
    "low": LOW,
    "two": np.float32(2),
    "future": np.triu(np.full((3, 3), LOW), 1),
    "last": np.float32([0.5, 0, LOW]),
    "keep": np.array([False, True, True]),
    "square": np.int64([3, 3]),
    "one": np.int64(1),
    "pads": np.int64([0, 0, 1, 0, 0, 0]),
}
MASKS = [
    "s = Add(x, future)",
    "s = Where(keep, x, low)",
    "a = Add(future, x) b = Add(a, last) s = Div(b, two)",
    "a = Expand(low, square) b = Trilu(a, one) c = CastLike(b, x) s = Add(x, c)",
    "a = Add(x, last) b = Transpose<perm=[0,2,1]>(a) s = Concat<axis=2>(b, x)",
    "a = ReduceMax<axes=[2]>(x) b = Less(x, a) c = Where(b, x, low) s = Cast<to=1>(c)",
    "s = Pad(x, pads, low)",
]


@pytest.mark.parametrize("batch", ["N", "4"])
@pytest.mark.parametrize("body", MASKS)
def test_a_mask_means_what_it_does_to_onnxruntime(body, batch, tmp_path):
    proto, x = model(f"float[{batch},3,3] x", f"{body} y = Softmax(s)", 17, **CONSTANTS), normal(4, 3, 3)
    net, (want,) = exact.load(proto), runtime(proto, x=x)
    for ending in ("json", "safetensors", "onnx"):
        exact.save(net.flatten(), tmp_path / f"m.{ending}")
    results = [exact.load(path).forward(x).round("float32") for path in tmp_path.iterdir()]
    for got in (*results, net.forward(x, exact.Floats("float32")), *runtime(tmp_path / "m.onnx", x=x)):
        np.testing.assert_allclose(got, want, 1e-5, 0, strict=True)
    assert net.separates(x)


@pytest.mark.parametrize("recipe", ["float32", "bfloat16,accumulate=float32,order=pairwise"])
def test_a_recipe_gives_the_bits_that_it_would_with_infinities(recipe):
    x, floats = normal(5, 3, 3) * 30, exact.Floats.parse(recipe)
    masked = exact.load(model("float[3,3] x", "s = Add(x, future) y = Softmax(s)", **CONSTANTS))
    plain = exact.load(model("float[3,3] x", "y = Softmax(x)"))
    assert masked.forward(x, floats).tobytes() == plain.forward(x + CONSTANTS["future"], floats).tobytes()


def test_a_masked_element_is_exactly_zero_however_large():
    net = exact.load(model("float[3] x", "s = Where(keep, x, low) y = Softmax(s)", **CONSTANTS))
    assert net.forward(["1e300", -5, -5]).tolist() == [0, 0.5, 0.5]


def test_a_row_that_is_all_masked_has_no_value():
    net = exact.load(model("float[3] x", "s = Add(x, low) y = Softmax(s)", **CONSTANTS))
    assert np.isnan(net.forward([1, 2, 3], exact.Floats("float32"))).all()
    with pytest.raises(exact.ExactError, match="no exact value"):
        net.forward([1, 2, 3])


@pytest.mark.parametrize(
    ("body", "found"),
    [
        ("y = Add(x, last)", "-inf"),
        ("s = Mul(x, last) y = Softmax(s)", "nan"),
        ("s = Sub(x, last) y = Softmax(s)", "nan"),
        ("s = Add(x, last) y = LogSoftmax(s)", "-inf"),
    ],
)
def test_an_output_that_is_not_finite_has_no_exact_value(body, found):
    proto, x = model("float[3] x", body, **CONSTANTS), np.float32([1, 2, -3])
    with pytest.raises(exact.ExactError, match=f"the output y holds {found}, which has no exact value"):
        exact.load(proto).forward(x)
    np.testing.assert_allclose(
        exact.load(proto).forward(x, exact.Floats("float32")), runtime(proto, x=x)[0], 1e-5
    )


def test_a_value_that_is_undefined_is_harmless_until_it_is_read():
    constants = {"zero": np.float32(0), "one": np.float32(1)}
    body = "l = Log(x) r = Div(one, x) s = Add(l, r) c = Greater(x, zero) y = Where(c, s, zero)"
    net = exact.load(model("float[3] x", body, **constants))
    assert net.forward([-1, 0, 1]).tolist() == [0, 0, 1]
    assert "l" not in net.trace([-1, 0, 1])
    for reader in "Mul(l, zero)", "Greater(l, zero)", "IsNaN(l)", "Max(l, one)":
        with pytest.raises(exact.ExactError, match=r"node l \(Log\): the log of a number outside \(0, ∞\)"):
            exact.load(model("float[3] x", f"l = Log(x) y = {reader}", **constants)).forward([-1, 1, 1])


def test_an_input_may_be_a_mask():
    net = exact.load(model("float[3] x, float[3] m", "s = Add(x, m) y = Softmax(s)"))
    assert net.forward((np.float32([1, 1, 9]), np.float32([0, 0, LOW]))).tolist() == [0.5, 0.5, 0]


NUMBERS = st.lists(st.sampled_from([-np.inf, np.inf, np.nan, 0, 1, -1, 0.5, -4]), min_size=6, max_size=6)


@given(NUMBERS, NUMBERS)
def test_the_rules_are_those_of_ieee_754(first, second):
    a, b = (np.reshape(numbers, (2, 3)) for numbers in (first, second))
    ar, x, y = ExtendedReals(rationals, "here"), extended(a), extended(b)
    with np.errstate(all="ignore"):
        pairs = [
            (ar.add(x, y), a + b),
            (ar.multiply(x, y), a * b),
            (ar.divide(x, y), np.where(b == 0, np.nan, a / b)),
            (ar.maximum(x, y), np.maximum(a, b)),
            (ar.negate(ar.square(x)), -(a * a)),
            (ar.sum(x), a.sum(-1)),
            (ar.select(a > b, x, y), np.where(a > b, a, b)),
            *((ar.apply(f.__name__, x), f(a)) for f in (np.exp, np.tanh, np.sqrt, np.floor, np.sin)),
        ]
    for got, want in pairs:
        finite = bounds(getattr(got, "finite", got))[0].round("float64")
        np.testing.assert_allclose(finite + special_of(got), want, 1e-14)
    if not np.isnan(a).any():
        assert ar.argmax(x).tolist() == a.argmax(-1).tolist()
