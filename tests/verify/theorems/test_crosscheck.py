"""A verdict must be about what the functions do to NumPy's own arrays."""

from fractions import Fraction

import numpy as np
import pytest

import exact
from exact.errors import ExactError

X = {"x": (2, 2)}


def written(start):
    def function(x):
        out = start(x)
        out[:] = x
        return out

    return function


def with_an_epsilon(x):
    return x + 1e-12 if isinstance(x, np.ndarray) else x


NOT_THE_IDENTITY = {
    "isinstance": lambda x: x + isinstance(x, np.ndarray),
    "a small term": with_an_epsilon,
    "a far clip": lambda x: np.minimum(x, 6e4) if isinstance(x, np.ndarray) else x,
    "isscalar": lambda x: 2 * x if np.isscalar(x[0, 0]) else x,
    "float32 only": lambda x: x + 1 if x.dtype == np.float32 else x,
    "itemsize": lambda x: x * x.itemsize / 8,
    "another shape": lambda x: x[None] if isinstance(x, np.ndarray) else x,
    "booleans": written(lambda x: np.zeros_like(x > 0)),
    "integers": written(lambda x: np.where(x > 0, 1, 0)),
    "integers overflow": lambda x: x * (((x > 0) * 2**62 * 4) / 2**62 / 4 + (x <= 0)),
    "np.matrix": lambda x: x * np.ones((2, 2)).view(np.matrix),
    "byteswap": lambda x: x.byteswap(),
}


@pytest.mark.parametrize("name", NOT_THE_IDENTITY)
def test_what_holds_only_on_symbols_is_not_proved(name):
    proof = exact.prove(lambda x: x, NOT_THE_IDENTITY[name], X, floats=None)
    assert proof.status == "unknown" and "arrays the right side gives" in proof.reason, proof


def test_nor_is_it_if_both_sides_stray():
    def both(x):
        return x + isinstance(x, np.ndarray)

    assert exact.prove(both, both, {"x": ("n",)}).status == "unknown"


@pytest.mark.parametrize(
    "left",
    [
        lambda x: x if isinstance(x, np.ndarray) else 0 * x,
        lambda x: x * isinstance(x[0, 0], float),
        lambda x: x if x.dtype.kind == "f" else x + 1,
    ],
)
def test_what_fails_only_on_symbols_is_not_refuted(left):
    assert exact.prove(left, lambda x: x, X).status == "unknown"


@pytest.mark.parametrize("format", ["float32", "float16", "bfloat16"])
@pytest.mark.parametrize(
    "left",
    [
        lambda x: (x + 1e15) - 1e15,
        lambda x: x * 2.0**-140 * 2.0**140,
        lambda x: x * 2.0**120 * 2.0**20 / 2.0**120 / 2.0**20,
        lambda x: np.log(np.exp(x)),
        lambda x: (x**2 + 1) * x / (np.sqrt(x**2 + 1) ** 2),
        lambda x: np.dot(np.stack([x + 1e6, x, x + 1e6], -1), [1, 1, -1]),
        lambda x: np.where(x > 0.1, x, np.minimum(x, 0.1)),
        lambda x: x if isinstance(x, np.ndarray) else np.asarray(x),
        lambda x: exact.Layer(np.eye(2)).forward(x),
    ],
)
def test_rounding_withdraws_no_proof(left, format):
    proof = exact.prove(left, lambda x: x, X, floats=format)
    assert proof.status == "proved" and "As a check" in proof.steps[-1].reason, proof


def test_a_proof_says_when_it_could_not_be_checked():
    proof = exact.prove(lambda x: np.log(np.exp(x * Fraction(1, 3))), lambda x: x / 3, X)
    assert proof.status == "proved" and "could not be checked" in proof.steps[-1].reason


def test_an_array_that_starts_with_a_mask_holds_numbers():
    def doubled(x):
        out = np.concatenate([x > 0, x])
        out[2:] = 2 * x
        return out[2:]

    assert exact.prove(doubled, lambda x: 2 * x, X).status == "proved"


def test_a_ufunc_is_not_given_an_argument_as_out():
    with pytest.raises(ExactError, match="name its arguments"):
        exact.prove(np.negative, lambda x, y: -x, {"x": (2,), "y": (2,)})


@pytest.mark.parametrize(
    "left",
    [
        written(lambda x: np.zeros(x.shape, like=x)),
        written(lambda x: np.empty(x.shape, x.dtype, like=x)),
        written(lambda x: np.zeros_like(x, dtype=np.float64)),
        lambda x: np.asarray(x, dtype=np.float64, like=x),
        lambda x: np.array([x[0], x[1]], like=x),
        lambda x: np.astype(x, np.float64),
        lambda x: x[None].mean(0, dtype=np.float64),
        lambda x: np.sum(x[None], axis=0, dtype=float),
        lambda x: np.einsum("ij,jk", x, np.eye(2), dtype=np.float64),
        lambda x: np.where(np.isnan(x), 0, x) if np.isfinite(x).all() else None,
        lambda x: x * ((x > 0).astype(int) + (x <= 0).astype(bool)),
    ],
)
def test_plain_numpy_is_accepted(left):
    proof = exact.prove(lambda x: np.maximum(left(x), 0), lambda x: np.maximum(x, 0), X, floats=None)
    assert proof.status == "proved", proof
