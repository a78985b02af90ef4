"""Exact arrays against NumPy object arrays of Fractions, on every internal route."""

import operator
import pickle
from decimal import Decimal
from fractions import Fraction

import ml_dtypes
import numpy as np
import pytest
import sympy
from hypothesis import given
from hypothesis import strategies as st

import exact
from exact.rational import operations, rationals
from tests.rational.samples import KINDS, plain, same, sample

kinds = st.sampled_from(sorted(KINDS))
seeds = st.integers(0, 2**32)
shapes = st.lists(st.integers(0, 5), max_size=3).map(tuple)


@pytest.fixture(params=[-1, 10**9], ids=["digits", "cells"], scope="module", autouse=True)
def route(request):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(operations, "SMALL", request.param)
        yield


@given(kinds, kinds, shapes, st.integers(0, 3), seeds)
def test_elementwise(left, right, shape, cut, seed):
    a, b = sample(left, shape, seed), sample(right, shape[cut:], seed + 1)
    x, y = exact.array(a), exact.array(b)
    a, b = plain(a), plain(b)
    for operation in (operator.add, operator.sub, operator.mul):
        assert same(operation(x, y), operation(a, b))
        assert same(operation(y, x * x), operation(b, a * a))
    for operation in (operator.lt, operator.le, operator.eq, operator.ne, operator.gt, operator.ge):
        assert np.array_equal(operation(x, y), operation(a, b))
    for u, v in ((x, a), (x * y, a * b)):
        assert same(u.maximum(y), np.maximum(v, b))
        assert same(u.maximum(0), np.maximum(v, 0))
        assert same(abs(u), abs(v))
        assert same(-u, -v)
        assert same(u**3, v**3)
        assert same(u / (y * y + 1), v / (b * b + 1))
        assert same(u.sum(), np.sum(v))


@given(kinds, kinds, seeds)
def test_layout(left, right, seed):
    a, b = sample(left, (3, 4, 2), seed), sample(right, (3, 1, 2), seed + 1)
    for x in (exact.array(a), exact.array(a) * 1, exact.array(a) * 0 + a):
        for move in (
            np.transpose,
            lambda v: v[1, 2, 0],
            lambda v: v[::-1, [0, 0, 3]],
            lambda v: v[:0],
            lambda v: v.T.reshape(6, 4),
            lambda v: np.pad(v, 1),
            lambda v: np.broadcast_to(v[:1], (5, 4, 2)),
        ):
            assert same(x.arrange(move) + 0, move(plain(a)))
        assert same(
            rationals.join([x, exact.array(b) * 1, x * 0], -2), np.hstack([plain(a), plain(b), plain(a) * 0])
        )
        assert same(x.sum(1), plain(a).sum(1))
        assert np.array_equal(rationals.argmax(x.T), plain(a).T.argmax(-1))
        assert same(pickle.loads(pickle.dumps(x)), plain(a))


@given(kinds, seeds, st.integers(-90, 30))
def test_a_split_loses_nothing(kind, seed, exponent):
    a = exact.array(sample(kind, (20,), seed)) * 1
    high, low = (plain(exact.Array(part)) for part in operations.split(a, exponent))
    assert (high + low == plain(a)).all() and (abs(low) < Fraction(2) ** exponent).all()
    assert all(value.denominator.bit_count() == 1 for value in high)


@given(kinds, seeds, st.sampled_from([None, 0, 1, -1]))
def test_argmax_takes_the_first_of_equals(kind, seed, axis):
    a = np.repeat(sample(kind, (3, 4, 2), seed), 2, 1)
    for x in (exact.array(a), exact.array(a) * 1):
        assert np.array_equal(x.argmax(axis), plain(a).argmax(axis))
    with pytest.raises(exact.ExactError, match="axis is 3"):
        x.argmax(3)


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (0.1, Fraction(0.1)),
        ("0.1", Fraction(1, 10)),
        (" −2.5E-3 ", Fraction(-1, 400)),
        ("-1 / 3", Fraction(-1, 3)),
        ("0x1.8p-1", Fraction(3, 4)),
        (".5", Fraction(1, 2)),
        ("007", 7),
        (Decimal("1E+2"), 100),
        (sympy.Rational(2, 7), Fraction(2, 7)),
        (sympy.Float(-0.1), Fraction(-0.1)),
        (np.int64(2**53 + 1), 2**53 + 1),
        (np.uint64(2**64 - 1), 2**64 - 1),
        (np.float32(0.1), Fraction(13421773, 2**27)),
        (ml_dtypes.bfloat16(0.1), Fraction(205, 2048)),
        (ml_dtypes.float8_e4m3fn(448), 448),
        (np.longdouble(1) / 3, Fraction(*(np.longdouble(1) / 3).as_integer_ratio())),
        (True, 1),
    ],
)
def test_values_arrive_without_loss(value, expected):
    assert exact.array(value).item() == expected
    assert exact.array([[value, 0.5]]).tolist() == [[expected, Fraction(1, 2)]]


def test_containers():
    matrix = sympy.Matrix([[sympy.Rational(1, 3), 2]])
    assert exact.array(matrix).to_sympy() == matrix
    assert exact.array(sympy.zeros(0, 3)).shape == (0, 3)
    assert exact.array([exact.array(["1/3"]), np.array([2**60 + 1])]).tolist() == [
        [Fraction(1, 3)],
        [2**60 + 1],
    ]
    assert exact.array([2**60 + 1, 0.5]).tolist() == [2**60 + 1, Fraction(1, 2)]
    assert (np.ones(2) @ exact.array(["1/3", 1])).item() == Fraction(4, 3)
    huge = exact.array([Fraction(1, 10**5000)])
    assert exact.array(huge.to_text()).tolist() == huge.tolist()


def test_later_changes_to_the_source_do_not_reach_the_array():
    source = np.ones(3)
    a = exact.array(source)
    source[0] = a.round("float64")[1] = 2
    assert a.tolist() == [1, 1, 1]


def test_torch_tensors():
    torch = pytest.importorskip("torch")
    for dtype in (torch.bfloat16, torch.float8_e5m2, torch.float16, torch.float64):
        tensor = torch.tensor([[0.1, -3.0], [7.0, 1e-3]]).to(dtype).T
        assert same(exact.array(tensor), plain(tensor.double().numpy()))
        assert same(exact.array(list(tensor)), plain(tensor.double().numpy()))
    assert exact.array(torch.ones(1, requires_grad=True)).tolist() == [1]


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: exact.array(np.array([[1, np.nan]])), r"at \[0, 1\]: nan"),
        (lambda: exact.array([1, float("inf")]), r"at \[1\]: inf"),
        (lambda: exact.array(["1", "__import__('os')"]), r"at \[1\].*not a finite number"),
        (lambda: exact.array("1/0"), "divides by zero"),
        (lambda: exact.array("1e999999999"), "exponent past the limit"),
        (lambda: exact.array(Decimal("1e-999999999")), "exponent past the limit"),
        (lambda: exact.array([[1], [1, 2]]), "rows differ"),
        (lambda: exact.array(np.ones(2, complex)), "real numbers"),
        (lambda: exact.array([sympy.sqrt(2)]), "not a rational"),
        (lambda: exact.array([1, 2]) + exact.array([1, 2, 3]), "do not broadcast"),
        (lambda: exact.array([1, 2]) @ exact.array([1, 2, 3]), "inner sizes"),
        (lambda: rationals.argmax(exact.array([])), "empty axis"),
        (lambda: exact.Layer([[1]]).forward([1], "float32"), "give a recipe"),
        (lambda: 1 / exact.array([1, 0]), "is zero"),
        (lambda: exact.array([1, 2]) ** 2**1100, "past the limit"),
        (lambda: exact.array([3]) ** 10**9, "past the limit"),
        (lambda: exact.array([0.5]) ** 10**9, "past the limit"),
    ],
)
def test_bad_input(make, message):
    with pytest.raises(exact.ExactError, match=message):
        make()
