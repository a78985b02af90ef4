"""Probes a black-box sum, dot or matrix product, and returns a recipe that reproduces it bit for bit.

A recipe is returned only after it has matched the kernel on every output, for the given inputs and for
fresh ones. It speaks for those shapes, that memory layout and that number of threads.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from exact.arguments import checked_seed
from exact.errors import ExactError
from exact.floats import Floats
from exact.verify.reveal.black_box import BlackBox
from exact.verify.reveal.comparison import compare
from exact.verify.reveal.errors import NotATreeError
from exact.verify.reveal.records import Parting, RecipeComparison, Revealed, Variant
from exact.verify.reveal.search import find_recipe

__all__ = [
    "NotATreeError",
    "Parting",
    "RecipeComparison",
    "Revealed",
    "Variant",
    "compare",
    "examine",
    "reveal",
]


def reveal(kernel: Callable[..., Any], x: object, w: object | None = None, *, seed: int = 0) -> Floats:
    """A recipe with which `Layer(w).forward(x, recipe)` is `kernel(x, w)`, the kernel's own x @ w.T.

    Without w, `kernel(x)` sums the last axis. Raises NotATreeError if no fixed tree fits the kernel.
    """
    found = examine(kernel, x, w, seed=seed)
    if found.recipe is None:
        raise NotATreeError(found.evidence)
    return found.recipe


def examine(
    kernel: Callable[..., Any], x: object, w: object | None = None, *, seed: int = 0, name: str = ""
) -> Revealed:
    """`reveal` with its report: the recipe and what it took, or why there is none."""
    if not callable(kernel):
        raise ExactError(f"kernel is {kernel!r:.80}; give a function of x and w")
    name = name or getattr(kernel, "__name__", "").strip("<>") or type(kernel).__name__
    with np.errstate(all="ignore"):
        return find_recipe(BlackBox(kernel, x, w), name, checked_seed(seed))
