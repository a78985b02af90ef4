"""The product on BLAS against Fractions, and against FLINT where Fractions would be slow."""

import numpy as np
import pytest
from flint import fmpq, fmpq_mat
from hypothesis import given
from hypothesis import strategies as st

import exact
from exact.rational import contraction, operations
from tests.rational.samples import KINDS, plain, same, sample

kinds = st.sampled_from(sorted(KINDS))
sizes = st.integers(0, 7)


@given(kinds, kinds, kinds, sizes, sizes, sizes, st.integers(0, 2**32), st.booleans())
def test_two_layers_equal_fractions(x_kind, w_kind, b_kind, m, k, n, seed, on_digits):
    x, w, b = sample(x_kind, (m, k), seed), sample(w_kind, (n, k), seed + 1), sample(b_kind, (n,), seed + 2)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(operations, "SMALL", -1 if on_digits else 10**9)
        y = exact.array(x).dot(exact.array(w), exact.array(b))
        expected = plain(x) @ plain(w).T + plain(b)
        assert same(y, expected)
        assert same(y @ w, expected @ plain(w))


def flint_matrix(values):
    return fmpq_mat(*values.shape, [fmpq(v.numerator, v.denominator) for v in plain(values).flat])


@pytest.mark.parametrize(
    ("x_kind", "w_kind", "m", "k", "n"),
    [
        ("float32", "float32", 50, 200, 53),
        ("float64", "float64", 49, 130, 600),
        ("float64", "float32", 600, 129, 48),
        ("rare", "rare", 60, 300, 70),
        ("rare", "rare", 300, 40, 9),
        ("far apart", "float64", 48, 128, 48),
        ("ends", "far apart", 5, 40, 30),
        ("full digits", "full digits", 48, 2048, 48),
        ("float32", "thirds", 2, 9000, 3),
        ("float32", "float64", 1, 100, 1100),
    ],
)
def test_large_products_equal_flint(x_kind, w_kind, m, k, n):
    x, w, b = sample(x_kind, (m, k), 1), sample(w_kind, (n, k), 2), sample(w_kind, (1, n), 3)
    expected = flint_matrix(x) * flint_matrix(w).transpose() + fmpq_mat(m, 1, [1] * m) * flint_matrix(b)
    for left, right in ("CC", "CF", "FC"):
        found = exact.array(x.copy(left)).dot(exact.array(w.copy(right)), exact.array(b[0]))
        assert found.cells.tolist() == expected.tolist()


@pytest.mark.parametrize(
    ("left", "right"),
    [
        ((3,), (3,)),
        ((3,), (2, 3, 4)),
        ((2, 4, 3), (3,)),
        ((2, 5, 4, 3), (3, 2)),
        ((2, 1, 4, 3), (5, 3, 2)),
        ((2, 3, 12, 9), (3, 9, 8)),
        ((1, 3, 12, 9), (2, 1, 9, 8)),
        ((12, 9), (1, 9, 8)),
        ((0, 12, 9), (0, 9, 8)),
    ],
)
@pytest.mark.parametrize("small", [0, 1 << 17])
def test_shapes_follow_numpy(left, right, small, monkeypatch):
    monkeypatch.setattr(contraction, "SMALL_MATRIX", small)
    a, b = sample("float32", left, 1), sample("thirds", right, 2)
    assert same(exact.array(a) @ exact.array(b), np.matmul(plain(a), plain(b)))
