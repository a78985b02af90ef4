"""Theorems for all sizes."""

import math
from collections import Counter

import numpy as np
import pytest

import exact
from exact.errors import ExactError
from exact.verify.theorems.claim import Claim
from exact.verify.theorems.sizes import NotProved, for_all_sizes
from tests.verify.theorems.indexed_programs import verdict

WX = {"w": ("m", "n"), "x": ("n",)}
BATCH = {"w": ("m", "n"), "b": ("m",), "x": ("s", "n")}
SQUARE = {"a": ("n", "n"), "b": ("n", "n")}
XY = {"x": ("n",), "y": ("n",)}


def prove(left, right, shapes, given=None):
    return exact.prove(left, right, shapes, given=given, floats=None)


def obstacle(left, right, shapes, given=None):
    """What the algebra alone says, with no check at small sizes to catch a false proof."""
    try:
        for_all_sizes(Claim.of(left, right, shapes, given))
    except NotProved as found:
        return str(found)
    return ""


def softmax(x):
    terms = np.exp(x - x.max(-1, keepdims=True))
    return terms / terms.sum(-1, keepdims=True)


def turned(x):
    first, second = np.split(x, 2, -1)
    return np.concatenate([-second, first], -1)


def from_minus_infinity(x, y):
    top, total = np.full(x.shape[:1], -np.inf), np.zeros(x.shape[0])
    for block in x, y:
        new = np.maximum(top, block.max(1))
        top, total = new, total * np.exp(top - new) + np.exp(block - new[:, None]).sum(1)
    return top + np.log(total)


def merged_in_place(w, a, b, x):
    kept, w = w, w.copy()
    alias = w
    w += 2 * b @ a
    return alias @ x - kept @ x


IDENTITIES = {
    "transpose": (lambda w, x: w @ x, lambda w, x: x @ w.T, WX),
    "column": (lambda w, x: (w @ x)[:, None], lambda w, x: np.dot(w, x.reshape(-1, 1)), WX),
    "constant term": (lambda w, x: w @ (2 * x - 1), lambda w, x: (w + w) @ x - w.sum(1), WX),
    "numeric": (lambda w, x: w @ x / 3, lambda w, x: (w * x).sum(1) / 3, {"w": (3, "n"), "x": ("n",)}),
    "by rows": (lambda x: x.sum(0), lambda x: sum(row for row in x), {"x": (3, "n")}),
    "every other": (lambda x: x.sum(1), lambda x: (x[:, ::2] + x[:, 1::2]).sum(1), {"x": ("n", 4)}),
    "layer": (lambda w, b, x: exact.Layer(w, b).forward(x), lambda w, b, x: x @ w.T + b, BATCH),
    "trace": (lambda a, b: np.einsum("ii", a @ b), lambda a, b: (a * b.T).sum(), SQUARE),
    "gram": (lambda a: a @ a.T, lambda a: (a @ a.T).T, {"a": ("n", "m")}),
    "chain": (lambda a, b: ((a @ b) @ a) @ b, lambda a, b: a @ (b @ (a @ b)), SQUARE),
    "shifted variance": (lambda x: x.var(), lambda x: (x - x[0]).var(), {"x": "n"}),
    "deviation": (lambda x: np.sqrt((x * x).mean() - x.mean() ** 2), lambda x: x.std(), {"x": "n"}),
    "shares": (lambda x: softmax(x).sum(-1), lambda x: np.ones(x.shape[:2]), {"x": ("b", 2, "n")}),
    "denominators": (
        lambda x: (x / (1 + x * x) * x).sum(),
        lambda x: (1 - 1 / (1 + x * x)).sum(),
        {"x": "n"},
    ),
    "cases": (lambda x: np.clip(x, 0, 1).sum(), lambda x: np.maximum(np.minimum(x, 1), 0).sum(), {"x": "n"}),
    "pooling": (
        lambda x: np.maximum(x, 0).max((0, 1)),
        lambda x: np.maximum(x.max(1).max(0), 0),
        {"x": ("n", "m")},
    ),
    "scale": (lambda x: x * x.shape[-1] ** -0.5, lambda x: x / math.sqrt(x.shape[-1]), {"x": ("n", "d")}),
    "halves": (lambda x: turned(turned(x)), lambda x: -x, {"x": ("t", "2*d")}),
    "heads": (
        lambda x, o: np.einsum("thd,hde->te", x.reshape(-1, *o.shape[:2]), o),
        lambda x, o: x @ o.reshape(-1, o.shape[2]),
        {"x": ("t", "h*d"), "o": ("h", "d", "e")},
    ),
    "batches": (
        lambda x, y: np.vstack([x, y]).mean(0),
        lambda x, y: (x.mean(0) * len(x) + y.mean(0) * len(y)) / (len(x) + len(y)),
        {"x": ("n", "d"), "y": ("m", "d")},
    ),
    "apart again": (lambda x, y: np.concatenate([x, y])[-y.size :], lambda y: y, {"x": "n", "y": "m"}),
    "from -inf": (
        from_minus_infinity,
        lambda x, y: np.log(np.exp(np.concatenate([x, y], 1)).sum(1)),
        {"x": ("t", "n"), "y": ("t", "m")},
    ),
    "in place": (
        merged_in_place,
        lambda a, b, x: b @ (a @ (2 * x)),
        {**WX, "a": ("r", "n"), "b": ("m", "r")},
    ),
}


@pytest.mark.parametrize("name", IDENTITIES)
def test_identities_are_proved(name):
    assert obstacle(*IDENTITIES[name]) == ""


def test_what_is_proved_holds_on_fractions_at_many_sizes():
    tally = Counter(verdict(seed).partition(":")[0] for seed in range(20))
    assert tally["proved"] >= 10 and tally["false"] >= 3 and tally["missed"] <= 1


@pytest.mark.parametrize(
    ("left", "right", "shapes", "given"),
    [
        (lambda a, b: a @ b, lambda a, b: b @ a, SQUARE, None),
        (lambda x: (x * x.sum()).sum(), lambda x: (x * x).sum() * x.size, {"x": "n"}, None),
        (lambda x: (x + 1).sum(), lambda x: x.sum() + 1, {"x": "n"}, None),
        (lambda a, b: a @ b, lambda a, b: (a @ b).T, SQUARE, None),
        (lambda a: (a.sum(1) * a.sum(1)).sum(), lambda a: (a * a).sum(), {"a": ("n", "n")}, None),
        (lambda x, s: x * abs(s), lambda x, s: x * s, {"x": "n", "s": ()}, None),
        (lambda x: abs(x), lambda x: x, {"x": "n"}, lambda x: x[0] > 0),
        (lambda x, y: abs(x - y[:, None]), lambda x, y: x - y[:, None], XY, lambda x, y: x > y),
        (lambda x: (x > 0) * abs(x[:, None]), lambda x: (x > 0) * x[:, None], {"x": "n"}, None),
        (
            lambda x, y: np.concatenate([x, y]),
            lambda x, y: np.concatenate([y, x]),
            {"x": "n", "y": "m"},
            None,
        ),
        (lambda a: a.reshape(a.shape[::-1]), lambda a: a.T, {"a": ("n", "m")}, None),
    ],
)
def test_indices_are_kept_apart(left, right, shapes, given):
    assert obstacle(left, right, shapes, given)
    assert prove(left, right, shapes, given).status == "refuted"


def test_a_side_condition_holds_under_every_name_of_its_indices():
    left, right = lambda x, y: np.log(x - y).sum() * 2, lambda x, y: np.log(x[:, None] - y[:, None]).sum() * 2
    assert "may not be positive" in obstacle(left, right, XY)
    assert prove(left, right, XY, lambda x, y: x > y).conditions[0] == "x[i] - y[i] > 0"


def test_a_division_by_a_size_must_be_defined_at_size_one():
    sides = lambda x: x.var(ddof=1), lambda x: x.var() * x.size / (x.size - 1)
    assert "n - 1, which may be zero" in obstacle(*sides, {"x": "n"})
    assert prove(*sides, {"x": "n"}, lambda x: x.size > 1).status == "proved"


@pytest.mark.parametrize(
    "special",
    [
        lambda m, n: m == n,
        lambda m, n: n == 7,
        lambda m, n: (m, n) == (5, 9),
        lambda m, n: n in (1, 6),
        lambda m, n: n < 2,
        lambda m, n: n > 64,
    ],
)
def test_a_branch_on_a_size_is_followed(special):
    proof = prove(lambda w, x: w @ x * (2 if special(*w.shape) else 1), lambda w, x: w @ x, WX)
    assert proof.status == "refuted" and special(*proof.counterexample["w"].shape)


def test_a_branch_that_changes_nothing_is_proved_in_each_case():
    def shortcut(w, x):
        return w[:, 0] * x if x.shape[0] == 1 else x @ w.T if w.shape[0] == w.shape[1] else w @ x

    proof = prove(shortcut, lambda w, x: w @ x, WX)
    assert proof.status == "proved" and "cases that it tells apart" in proof.steps[-2].reason


def guarded(x):
    try:
        return x.sum() * (2 if len(x) > 100 else 1)
    except Exception:
        return x.sum()


def through_a_view(x):
    view = x[:]
    if x.shape[0] == 7:
        x += x
    return view.sum()


@pytest.mark.parametrize(
    "left",
    [
        guarded,
        through_a_view,
        lambda x: x[:1000].sum(),
        lambda x: x[-1000:].sum(),
        lambda x: x[: min(x.shape[0], 512)].sum(),
        lambda x: x.sum() * (2 if x.shape[0] % 128 == 0 else 1),
        lambda x: x.sum() * (1 + x.size // 1000),
        lambda x: x.sum() * (x.size < 1000),
        lambda x: x.sum() * x[::1000].size,
        lambda x: sum(x[i] for i in range(min(len(x), 99))),
        lambda x: x.sum() * {100: 2}.get(x.shape[0], 1),
        lambda x: x.sum() + (f"{x.shape}" == "(100,)"),
        lambda x: x.sum() + (str(x.shape[0]) == "100"),
        lambda x: x.sum() + (1 if isinstance(x.shape[0], int) and x.shape[0] > 99 else 0),
        lambda x: x.sum() * (2 if x.shape[0] == 8.0 else 1),
        lambda x: x.sum() * np.asarray(x.size).astype(np.uint8) / x.size,
        lambda x: x.sum() * (np.ones_like(x, np.uint8).sum(dtype=np.uint8) / x.size),
    ],
)
def test_what_fails_only_at_other_sizes_is_not_proved(left):
    assert obstacle(left, lambda x: x.sum(), {"x": "n"})


@pytest.mark.parametrize("laid_out", [np.ravel, lambda a: a.reshape(-1), lambda a: np.asarray(a, order="C")])
def test_a_copy_that_is_a_view_at_size_one_is_not_proved_harmless(laid_out):
    def left(x):
        laid_out(x.T)[...] = 0
        return x

    assert prove(left, lambda x: x, {"x": ("m", "n")}).status == "refuted"


def test_a_gradient_holds_at_its_own_sizes_only():
    backward = exact.gradient(lambda x, s: s * (2 if x.shape[0] < 50 else 3))
    assert obstacle(lambda x, s, dy: backward(x, s, dy)[1], lambda dy: 2 * dy, {"x": "n", "s": (), "dy": ()})


def test_a_rounded_constant_is_read_at_all_sizes():
    sides = lambda x: np.exp2(x * 1.4426950408889634 * x.size**-0.5), lambda x: np.exp(x / np.sqrt(x.size))
    proof = prove(*sides, {"x": "n"})
    assert proof.status == "rounding" and [r.real for r in proof.readings] == ["1/log(2)"]
    assert exact.prove(*sides, {"x": "n"}, exact_constants=True).status == "refuted"
    assert prove(lambda x: x[:9].sum() * (1 / 3), lambda x: x.sum() / 3, {"x": "n"}).status == "unknown"


def test_an_unknown_says_where_it_holds():
    proof = prove(lambda x: x[:1000].sum(), lambda x: x.sum(), {"x": "n"})
    assert proof.status == "unknown" and "proved at n = 2, but not for all sizes" in proof.reason
    assert "slices from 0 to 1000" in proof.reason


@pytest.mark.parametrize("size", ["n-1", "n + ", "0*n", "h*d + e", "3", ""])
def test_a_malformed_size_is_refused(size):
    with pytest.raises(ExactError, match="the shape of x"):
        prove(lambda x: x, lambda x: x, {"x": (size,)})
