"""Softmax and attention in blocks, for every size. A state is (top, total, weighted): for each query, the
greatest score so far, the sum of exp(score − top), and the sum of the values weighted by those terms.
"""

from typing import Any

import numpy as np

from exact.symbolic import Proof, ProofStep, theorem
from exact.verify.theorems import prove

BLOCKS = {"q": ("t", "d"), "k1": ("n", "d"), "k2": ("m", "d"), "v1": ("n", "e"), "v2": ("m", "e")}
"""t queries, and two blocks of n and m keys."""


def softmax(x: Any) -> Any:
    return np.exp(x) / np.exp(x).sum(-1, keepdims=True)


def scores(q: Any, k: Any) -> Any:
    return q @ k.T * q.shape[-1] ** -0.5


def state(x: Any, v: Any) -> tuple[Any, Any, Any]:
    top = x.max(-1, keepdims=True)
    terms = np.exp(x - top)
    return top, terms.sum(-1, keepdims=True), terms @ v


def updated(old: tuple[Any, Any, Any], x: Any, v: Any) -> tuple[Any, Any, Any]:
    """The step of online softmax, as FlashAttention takes it."""
    old_top, total, weighted = old
    top = np.maximum(old_top, x.max(-1, keepdims=True))
    rescale, terms = np.exp(old_top - top), np.exp(x - top)
    return top, rescale * total + terms.sum(-1, keepdims=True), rescale * weighted + terms @ v


def partial(q: Any, k: Any, v: Any) -> tuple[Any, Any]:
    """Attention over some of the keys, and the logarithm of its denominator."""
    x = scores(q, k)
    return softmax(x) @ v, np.log(np.exp(x).sum(-1, keepdims=True))


def merged(first: tuple[Any, Any], second: tuple[Any, Any]) -> tuple[Any, Any]:
    """The step of split-key attention."""
    (y1, log1), (y2, log2) = first, second
    log = np.logaddexp(log1, log2)
    return np.exp(log1 - log) * y1 + np.exp(log2 - log) * y2, log


@theorem
def softmax_shift() -> Proof:
    """Softmax does not change when any number, such as the maximum, is taken from each row."""
    return prove(
        lambda x, c: (softmax(x - c[:, None]), softmax(x - x.max(-1, keepdims=True))),
        lambda x: (softmax(x), softmax(x)),
        {"x": ("t", "n"), "c": ("t",)},
    )


@theorem
def online_softmax() -> Proof:
    """Online softmax gives softmax(x) @ v, for any number of blocks of any sizes."""

    def in_blocks(x1: Any, x2: Any, v1: Any, v2: Any) -> Any:
        top, total, weighted = updated(state(x1, v1), x2, v2)
        return {"output": weighted / total, "state": (top, total, weighted)}

    def at_once(x1: Any, x2: Any, v1: Any, v2: Any) -> Any:
        x, v = np.concatenate([x1, x2], -1), np.concatenate([v1, v2])
        return {"output": softmax(x) @ v, "state": state(x, v)}

    shapes = {"x1": ("t", "n"), "x2": ("t", "m"), "v1": ("n", "e"), "v2": ("m", "e")}
    return prove(in_blocks, at_once, shapes, floats=None).after(
        ProofStep(
            "By induction on the blocks. The first block starts the state. Suppose that the state is that of "
            "all n scores so far, x1. One step with the next m, x2, then gives the state of all n + m, and "
            "its quotient is their softmax times the values."
        )
    )


@theorem
def split_key_attention() -> Proof:
    """Attention over blocks of keys, merged by their log-sum-exps in any order, is attention over all."""

    def in_blocks(q: Any, k1: Any, k2: Any, v1: Any, v2: Any) -> Any:
        return merged(partial(q, k1, v1), partial(q, k2, v2))

    def at_once(q: Any, k1: Any, k2: Any, v1: Any, v2: Any) -> Any:
        return partial(q, np.concatenate([k1, k2]), np.concatenate([v1, v2]))

    return prove(in_blocks, at_once, BLOCKS, floats=None).after(
        ProofStep(
            "By induction on the tree of merges. A leaf is the partial result of its keys. Suppose that two "
            "subtrees give those of their n and m keys. Their merge is then the partial result of all n + m."
        )
    )
