"""Each rule for a NumPy function gives NumPy's values and dtypes."""

import math
from decimal import Decimal
from fractions import Fraction

import numpy as np
import pytest

import exact
from exact.capture.numpy.graphs import call
from exact.errors import ExactError
from tests.capture.traced import OTHER_A, OTHER_V, TABLE, A, V, assert_holds_elsewhere, graph_of

PROGRAMS = [
    lambda a, v: np.correlate(v, a[0, :2], "same") + np.correlate(a[0, :2], v, "same"),
    lambda a, v: max(0, v[1]) + min(v[2], 1) + max([v[0], 1.5, a[0, 0]]) + min(2, len(v)),
    lambda a, v: np.mean([a[0], v], axis=0) + np.sum([v[0], 2]) + np.max([v[0], v[1]]),
    lambda a, v: round(v[1]) + math.floor(v[0]) + math.ceil(v[2] / 3) + Fraction(1, 4) * v[0],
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
        np.float32(0.5) * v[0] + np.maximum(v[1], 0) + v[2].sum() + math.sqrt(v[0]) + v[0] * np.ones(2)
    ),
    lambda a, v: a[:, [0, 2]] + np.sort(v)[0] + v[np.argmax(v)] + max(v) + a.argmin(1) + a.argmax(),
    lambda a, v: a.astype(np.float64).transpose(1, 0).flatten() + np.tile(v, 2) + np.repeat(v, 2),
    lambda a, v: np.einsum("ij->i", a == 0) + (a > 0) @ (v > 0),
    lambda a, v: np.diff(a == 0) * 1 + np.diff(a, axis=1) + (a > 0).cumsum(1)[:, 1:] // 2 % 2,
    lambda a, v: a // 2 + a % 2 + np.round(a) + np.floor(v) + np.round(a / 3, 1) + a.astype(np.int8),
    lambda a, v: np.exp2(a) + np.sin(v) + np.arctan(a) + np.hypot(a, v) + np.fmax(a, np.nan) + np.square(v),
    lambda a, v: np.exp(np.where(np.tri(2, 3, dtype=bool), a, -np.inf)) + np.triu(a, 1) + np.tril(v)[:2],
    lambda a, v: np.roll(a, 1, 1) + np.flip(a) + np.vstack([v, v]) + np.hstack(np.split(a, 3, 1)[::-1]),
    lambda a, v: np.moveaxis(a[None, :, None], 0, -1).squeeze().swapaxes(0, 1) + np.expand_dims(v, 1),
    lambda a, v: (
        np.take_along_axis(a, np.argsort(a, 1), 1) + np.take(TABLE, [0, 3], 0) + a[np.arange(2), [0, 2], None]
    ),
    lambda a, v: np.pad(v, (1, 2), constant_values=-np.inf).max() + np.append(v, 1)[-2::-1] + v[::-1],
    lambda a, v: np.average(a, 1, v) + np.add.outer(v, v).trace() + np.inner(a, v) + np.vdot(a, a),
    lambda a, v: np.maximum.accumulate(a, 1) + np.logaddexp.reduce(a) + a.max(initial=2) + np.cumprod(v),
    lambda a, v: (
        np.convolve(v, a[0, :2], "same") + np.convolve(a[0, :2], v, "valid").sum() + np.kron(v[:1], v)
    ),
    lambda a, v: (
        np.nan_to_num(a + np.where([1, 1, 0], [0, -np.inf, 0], v * np.nan), neginf=3) + np.isfinite(v)
    ),
    lambda a, v: a * Fraction(1, 4) + np.full(3, v[0]) + np.full_like(a, 2) + np.broadcast_to(v, a.shape),
    lambda a, v: exact.Net([exact.Layer(a, ["1/3", 2]), "gelu", exact.Layer([[1, 2]])]).forward(v),
    lambda a, v: (a.astype(np.float32) * 2).astype(np.float16) + (v > 0).astype(np.uint8) * (a > 300),
    lambda a, v: np.sum(a, 0, bool) * 1 + np.cumsum(np.sign(v[::-1]), dtype=bool),
    lambda a, v: np.fmin((a > 0).astype(np.uint8), (v > 0).astype(np.uint8)),
    lambda a, v: np.linalg.norm((v > 0) * np.int8(-128), np.inf),
    lambda a, v: np.add.outer(big := (v > 0) * np.uint8(200), 100) + np.round(big, 1),
]


@pytest.mark.parametrize("program", PROGRAMS)
def test_the_graph_holds_at_other_values(program):
    assert_holds_elsewhere(program)


def test_scipy_is_followed():
    special = pytest.importorskip("scipy.special")
    logsumexp = special.logsumexp

    def program(a, v):
        smooth = special.softmax(a, 1) + special.softmax(a) + special.log_softmax(v) + logsumexp(a, 0)
        smooth += special.ndtr((v > 0) * np.uint8(2))
        return smooth + special.erf(a) + special.expit(v) + special.ndtr(v) + logsumexp(v, b=TABLE[1])

    (found,) = call(graph_of(program), {"a": OTHER_A, "v": OTHER_V})
    np.testing.assert_allclose(found, program(OTHER_A, OTHER_V), 1e-12)
    with pytest.raises(ExactError, match="calls softmax"):
        graph_of(lambda a, v: special.softmax((v > 0) * np.uint8(2)))


def test_dtypes_are_promoted_as_numpy_promotes_them():
    def program(a, v):
        return a * 0.1, a * np.sqrt(2), a + v, (a > 0).sum(), a.mean(), np.exp(v.astype(np.int8)), v / v

    a, v = A.astype(np.float32), V.astype(np.int32) + 9
    graph = graph_of(program, a, v)
    assert [graph.dtypes[name] for name in graph.outputs] == [y.dtype.name for y in program(a, v)]


def test_exact_numbers_stay_exact():
    graph = graph_of(lambda a, v: Fraction(1, 3) * v[0] + Decimal("0.1") + 10**30 + np.ones(3) / 7)
    y = exact.Net(graph).forward({"a": A, "v": V})[0].item()
    assert y == Fraction(2, 3) + Fraction(1, 10) + 10**30 + Fraction(1, 7)


def test_open_sizes_are_measured():
    def program(a, v):
        m, n = a.shape
        halves = np.concatenate(np.split(a, 2)[::-1]).reshape(-1, n)
        return (halves + np.zeros((m, 1)) + np.arange(n)) / math.sqrt(n) * n**-0.5 + a[:, n - 1 :].var(ddof=1)

    graph = graph_of(program, sizes={"a": ("m", "n"), "v": ("n",)})
    a = np.random.default_rng(0).standard_normal((6, 5))
    np.testing.assert_allclose(call(graph, {"a": a, "v": a[0]})[0], program(a, a[0]), 1e-12)


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int64])
def test_floor_division_does_not_wrap_at_the_ends_of_a_dtype(dtype):
    limits = np.iinfo(dtype)
    ends = np.array([limits.min, limits.min + 1, 0, 7, limits.max], dtype)
    a, v = ends[:, None], np.array([3, -3, limits.max, limits.min + 1]).astype(dtype)
    assert call(graph_of(lambda a, v: a // v, a * 0, v), {"a": a, "v": v})[0].tolist() == (a // v).tolist()
