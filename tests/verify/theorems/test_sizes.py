"""Theorems for all sizes."""

import numpy as np
import pytest

import exact

WX = {"w": ("m", "n"), "x": ("n",)}
BATCH = {"w": ("m", "n"), "b": ("m",), "x": ("s", "n")}


def prove(left, right, shapes):
    return exact.prove(left, right, shapes, floats=None)


@pytest.mark.parametrize(
    ("left", "right", "shapes"),
    [
        (lambda w, x: w @ x, lambda w, x: x @ w.T, WX),
        (lambda w, x: (w @ x)[:, None], lambda w, x: np.dot(w, x.reshape(-1, 1)), WX),
        (lambda w, x: w @ (2 * x - 1), lambda w, x: (w + w) @ x - w.sum(1), WX),
        (lambda w, x: w @ x / 3, lambda w, x: (w / 6) @ (x + x), {"w": (3, "n"), "x": ("n",)}),
        (lambda w, b, x: x @ w.T + b, lambda w, b, x: (w @ x.T + b[:, None]).T, BATCH),
        (lambda w, b, x: exact.Layer(w, b).forward(x), lambda w, b, x: x @ w.T + b, BATCH),
    ],
)
def test_matrix_identities_are_proved(left, right, shapes):
    proof = prove(left, right, shapes)
    assert proof.status == "proved" and "matrix symbols" in proof.steps[0].reason, proof


def test_what_holds_only_at_size_one_is_refuted():
    proof = prove(lambda a, b: a @ b, lambda a, b: b @ a, {"a": ("n", "n"), "b": ("n", "n")})
    assert proof.status == "refuted" and proof.counterexample["a"].shape == (2, 2)


@pytest.mark.parametrize(
    "special",
    [
        lambda m, n: m == n,
        lambda m, n: n == 7,
        lambda m, n: (m, n) == (5, 9),
        lambda m, n: n in (1, 6),
        lambda m, n: n == 8.0,
    ],
)
def test_a_branch_on_equal_sizes_is_followed(special):
    proof = prove(lambda w, x: w @ x * (2 if special(*w.shape) else 1), lambda w, x: w @ x, WX)
    assert proof.status == "refuted" and special(*proof.counterexample["w"].shape)


def guarded(w, x):
    try:
        return w @ x * (2 if len(x) > 100 else 1)
    except Exception:
        return w @ x


@pytest.mark.parametrize(
    "left",
    [
        guarded,
        lambda w, x: w @ x * (2 if x.shape[0] > 100 else 1),
        lambda w, x: w @ x * (2 if x.shape[0] % 100 == 0 else 1),
        lambda w, x: w @ x * {100: 2}.get(x.shape[0], 1),
        lambda w, x: w[:, :100] @ x[:100],
        lambda w, x: (w * x).sum(1),
    ],
)
def test_small_sizes_do_not_prove_all_sizes(left):
    proof = prove(left, lambda w, x: w @ x, WX)
    assert proof.status == "unknown" and "not for all sizes" in proof.reason


def test_an_attribute_that_arrays_have_is_not_missed_in_silence():
    proof = prove(lambda w, x: w @ x * (2 if getattr(x, "size", 0) > 99 else 1), lambda w, x: w @ x, WX)
    assert proof.status == "unknown" and "uses .size" in proof.reason


def test_a_merge_in_place_is_proved():
    def merged(w, a, b, x):
        kept, w = w, w.copy()
        alias = w
        w += 2 * b @ a
        return alias @ x - kept @ x

    assert prove(merged, lambda a, b, x: b @ (a @ (2 * x)), {**WX, "a": ("r", "n"), "b": ("m", "r")})


def test_a_write_in_place_is_not_hidden_from_a_view():
    def doubled(w, x):
        view = w.T
        if x.shape[0] == 7:
            w += w
        return x @ view

    assert prove(doubled, lambda w, x: w @ x, WX).status == "refuted"
