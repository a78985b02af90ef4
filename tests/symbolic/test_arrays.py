"""NumPy code means the same on exact numbers as on floats: shapes, views and writes in place included."""

import copy

import numpy as np
import pytest
from flint import arb
from hypothesis import given
from hypothesis import strategies as st

import exact
from exact import strategies
from exact.symbolic.algebra import Algebra
from exact.symbolic.arrays import Symbols
from exact.symbolic.points import Points
from exact.symbolic.reals import real


def in_place(a, v):
    view = a.T
    view[1] *= 2
    a += v
    return view


def scalars_are_copies(a, v):
    first = kept = v[0]
    first += 1
    return kept


def masked_write(a, v):
    a[a < 0] = 0
    return a


def filled(a, v):
    out = np.zeros_like(v)
    for i in range(len(v)):
        out[i] = sum(a[:, i]) / 3 + v[i]
    return out


def gathered_in_objects(a, v):
    out = np.zeros(v.shape, dtype=v.dtype)
    out += v
    return np.sqrt(np.asarray(out) ** 2)


def mask_in_place(a, v):
    mask = a > 0
    mask &= a < 2
    return a * mask


def copied(a, v):
    b, c = copy.deepcopy(a), a.copy()
    b += 1
    c[0] = v
    return a + b + c


PROGRAMS = [
    in_place,
    scalars_are_copies,
    masked_write,
    filled,
    gathered_in_objects,
    mask_in_place,
    copied,
    lambda a, v: a @ v,
    lambda a, v: v @ a.T,
    lambda a, v: v @ v,
    lambda a, v: a[:, None, :] @ np.stack([a.T, 2 * a.T]),
    lambda a, v: v @ np.stack([a.T, 2 * a.T]),
    lambda a, v: np.arange(6.0).reshape(3, 2) @ a,
    lambda a, v: a.dot(v) + np.dot(a, v),
    lambda a, v: np.einsum("ij,j->i", a, v),
    lambda a, v: np.tensordot(a, a, (0, 0)) + np.outer(v, v) + np.diag(v) + np.eye(3),
    lambda a, v: np.kron(a, a).trace(),
    lambda a, v: a.sum() + a.sum(0) + a.sum(axis=-1, keepdims=True) + np.sum(a, (0, 1)),
    lambda a, v: a.mean() + np.mean(a, axis=0) + a.mean(1, keepdims=True),
    lambda a, v: a.var() + a.var(0) + np.var(a, axis=1, ddof=1)[:, None] + a.std(),
    lambda a, v: a.max() + a.min(axis=0) + np.max(a, 1, keepdims=True) + a.prod(0),
    lambda a, v: np.linalg.norm(a) + np.linalg.norm(a, axis=0) + np.linalg.norm(v, 1),
    lambda a, v: np.clip(a, -1, 1) + a.clip(min=0) + np.clip(a, 0, np.inf) + np.minimum(a, v),
    lambda a, v: np.where(a > v, a, 0.25) + np.where(a, 1, v) + np.sign(a) + abs(a),
    lambda a, v: (a >= 0).astype(a.dtype) + (a == 0).sum() + ((a < 0) | (a > 1)) * 3 + ~(a > 1) * a,
    lambda a, v: a * np.array([True, False, True]) + (a > 0).any(0) * 1 + np.all(a > 0) * 1,
    lambda a, v: np.tanh(a) + np.exp(a) + np.log1p(a * a) + np.logaddexp(a, v) + np.expm1(a) + np.log2(v**2),
    lambda a, v: (a**2 + 1) ** -0.5 + a**3 + v**-2 + 2**a + abs(v) ** 1.3 + a**0,
    lambda a, v: np.concatenate([a, v[None]]).reshape(-1)[::2],
    lambda a, v: np.pad(a, 1).cumsum(0) + np.pad(a, 1, "edge"),
    lambda a, v: np.convolve(v, a[0]),
    lambda a, v: np.lib.stride_tricks.sliding_window_view(a, 2, axis=1).sum(-1),
    lambda a, v: np.array([v[0], v[1] * 2]) + a.T + v[2][..., None],
    lambda a, v: (
        np.float32(0.5) * v[0] + np.maximum(v[1], 0) + v[2].sum() + np.sqrt(v[0]) + v[0] * np.ones(2)
    ),
    lambda a, v: a[a > 0].sum() + a[:, [0, 2]] + np.sort(v)[0] + v[np.argmax(v)] + max(v),
    lambda a, v: a.astype(np.float64).transpose(1, 0).flatten() + np.tile(v, 2) + np.repeat(v, 2),
]


@pytest.mark.parametrize("program", PROGRAMS)
def test_numbers_agree_with_numpy(program):
    a, v = np.array([[1.5, -2, 0], [0.25, 3, -1]]), np.array([2, -0.5, 3])
    field = Points()
    found = Symbols.of(field, program(Symbols.of(field, a), Symbols.of(field, v)))
    wanted = np.asarray(program(a, v))
    assert found.shape == wanted.shape
    np.testing.assert_allclose(
        [float(arb(real(field, x).value)) for x in found.entries.flat], wanted.ravel(), 1e-9
    )


@pytest.mark.parametrize(
    "activation", ["relu", "leaky_relu", "sigmoid", "tanh", "gelu", "gelu_tanh", "silu", "softmax"]
)
def test_the_arithmetic_agrees_with_the_exact_one(activation):
    net = exact.Net([exact.Layer([[1, "1/3"], [-2, 0.5]], [0, 1]), activation])
    x, field = np.array([[0.5, -1], [2, 3]]), Points()
    found = [float(arb(y.value)) for y in net.forward(Symbols.of(field, x)).entries.flat]
    np.testing.assert_allclose(found, net.forward(x).round("float64").ravel(), 1e-9)


@given(st.data(), strategies.networks())
def test_networks_give_the_same_rationals_on_symbols(data, net):
    x, algebra = data.draw(strategies.inputs(net)), Algebra()
    found = net.forward(Symbols.of(algebra, x)).to_sympy()
    assert found == net.forward(x, exact.fractions).to_sympy()
