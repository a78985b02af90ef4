"""A NumPy function's graph is that function: its values, dtypes, views and writes in place."""

import copy
import math
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal
from fractions import Fraction
from math import exp

import numpy as np
import pytest
from numpy import zeros

import exact
from exact.capture.arguments import Arguments
from exact.capture.code import capture
from exact.capture.numpy import call
from exact.capture.numpy.stand_ins import standing_in
from exact.errors import ExactError, GuardError

A, V = np.array([[1.5, -2, 0], [0.25, 3, -1]]), np.array([2, -0.5, 3])
OTHER_A, OTHER_V = np.array([[0, 0.5, -1.25], [-4, 1, 2.5]]), np.array([0.75, 1.5, -2])
TABLE = np.arange(12.0).reshape(4, 3)


def graph_of(program, a=A, v=V, **options):
    return capture(program, Arguments.of(program, (a, v)), **options).graph


def in_place(a, v):
    view = a.T
    view[1] *= 2
    a += v
    return view


def a_chosen_view(a, v):
    a = a.copy()
    row = a[np.argmax(v[:2])]
    a += 1
    return row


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


def accumulated(a, v):
    out, top = zeros((2, 3)), -np.inf
    for i in range(3):
        top = max(top, v[i])
        out[:, i] += a[:, i] * top + exp(min(v))
    return out


def seen_through_views(a, v):
    row, column, copied = a[1], a.T[2], a.T.reshape(-1)
    a[:, ::-1] *= v
    row -= 1
    column[0] = 7
    copied += 1
    return np.concatenate([a.ravel(), row, column, copied])


def narrow(a, v):
    counts, flags = np.zeros(3, np.uint8), np.zeros_like(v > 0)
    counts += (v > 0) * np.uint8(200)
    counts *= 2
    flags[:2] = a[0, :2]
    whole = np.empty(3, int)
    whole[...] = v
    return counts + flags + whole


def scattered(a, v):
    out = np.ones((2, 3))
    np.add.at(out, [1, 1, 0], v)
    out[[0, 0], [2, 1]] = v[:2]
    np.maximum(out, a, out=out)
    return out


def through_masks(a, v):
    out = np.empty_like(a)
    out[a > 0] = np.log(a[a > 0]) + v[0]
    out[~(a > 0)] = a[~(a > 0)] * (2 * a)[~(a > 0)]
    a[a < 0] *= v[1]
    return out + a + v[v > 0].sum()


def without_a_diagonal(a, v):
    np.fill_diagonal(a, -np.inf)
    return np.exp(a)


PROGRAMS = [
    through_masks,
    lambda a, v: np.correlate(v, a[0, :2], "same") + np.correlate(a[0, :2], v, "same"),
    without_a_diagonal,
    lambda a, v: max(0, v[1]) + min(v[2], 1) + max([v[0], 1.5, a[0, 0]]) + min(2, len(v)),
    lambda a, v: np.mean([a[0], v], axis=0) + np.sum([v[0], 2]) + np.max([v[0], v[1]]),
    lambda a, v: round(v[1]) + math.floor(v[0]) + math.ceil(v[2] / 3) + Fraction(1, 4) * v[0],
    accumulated,
    seen_through_views,
    narrow,
    scattered,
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
    graph = graph_of(program)
    (found,) = call(graph, {"a": OTHER_A, "v": OTHER_V})
    wanted = program(OTHER_A.copy(), OTHER_V.copy())
    wanted = wanted.round("float64") if hasattr(wanted, "arrange") else np.asarray(wanted)
    assert found.shape == wanted.shape and wanted.dtype.name in (graph.dtypes[graph.outputs[0]], "object")
    np.testing.assert_allclose(found, wanted.astype(float), 1e-9)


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


@pytest.mark.parametrize(
    "program",
    [
        lambda a, v: a if v[1] < 0 else -a,
        lambda a, v: a * float(v[0]),
        lambda a, v: a[a > 0][:2],
        lambda a, v: a[a > 0],
        a_chosen_view,
        lambda a, v: a * len(v[v < 1]),
        lambda a, v: (a[a > 1] + a[a < 0]).sum(),
        lambda a, v: TABLE[np.argmax(v)],
        lambda a, v: a * len(str(v)),
        lambda a, v: a * sorted(v)[0],
        lambda a, v: a * v.tolist()[0],
    ],
)
def test_what_python_reads_is_guarded(program):
    graph = graph_of(program)
    np.testing.assert_array_equal(call(graph, {"a": A, "v": V})[0], program(A, V))
    with pytest.raises(GuardError):
        call(graph, {"a": OTHER_A, "v": OTHER_V})


def into_a_table(a, v):
    TABLE[0] += v
    return a


def catching(a, v):
    try:
        return a * math.sqrt(v[1])
    except ValueError:
        return a


def counting(a, v, calls=[]):  # noqa: B006
    calls.append(1)
    return a * (len(calls) < 100)


@pytest.mark.parametrize(
    ("program", "message"),
    [
        (lambda a, v: np.linalg.pinv(a), r"test_numpy.py, line \d+\) calls linalg.pinv, which has no rule"),
        (lambda a, v: np.sum(a, where=a > 0), "calls sum with where="),
        (lambda a, v: np.einsum("ij,k->k", a > 0, v, optimize=True), "calls einsum with optimize="),
        (lambda a, v: np.mean(a > 0, dtype=bool), "calls mean with dtype="),
        (lambda a, v: np.std(a, dtype=int), "calls std with dtype="),
        (lambda a, v: TABLE.dot(v), "cannot be followed"),
        (lambda a, v: a + 1j, "complex128"),
        (lambda a, v: a * (np.random.rand() < 2), "draws random"),
        (into_a_table, "keeps state"),
        (catching, "raises ValueError on some"),
        (lambda a, v: np.clip(a, -9, 9, a), "calls clip"),
        (lambda a, v: max(a), "raises ValueError: The truth value"),
        (counting, "keeps state"),
        (lambda a, v: max(v[:1], v[1:2]).fill(0) or v, "other code holds too"),
    ],
)
def test_what_no_graph_holds_is_refused(program, message):
    state = np.random.get_state()[1].copy(), TABLE.copy()
    with pytest.raises(ExactError, match=message):
        graph_of(program)
    assert np.array_equal(np.random.get_state()[1], state[0]) and np.array_equal(TABLE, state[1])


class Caching:
    def __init__(self, use):
        self.use, self.last = use, None

    def __call__(self, a, v):
        old, self.last = self.last, (a, 2 * v)
        return a if old is None else self.use(a, old[0])


def test_a_layer_may_keep_its_input_unless_a_later_call_reads_it():
    layer = Caching(lambda a, old: a)
    assert not graph_of(layer).guarded and layer.last is None
    for use in lambda a, old: a + 0 * old, lambda a, old: -a if old[0, 0] > 1e9 else a:
        with pytest.raises(ExactError, match="keeps state in last"):
            graph_of(Caching(use))


def test_open_sizes_are_measured():
    def program(a, v):
        m, n = a.shape
        halves = np.concatenate(np.split(a, 2)[::-1]).reshape(-1, n)
        return (halves + np.zeros((m, 1)) + np.arange(n)) / math.sqrt(n) * n**-0.5 + a[:, n - 1 :].var(ddof=1)

    graph = graph_of(program, sizes={"a": ("m", "n"), "v": ("n",)})
    a = np.random.default_rng(0).standard_normal((6, 5))
    np.testing.assert_allclose(call(graph, {"a": a, "v": a[0]})[0], program(a, a[0]), 1e-12)


def test_other_threads_see_numpy_as_it_is_and_nothing_is_left_changed():
    before, graphs = (dict(vars(np)), dict(globals())), []
    with ThreadPoolExecutor(4) as pool:
        graphs += pool.map(graph_of, [accumulated] * 8)
    assert not any(graph.guarded for graph in graphs)

    def look():
        return np.zeros is before[0]["zeros"] and type(np.ones(1)) is type(zeros(1)) is np.ndarray

    with standing_in(accumulated), ThreadPoolExecutor(1) as pool:
        assert zeros is not np.zeros and pool.submit(look).result()
    for old, new in zip(before, (vars(np), globals()), strict=True):
        assert old.keys() == new.keys() and all(old[name] is new[name] for name in old)
    assert type(np) is type(math) is type(copy)


def attention(q, k, scale=1.0):
    scores = q @ k.T * scale
    weights = np.exp(scores - scores.max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True) @ TABLE[: len(k)].astype(q.dtype)


def test_a_loaded_function_takes_its_own_arguments():
    net = exact.load(attention, example=(A, OTHER_A, 0.5))
    for given in (OTHER_A, A, 0.5), (A, TABLE / 8, 0.5), (A, A, 2.0):
        np.testing.assert_allclose(net.forward(given).round("float64"), attention(*given), 1e-12)
    branching = exact.load(lambda x: x if x[0] > 0 else -2 * x, example=V)
    assert branching.forward(-V).tolist() == (2 * V).tolist() and branching.forward([1, 2, 3]).tolist() == [
        1,
        2,
        3,
    ]


def test_changed_weights_are_not_captured_in_silence():
    w = np.ones(3)
    net = exact.load(lambda x: x * w, example=A)
    w *= 2
    assert net.forward(A).tolist() == A.tolist()
    with pytest.raises(ExactError, match="load it again"):
        net.forward(TABLE)


def test_check_takes_a_numpy_reference():
    q, k = np.random.default_rng(0).standard_normal((2, 4, 8)).astype(np.float32)
    assert exact.check(attention, (q, k, 0.25), attention(q, k, 0.25)).verdict == "rounding"
    assert exact.check(attention, (q, k, 0.25), attention(q, k, 0.26)).verdict == "wrong"


def test_recipes_and_equivalent_take_numpy_functions():
    def layer(x):
        return np.maximum(x @ TABLE.T / 4, 0)

    same = [exact.Layer(TABLE / 4), "relu"]
    assert exact.equivalent(layer, same).status == exact.equivalent(layer, same, example=A).status == "proved"
    assert exact.equivalent(layer, exact.Layer(TABLE / 4)).status == "refuted"
    x = OTHER_A / 3
    found = exact.load(lambda x: x * x + x, example=x).forward(x, exact.Floats("float16"))
    np.testing.assert_array_equal(found, (half := x.astype(np.float16)) * half + half)
    assert exact.compare(layer, x, ["bfloat16"]).recipes


def test_a_function_of_one_input_is_not_handed_a_batch_of_trials():
    left, right = lambda x: x * np.exp(2 * x.mean()), lambda x: x * np.exp(x.sum() / 3) ** 2
    assert exact.equivalent(left, right, example=V).status == "proved"
    assert exact.equivalent(lambda x: x[x > 0], lambda x: x[::2], example=V).status == "unknown"
