"""Views, writes in place and new arrays in NumPy code, and the stand-ins that let a trace see them."""

import copy
import math
from concurrent.futures import ThreadPoolExecutor
from math import exp

import numpy as np
import pytest
from numpy import zeros

from exact.capture.numpy.stand_ins import standing_in
from tests.capture.traced import assert_holds_elsewhere, graph_of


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
    without_a_diagonal,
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
]


@pytest.mark.parametrize("program", PROGRAMS)
def test_writes_hold_at_other_values(program):
    assert_holds_elsewhere(program)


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
