"""Constants that Python rounded: what holds once they are read as real numbers, and what must not."""

import math
from fractions import Fraction

import mpmath
import numpy as np
import pytest
import sympy
from hypothesis import given
from hypothesis import strategies as st

import exact
from exact.symbolic import constants
from exact.verify.theorems import run_theorems

LENGTHS = np.arange(1, 150)
SCALE = 0.12345678912345678
LOG2E = 1.4426950408889634


def softmax(x, exp=np.exp):
    return (e := exp(x - x.max())) / e.sum()


def merged_variance(x):
    a, b = x[:2], np.append(x, x[0] * x[1])[1:]
    return (2 * a.var() + 3 * b.var() + (2 * 3 / 5) * (a.mean() - b.mean()) ** 2) / 5


def turned(x, position):
    c, s = np.cos(position * 0.1), np.sin(position * 0.1)
    return np.stack([x[0] * c - x[1] * s, x[0] * s + x[1] * c])


def rms(x, eps):
    return x / np.sqrt((x * x).mean() + eps)


CLAIMS = {
    "a tenth": (lambda x: x * 0.1, lambda x: x / 10, "rounding"),
    "the scale": (lambda x: x @ x / np.sqrt(128), lambda x: (x * 128**-0.5) @ x, "rounding"),
    "a merge": (merged_variance, lambda x: np.append(x[[0, 1, 1, 2]], x[0] * x[1]).var(), "rounding"),
    "centring": (lambda x: (np.eye(3) - 1 / 3) @ x, lambda x: x - x.mean(), "rounding"),
    "a sum of zero": (lambda x: ((np.eye(3) - 1 / 3) @ x).sum(), lambda x: 0 * x[0], "rounding"),
    "exp2": (lambda x: softmax(x * SCALE), lambda x: softmax(x * (SCALE * LOG2E), np.exp2), "rounding"),
    "the cubic": (
        lambda x: np.tanh(np.sqrt(2 / np.pi) * (x + 0.044715 * x**3)),
        lambda x: np.tanh(x * (np.sqrt(2 / np.pi) + np.sqrt(2 / np.pi) * 0.044715 * x * x)),
        "rounding",
    ),
    "a cube root": (lambda x: (abs(x) ** (1 / 3)) ** 3, lambda x: abs(x), "rounding"),
    "rotary": (lambda x: turned(x, 7) @ turned(x[1:], 3), lambda x: turned(x, 4) @ x[1:], "rounding"),
    "float32": (lambda x: x * np.float32(1 / 3), lambda x: x / 3, "rounding"),
    "an edge": (lambda x: x * (x > 0.1), lambda x: x * (10 * x > 1), "rounding"),
    "an average": (
        lambda x: 0.99 * x[0] + 0.01 * x[1],
        lambda x: x[0] + (1 - 0.99) * (x[1] - x[0]),
        "rounding",
    ),
    "a large decimal": (lambda x: x * 1e23, lambda x: x * 1e22 * 10, "rounding"),
    "a large mask": (lambda x: x + np.float32(-1e20), lambda x: x - 1e10 * 1e10, "rounding"),
    "a large integer": (lambda x: x * (2**60 + 2**20), lambda x: x * 2**60, "refuted"),
    "exact already": (lambda x: x * 0.1, lambda x: 0.1 * x, "proved"),
    "not a third": (lambda x: x * 0.3333333, lambda x: x / 3, "refuted"),
    "not a tenth": (lambda x: x * 0.1, lambda x: x * 0.10000001, "refuted"),
    "another eps": (lambda x: rms(x, 1e-5), lambda x: rms(x, 1e-6), "refuted"),
    "not zero": (lambda x: x * 0.1 + 1e-20, lambda x: x / 10, "refuted"),
    "a bug beside a rounding": (lambda x: x * (1 / 3) + (x > 2), lambda x: x / 3, "refuted"),
    "the edge itself": (lambda x: x * (x > 0.1), lambda x: x * (x >= 0.1), "refuted"),
    "meant as it stands": (lambda x: x * (1 + 2**-23), lambda x: x, "refuted"),
    "written in full": (lambda x: x + 1234567.5, lambda x: x + 1234567.25, "unknown"),
    "blown up": (lambda x: (x * (1 + 2**-52) - x) * 2**52, lambda x: 0 * x, "refuted"),
    "too far, at any scale": (
        lambda x: softmax(x * x * 0.333333333333333),
        lambda x: softmax(x * x / 3),
        "unknown",
    ),
    "too far to read": (lambda x: x * 0.333333333333333, lambda x: x / 3, "unknown"),
}


@pytest.mark.parametrize("name", CLAIMS)
def test_claims(name):
    left, right, status = CLAIMS[name]
    proof = exact.prove(left, right, {"x": 3}, floats=None)
    assert proof.status == status, proof
    assert bool(proof) == (proof.outcome == "holds") == (status in ("proved", "rounding"))


def one_pass_variance(x):
    values = x.tolist()
    return sum(v * v for v in values) / 3 - (sum(values) / 3) ** 2


TRUE_OVER_THE_REALS = {
    "a number that Python read": (lambda x: math.exp(float(x[0]) / 2**40), lambda x: np.exp(x[0] / 2**40)),
    "cancellation in Python": (one_pass_variance, lambda x: x.var()),
    "a count that Python read": (lambda x: 1 / (3 + len(x[x > 0])), lambda x: 1 / (3 + (x > 0).sum())),
    "another path's constant": (
        lambda x: x * 0.1 if x[0] > 0 else x * (1 / 3),
        lambda x: x / 10 if x[0] > 0 else x / 3,
    ),
    "many constants": (lambda x: x[0] * (1 / LENGTHS), lambda x: x[0] / LENGTHS),
    "a shared constant": (
        lambda x: np.maximum(x * 0.1 * 10 - np.exp(x), 0) + x * 0.1 * 10 + 0.1,
        lambda x: x + 0.1,
    ),
    "a side condition's constant": (lambda x: x * 0.1, lambda x: x / 10, lambda x: x > 0.1),
}


@pytest.mark.parametrize("name", TRUE_OVER_THE_REALS)
def test_rounding_alone_refutes_nothing(name):
    left, right, given = (*TRUE_OVER_THE_REALS[name], None)[:3]
    proof = exact.prove(left, right, {"x": 3}, given=given, floats=None)
    assert proof.status == "unknown" and "no more than the rounding" in proof.reason, proof
    assert exact.prove(lambda x: left(x) + 1, right, {"x": 3}, given=given).status == "refuted"


def test_exact_constants_refute_and_the_residual_shows_the_difference():
    proof = exact.prove(*CLAIMS["the cubic"][:2], {"x": ()}, exact_constants=True)
    assert proof.status == "refuted" and proof.residual != "0" and "0.0713548162726002" in proof.residual


def test_each_reading_is_listed_and_twins_are_pointed_out():
    proof = exact.prove(lambda x: x * 0.1 + 1e-5, lambda x: x * 0.10000000000000002 + 1e-5, {"x": ()})
    found = [(r.constant, r.real, round(r.ulps, 2), r.format) for r in proof.readings]
    assert found == [(0.1, "1/10", 0.4, "float64"), (0.10000000000000002, "1/10", 1.4, "float64")]
    assert "it differs from 0.1, which is read as the same number" in " ".join(str(proof).split())


def test_a_reading_cannot_empty_the_side_conditions():
    def narrow(x):
        return [x > 0.1, x < 0.10000000000000003]

    proof = exact.prove(lambda x: 1e-10 * (x > 0.1), lambda x: 0 * x, {"x": ()}, given=narrow)
    assert not proof


def test_theorem_files(tmp_path):
    call = "    return exact.prove(lambda x: x * 0.1, lambda x: x / 10, {'x': ()})\n"
    (path := tmp_path / "tenths.py").write_text(
        f"import exact\n@exact.theorem\ndef a():\n{call}@exact.theorem(expect='refuted')\ndef b():\n{call}"
    )
    assert [proof.outcome for proof in run_theorems(path)] == ["holds", "fails"]
    strict = run_theorems(f"{path}::a", exact_constants=True)["a"]
    assert strict.status == "unknown" and "0.1 as 1/10" in strict.reason


@given(
    st.sampled_from([math.sqrt, math.log1p, math.cos, lambda x: x * LOG2E, lambda x: x / math.pi, float]),
    st.fractions(Fraction(1, 8), 20, max_denominator=12),
    st.sampled_from([np.float64, np.float32]),
    st.integers(-6, 6),
)
def test_a_reading_is_as_near_as_it_says(function, r, dtype, steps):
    rounded = abs(dtype(function(r)))
    c = Fraction(float(rounded + steps * np.spacing(rounded)))
    for rule in constants.read([c] if constants.format_of(c) else []).values():
        reading = constants.described(c, rule)
        real = sympy.sympify(reading.real, rational=True).evalf(40)
        with mpmath.workdps(40):
            ulps = abs(mpmath.mpf(real) - float(c)) / float(np.spacing(np.dtype(reading.format).type(c)))
        assert reading.ulps <= 4 and (ulps == pytest.approx(reading.ulps, abs=1e-6) or "." in reading.real)


@pytest.mark.parametrize(
    "decay, rate, status",
    [(0.999, 1e-3, "rounding"), (0.9999, 1e-4, "rounding"), (0.9999, 1.001e-4, "refuted")],
)
def test_one_minus_a_decay_is_read_with_the_decay(decay, rate, status):
    sides = lambda a, x: decay * a + (1 - decay) * x, lambda a, x: a + rate * (x - a)
    assert exact.prove(*sides, {"a": (), "x": ()}, floats=None).status == status
