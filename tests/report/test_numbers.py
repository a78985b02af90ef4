from fractions import Fraction as F

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import exact
from exact.report import numbers

values = st.builds(
    lambda value, power: value * F(10) ** power,
    st.fractions() | st.floats(-1e3, 1e3).map(F) | st.integers(-3, 3).map(lambda k: 1 + F(k, 10**25)),
    st.just(0) | st.integers(-30, 30),
)


@pytest.mark.parametrize(
    ("value", "text"),
    [
        (F(-341, 200), "-1.705"),
        (F(1, 3), "1/3"),
        (0, "0"),
        (2**64, "18446744073709551616"),
        (F(1, 10**30), "1e-30"),
        (10**30, "1e+30"),
        (10**30 + 1, "1.0000000000000000…e+30"),
        (0.1, "0.10000000000000000…"),
        (1 - F(1, 10**40), "0.99999999999999999…"),
        (F(-2, 3) * F(10) ** -9000, "-6.6666666666666666…e-9001"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_number(value, text):
    assert numbers.number(value) == text


@given(values, st.integers(1, 20))
def test_a_number_is_whole_or_says_that_it_was_cut(value, digits):
    text = numbers.number(value, digits)
    shown = F(text.replace("…", ""))
    if "…" in text:
        assert abs(shown) < abs(value) < abs(shown) * (1 + F(10) ** (1 - digits)) and shown * value > 0
    else:
        assert shown == value


@given(values, values, st.integers(0, 30))
def test_an_enclosure_never_looks_exact_and_never_claims_too_much(low, gap, power):
    high = low + abs(gap) / 10**power
    text = numbers.interval(low, high)
    if text.startswith("["):
        a, b = map(F, text[1:-1].split(", "))
        assert a <= low and high <= b
    else:
        digits, _, exponent = text.partition("e")
        last = F(10) ** (int(exponent or 0) - len(digits.partition(".")[2]))
        assert text[0] == "≈" and all(abs(F(text[1:]) - end) <= last / 2 for end in (low, high))


def test_cells_of_each_kind_of_array():
    third = exact.array([["1/3"]])
    assert numbers.cells(third) == ["1/3"]
    assert numbers.cells(exact.Enclosure(third, third + F(1, 10**7))) == ["≈0.333333"]
    assert numbers.cells(np.array([0.1, -np.inf], np.float32)) == ["0.1", "-inf"]
    assert numbers.cells(np.array([0.1], ml_dtypes.bfloat16)) == ["0.10009765625"]
    assert numbers.cells(np.array([2**62 + 1])) == ["4611686018427387905"]


def test_statistics():
    shown = [numbers.measure(v) for v in (7.2164e-16, 13, 2.8, 1_840_000, 99.96, 10**400, float("nan"), 0.0)]
    assert shown == ["7.22e-16", "13", "2.8", "1,840,000", "100", "1e+400", "nan", "0"]
    assert numbers.measure(10.5, signed=True) == "+10.5"
    assert [numbers.share(k, 10**6) for k in (0, 1, 125_000, 999_999, 10**6)] == [
        "0%",
        "<0.1%",
        "12.5%",
        ">99.9%",
        "100%",
    ]
    assert (numbers.fraction(F(-6, 25)), numbers.count(1, "tie"), numbers.shape((None, 3))) == (
        "-6/25",
        "1 tie",
        "?×3",
    )


@given(st.floats(allow_nan=False))
def test_hex_floats_read_back(value):
    assert float.fromhex(numbers.hex_float(value)).hex() == value.hex()
