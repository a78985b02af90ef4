"""Cuts a picture down to what can be drawn. The worst cell survives, and what is left out is counted."""

import math
from collections import deque
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from exact.report import numbers
from exact.report.cells import visible
from exact.report.page import Branch
from exact.verify.summaries import error_map


def floats(values: Any) -> NDArray[np.float64]:
    """Exact numbers too large for a float become infinities."""
    try:
        return np.asarray(values, dtype=np.float64)
    except OverflowError:
        exact = np.array(values, object)
        clipped = np.where(exact > 2**1023, math.inf, np.where(exact < -(2**1023), -math.inf, exact))
        return clipped.astype(float)


def distinct_labels(places: Sequence[float] | Sequence[str]) -> list[str]:
    """Numbers get the fewest digits that tell them apart."""
    for digits in range(3, 18):
        labels = [visible(x) if isinstance(x, str) else numbers.measure(x, digits) for x in places]
        if len(set(labels)) >= len(set(places)):
            break
    return labels


def pooled(cells: Sequence[Sequence[float]], rows: int, columns: int) -> NDArray[np.float64]:
    """At most rows × columns cells, each the one of greatest size in its block. A NaN wins its block."""
    values = floats(cells)
    if not values.size:
        return np.empty((0, 0))
    below, above = (error_map(side, (rows, columns)) for side in (-values, values))
    return np.where(below > above, -below, above)


def pruned(root: Branch, most: int) -> Branch:
    """The top of a tree, with at most `most` leaves. A subtree that is cut off counts its leaves."""
    opened, leaves, queue = set(), 1, deque([(root, 0)])
    while queue:
        branch, depth = queue.popleft()
        has_room = leaves + len(branch.children) - 1 <= most and depth < most
        if branch.children and (branch is root or has_room):
            opened.add(id(branch))
            leaves += len(branch.children) - 1
            queue.extend((child, depth + 1) for child in branch.children)

    def copy(branch: Branch) -> Branch:
        if id(branch) not in opened:
            return Branch(f"… {_leaves(branch.children):,} terms") if branch.children else branch
        kept, rest = branch.children[:most], branch.children[most:]
        hidden = [Branch(f"… {_leaves(rest):,} terms")] if rest else []
        return Branch(branch.label, [*map(copy, kept), *hidden])

    return copy(root)


def _leaves(branches: Sequence[Branch]) -> int:
    stack, total = list(branches), 0
    while stack:
        children = stack.pop().children
        stack.extend(children)
        total += not children
    return total
