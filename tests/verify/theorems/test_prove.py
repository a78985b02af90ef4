import math
import sys
import threading
from fractions import Fraction
from functools import partial

import numpy as np
import pytest

import exact
from exact.errors import ExactError, LimitError
from exact.report import loads, render
from exact.verify.theorems import clock

X, XY, XS = {"x": (3,)}, {"x": (3,), "y": (3,)}, {"x": (3,), "s": ()}


def prove(left, right, shapes=X, **options):
    return exact.prove(left, right, shapes, **{"floats": None, **options})


def relu(x):
    return np.maximum(x, 0)


def softmax(x):
    return np.exp(x) / np.exp(x).sum()


def layer_norm(x):
    return (x - x.mean()) / np.sqrt(x.var() + 1e-5)


def fractions_of(proof):
    """The counterexample as plain NumPy arrays of Fractions."""
    return {name: np.array(value.tolist(), object)[()] for name, value in proof.counterexample.items()}


def into_floats(x):
    out = np.zeros(3)
    out += x
    return out


TRUE = {
    "relu splits": (lambda x: relu(x) - relu(-x), lambda x: x, X, None),
    "relu twice": (lambda x: relu(relu(x)), relu, X, None),
    "abs": (lambda x: np.sqrt(x**2), abs, X, None),
    "max and min": (lambda x, y: np.maximum(x, y) + np.minimum(y, x), lambda x, y: x + y, XY, None),
    "mask": (lambda x: x * (x > 0), lambda x: np.where(x <= 0, 0, x), X, None),
    "prelu": (lambda x, s: np.where(x > 0, x, s * x), lambda x, s: relu(x) - s * relu(-x), XS, None),
    "zero scale": (lambda x, s: relu(s * x), lambda x, s: s * relu(x), XS, lambda s: s >= 0),
    "negative scale": (lambda x, s: relu(s * x), lambda x, s: -s * relu(-x), XS, lambda s: s < 0),
    "scale over one": (lambda x, s: relu(x / s) * s, relu, XS, lambda s: s > 1),
    "dropout": (
        lambda x, s: relu(x / (1 - s)),
        lambda x, s: relu(x) / (1 - s),
        XS,
        lambda s: (s >= 0) & (s < 1),
    ),
    "cancel": (lambda x, y: (x**2 - y**2) / (x - y), lambda x, y: x + y, XY, lambda x, y: x != y),
    "decided branch": (lambda x, s: x if s > 0 else -x, lambda x: x, XS, lambda s: s > 2),
    "chained given": (lambda x, s: relu(x), lambda x: x, XS, [lambda s: s > 0, lambda x, s: x * s / s > 0]),
    "softmax shift": (softmax, lambda x: softmax(x - x.max()), X, None),
    "log softmax": (lambda x: np.log(softmax(x)), lambda x: x - np.log(np.exp(x).sum()), X, None),
    "tanh is odd": (lambda x: np.tanh(-x), lambda x: -np.tanh(x), X, None),
    "norm shift": (lambda x, s: layer_norm(x + s), layer_norm, XS, None),
    "one-pass norm": (
        lambda x: (x - x.mean()) / np.sqrt((x * x).mean() - x.mean() ** 2 + 1e-5),
        layer_norm,
        X,
        None,
    ),
    "rsqrt": (lambda x: np.sqrt(1 / (x * x + 1)), lambda x: (1 + x**2) ** -0.5, X, None),
    "roots": (
        lambda x, y: np.sqrt(8 * x * y),
        lambda x, y: 2 * np.sqrt(2 * x) * y**0.5,
        XY,
        lambda x, y: [x > 0, y > 0],
    ),
    "exact literal": (lambda x: x * 0.25 + x * Fraction(1, 10), lambda x: x * 7 / 20, X, None),
    "tuple and dict": (lambda x: (x, {"a": x.sum()}), lambda x: [x + 0, {"a": sum(x)}], X, None),
    "relu6": (lambda x: np.clip(x, 0, 6), lambda x: relu(x) - relu(x - 6), X, None),
    "pooling and relu commute": (lambda x: relu(x).max(), lambda x: relu(x.max()), {"x": (2, 2)}, None),
    "max in any order": (lambda x, s: s * x.max(), lambda x, s: s * x[::-1].max(), XS, None),
    "chained conditions": (relu, lambda x: x, XY, lambda x, y: [x > y, y > 1]),
    "an equality": (lambda x, s: (x * s).sum(), lambda s: s, XS, lambda x: x.sum() == 1),
    "math": (lambda x: math.sqrt(x[0] ** 2 + 2) ** 2, lambda x: x[0] ** 2 + 2, X, None),
    "asarray": (lambda x: np.asarray(x / 3, float) * 3, lambda x: x, X, None),
    "an accumulator": (into_floats, lambda x: x, X, None),
    "infinities": (
        lambda x: x + np.array([0, -np.inf, 0]),
        lambda x: np.where([1, 0, 1], x, -np.inf),
        X,
        None,
    ),
    "builtin max": (lambda x: max(x), lambda x: max(x[2], x[:2].max(), -math.inf), X, None),
    "all as a condition": (relu, lambda x: x, X, lambda x: np.all(x > 0)),
    "ufunc": (np.square, lambda x: x * x, X, None),
}


@pytest.mark.parametrize("name", TRUE)
def test_true_statements_are_proved(name):
    left, right, shapes, given = TRUE[name]
    proof = prove(left, right, shapes, given=given)
    assert proof.status == "proved", proof
    assert proof and proof.steps and proof.counterexample is None


FALSE = {
    "a tiny term": (lambda x: x + 1e-300, lambda x: x, X, None),
    "relu6": (lambda x: np.clip(x, 0, 6), relu, X, None),
    "a far clip": (lambda x: np.minimum(x, 1e30), lambda x: x, X, None),
    "any scale": (lambda x, s: relu(s * x), lambda x, s: s * relu(x), XS, None),
    "a branch": (lambda x: x if x[0] > 0 else -x, lambda x: x, X, None),
    "a branch on equality": (lambda x, s: x + 1 if s == 0 else x, lambda x: x, XS, None),
    "a branch on a literal": (lambda x, s: x + (s == 3.7), lambda x: x, XS, None),
    "truth": (lambda x, s: x if s else x + 1, lambda x: x, XS, None),
    "builtin max": (lambda x: max(x[0], x[1]), lambda x: x[0], X, None),
    "strictness": (lambda x: (x > 0) * 1, lambda x: (x >= 0) * 1, X, None),
    "within the conditions": (
        lambda x, y: x,
        lambda x, y: y,
        XY,
        lambda x, y: [x > 100, y >= x, y.sum() > 400],
    ),
    "a narrow range": (lambda s: s * s, lambda s: s, {"s": ()}, lambda s: [s > 0.25, s < 0.2500001]),
    "bessel": (lambda x: x.var(), lambda x: x.var(ddof=1), X, None),
    "second result": (lambda x: (x, x[0]), lambda x: (x, x[1]), X, None),
    "an infinity": (lambda x: np.where(x > 0, x, -np.inf), lambda x: x, X, None),
    "a key called result": (
        lambda x: {"result": {"a": x}, "a": x},
        lambda x: {"result": {"a": -x}, "a": x},
        X,
        None,
    ),
    "a bound argument": (partial(lambda x, s: x * s, s=2), lambda x, s: x * s, XS, None),
    "in place": (lambda x: np.add(x, 1, out=x), lambda x: x, X, None),
}


@pytest.mark.parametrize("name", FALSE)
def test_false_statements_are_refuted(name):
    left, right, shapes, given = FALSE[name]
    proof = prove(left, right, shapes, given=given)
    assert proof.status == "refuted", proof
    assert not proof and proof.outcome == "fails" and proof.sides[0] != proof.sides[1]
    assert render(loads(render(proof, "json")), "text") == str(proof)


@pytest.mark.parametrize("name", ["relu6", "any scale", "a branch", "within the conditions", "builtin max"])
def test_a_counterexample_holds_in_plain_fractions(name):
    left, right, shapes, given = FALSE[name]
    values = fractions_of(prove(left, right, shapes, given=given))

    def call(f):
        return f(**{k: v for k, v in values.items() if k in f.__code__.co_varnames})

    assert np.any(call(left) != call(right))
    assert given is None or all(np.all(condition) for condition in call(given))


def test_a_counterexample_is_small():
    proof = prove(lambda w, x: w @ x, lambda w, x: w.T @ x, {"w": (8, 8), "x": (8,)})
    assert sorted(v for a in fractions_of(proof).values() for v in a.flat if v) == [1, 1]


def test_irrational_sides_are_told_apart_by_intervals():
    proof = prove(lambda x: x / np.sqrt(x.var() + 1e-5), lambda x: x / (x.std() + 1e-5))
    assert proof.status == "refuted" and "intervals" in str(proof) and proof.sides[0].startswith("≈")


def test_a_rounded_literal_gets_a_hint():
    proof = prove(lambda x: x.sum() * (1 / 3), lambda x: x.mean(), exact_constants=True)
    assert proof.status == "refuted" and "Fraction(1, 10)" in str(proof)


def swallowing(x):
    try:
        return x + (float(x[0]) > 1e300)
    except Exception:
        return x


UNDECIDED = {
    "may be zero": (lambda x: x / x, lambda x: x**0, "divides by x[0]"),
    "may be zero, and cancels": (lambda x: 0 * (1 / x) + x, lambda x: x, "may be zero"),
    "always zero": (lambda x: x / (x - x), lambda x: x / (x - x), "divides by zero"),
    "may be negative": (lambda x: np.sqrt(x) ** 2, lambda x: x, "may be negative"),
    "always negative": (lambda x: np.sqrt(-1 - x * x), lambda x: x, "takes the sqrt of -x[0]**2 - 1"),
    "fractional power": (lambda x: (x**1.5) ** 2, lambda x: x**3, "may be negative"),
    "logarithm": (lambda x: np.exp(np.log(x)), lambda x: x, "may not be positive"),
    "a true branch": (lambda x: [v if v > 0 else 0 for v in x], relu, "branches on whether x[0]"),
    "a rare branch": (lambda x: x + 1 if x[0] * 999983 == 7919 * 7907 else x, lambda x: x, "branches"),
    "membership": (lambda x: x + (x[0] in {12345.5}), lambda x: x, "by hash()"),
    "array_equal": (lambda x: x + np.array_equal(x * 17, [3, 1, 5]), lambda x: x, "no rule"),
    "float": (lambda x: float(x[0] / 3) * 3, lambda x: x[0], "reads a value by float()"),
    "swallowed": (swallowing, lambda x: x, "reads a value by float()"),
    "nan": (lambda x: x * np.nan, lambda x: x * np.nan, "not a real number"),
    "complex": (lambda x: x * 1j * 1j, lambda x: -x, "not a real number"),
    "a foreign ufunc": (lambda x: np.frompyfunc(abs, 1, 1)(x), abs, "not NumPy's"),
    "beyond the rules": (lambda x: relu(x - np.exp(x)), lambda x: 0 * x, "no rule reduces"),
    "differs at one point": (lambda x: x + (x * 977 == 13), lambda x: x, "no rule reduces"),
    "random": (lambda x: x * np.random.default_rng().random(), lambda x: x, "draws random"),
    "one large power": (lambda x: x**1025, lambda x: x**1025, "limit of degree 1,024"),
    "one large root": (lambda x: abs(x) ** 1025.5, lambda x: abs(x) ** 1025.5, "limit of degree 1,024"),
    "degree": (lambda x: (x**1000) ** 1000, lambda x: (x**1000) ** 1000, "degree"),
}


@pytest.mark.parametrize("name", UNDECIDED)
def test_what_cannot_be_decided_is_unknown(name):
    left, right, reason = UNDECIDED[name]
    proof = prove(left, right)
    assert proof.status == "unknown" and reason in proof.reason, proof
    assert not proof and proof.outcome == "undecided"


def test_a_proof_lists_its_assumptions_first():
    proof = prove(lambda x, s: (x.astype(np.float16) * s) / s, lambda x: x, XS, given=lambda s: s > 0)
    assert proof.status == "proved" and proof.conditions[0] == "s > 0"
    assert "a cast to float16 or float64 changes no value" in proof.conditions
    for text in str(proof), render(proof, "html"):
        assert text.index("a cast to float16") < text.index("Steps")
    assert not any("cast" in condition for condition in prove(relu, relu).conditions)


def test_the_order_of_ties_and_the_range_of_sizes_are_assumptions():
    """Neither NumPy's default sort nor PyTorch's top-k is stable."""
    proof = prove(lambda x, y: y[np.argsort(x)].sum(), lambda y: y.sum(), {"x": 2, "y": 2})
    assert proof and "a sort or a top-k keeps equal values in their order" in proof.conditions

    def power(e):
        return prove(lambda x: x * np.array(x.shape) ** e, lambda x: x * (1.0 * x.size) ** e, {"x": "n"})

    assert "a product of sizes fits int64" in power(2).conditions and power(2)
    assert power(8).status == "unknown"  # it wraps at n = 235


def test_an_obstacle_is_placed():
    line = UNDECIDED["may be zero"][0].__code__.co_firstlineno
    assert f"the left side (test_prove.py, line {line})" in prove(*UNDECIDED["may be zero"][:2]).reason


@pytest.mark.parametrize(
    "given",
    [
        lambda s: [s > 0, s < 0],
        lambda s: s * s < 0,
        lambda x, s: [x > s, x.sum() < 3 * s],
        lambda: False,
        lambda s: s > s,
    ],
)
@pytest.mark.parametrize("right", [lambda x, s: x * s, lambda x, s: x * s + 1])
def test_contradictory_conditions_prove_and_refute_nothing(given, right):
    proof = prove(lambda x, s: s * x, right, XS, given=given)
    assert proof.status == "unknown" and "contradict" in proof.reason


@pytest.mark.parametrize(
    ("left", "right", "shapes", "options", "message"),
    [
        (lambda x: x, lambda x: x[:, None], X, {}, r"shape \(3,\) on the left and \(3, 1\)"),
        (lambda x: x * 0, lambda x: 0, X, {}, "shape"),
        (lambda x: x[:0], lambda x: x[:0] + 1, X, {}, "empty"),
        (lambda x: (), lambda x: (), X, {}, "nothing"),
        (lambda x: (x, x), lambda x: (x,), X, {}, "same results"),
        (lambda x: None, lambda x: None, X, {}, "returns None"),
        (lambda x: x, lambda x: x + 1, {"x": (0,)}, {}, "sizes of 1 or more"),
        (lambda x: x, lambda x: x, {"x": (2.5,)}, {}, "sizes of 1 or more"),
        (lambda x: x, lambda x: x, [(3,)], {}, "give a dict"),
        (lambda x: x, lambda y: y, X, {}, "takes y, which has no shape"),
        (lambda x, eps=1: x * eps, lambda x: x, {**X, "epsilon": ()}, {}, "no function takes"),
        (lambda x: x @ np.ones(4), lambda x: x, X, {}, "test_prove.py, line .*ValueError"),
        (3, lambda x: x, X, {}, "give a function"),
        (relu, relu, XS, {"given": lambda s: 0 < s < 1}, "joined by &"),
        (relu, relu, XS, {"given": lambda s: s}, "other than comparisons"),
        (relu, relu, X, {"time_limit": math.nan}, "positive number of seconds"),
        (relu, relu, X, {"floats": "tf32"}, "give float64"),
    ],
)
def test_bad_input_is_refused(left, right, shapes, options, message):
    with pytest.raises(ExactError, match=message):
        prove(left, right, shapes, **options)


def test_huge_shapes_are_refused():
    with pytest.raises(LimitError):
        prove(relu, relu, {"x": (10**6, 10**6)})


def test_the_time_limit_stops_a_function_that_never_returns():
    def forever(x):
        while True:
            try:
                x = x + 0
            except Exception:
                continue

    proof = prove(forever, relu, time_limit=0.3)
    assert proof.status == "unknown" and "time limit" in proof.reason
    for thread in threading.enumerate():
        if thread.name == "exact-prove":
            thread.join(30)
            assert not thread.is_alive()


def test_the_time_limit_does_not_wait_for_a_blocked_function():
    release = threading.Event()
    try:
        assert "time limit" in prove(lambda x: release.wait() and x, relu, time_limit=0.2).reason
    finally:
        release.set()


def test_a_stop_that_lands_in_a_finalizer_is_not_printed(monkeypatch):
    class Slow:
        def __del__(self):
            while True:
                pass

    def job():
        Slow()

    monkeypatch.setattr(sys, "unraisablehook", hook := (lost := []).append)
    with pytest.raises(clock.OutOfTime):
        clock.within(0.05, job)
    assert not lost and sys.unraisablehook is hook


def test_a_claim_too_large_to_expand_is_still_refuted(monkeypatch):
    monkeypatch.setattr("exact.symbolic.ring.MOST_TERMS", 1000)
    assert prove(lambda x: x.sum() ** 40, lambda x: (x**40).sum()).status == "refuted"
    assert "1,000 terms" in prove(lambda x: x.sum() ** 40, lambda x: x.sum() ** 40).reason


def test_floats_are_searched_within_the_conditions():
    def direct(x, s):
        return np.sqrt(s + 1) - np.sqrt(s) + x

    def stable(x, s):
        return 1 / (np.sqrt(s + 1) + np.sqrt(s)) + x

    found = prove(direct, stable, {"x": (), "s": ()}, given=lambda s: s > 1, floats="float32").floats
    assert found.inputs["s"] > 1 and found.inputs["s"].dtype == np.float32
    assert (found.left, found.right) == (direct(**found.inputs), stable(**found.inputs))
    assert found.gap > 1000 * found.typical


@pytest.mark.parametrize("format", ["float64", "float16", "bfloat16"])
def test_sides_that_are_equal_in_floats_are_said_to_be(format):
    proof = prove(lambda x: x + x, lambda x: x - -x, floats=format)
    assert proof.floats.gap == 0 and f"In {format}  both sides gave the same" in str(proof)


def test_the_same_seed_gives_the_same_proof():
    runs = [str(prove(lambda x: layer_norm(x), lambda x: softmax(x), seed=5)) for _ in range(2)]
    assert runs[0] == runs[1]
