"""NumPy code that no graph holds for all inputs is guarded or refused."""

import math

import numpy as np
import pytest

from exact.capture.numpy.graphs import call
from exact.errors import ExactError, GuardError
from tests.capture.traced import OTHER_A, OTHER_V, TABLE, A, V, graph_of


def a_chosen_view(a, v):
    a = a.copy()
    row = a[np.argmax(v[:2])]
    a += 1
    return row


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
        (lambda a, v: np.linalg.pinv(a), r"refusals.py, line \d+\) calls linalg.pinv, which has no rule"),
        (lambda a, v: np.sum(a, where=a > 0), "calls sum with where="),
        (lambda a, v: np.einsum("ij,k->k", a > 0, v, optimize=True), "calls einsum with optimize="),
        (lambda a, v: np.mean(a > 0, dtype=bool), "calls mean with dtype="),
        (lambda a, v: np.std(a, dtype=int), "calls std with dtype="),
        (lambda a, v: np.reciprocal((v > 0) + 1), "calls reciprocal"),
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
