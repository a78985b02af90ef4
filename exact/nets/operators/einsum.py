"""Einstein sums. Operands meet from left to right, and each meeting is one call of `dot`."""

import math
import re
from collections import Counter
from collections.abc import Sequence
from typing import TypeAlias

import numpy as np

from exact.arithmetic import Arithmetic, Value, arrange, reshape
from exact.errors import ExactError
from exact.nets.operators.operands import broadcast, holdable, last
from exact.nets.operators.products import matmul

Labels: TypeAlias = Sequence[str | int]
"""One for each axis after the sample axis: its letter, or its place from the end of the ellipsis."""

_TERM = re.compile(r"([a-zA-Z]*)(\.\.\.)?([a-zA-Z]*)")


def einsum(ar: Arithmetic, first: Value, *rest: Value, equation: str) -> Value:
    operands = (first, *rest)
    terms, result = parsed(equation, [len(x.shape) - 1 for x in operands])
    y, labels = _diagonal(first, terms[0])
    for i, x in enumerate(rest, 1):
        needed = {*result, *(label for term in terms[i + 1 :] for label in term)}
        y, labels = _contracted(ar, (y, labels), _diagonal(x, terms[i]), needed)
    y, labels = _summed(ar, y, labels, set(result))
    return ar.store(_grouped(y, labels, *([label] for label in result)))


def parsed(equation: str, ranks: Sequence[int]) -> tuple[list[Labels], Labels]:
    refusal = ExactError(f"the equation {equation!r:.80} does not suit its operands; check their axes")

    def labels(term: str, rank: int | None, spread: int = 0) -> Labels:
        if not (match := _TERM.fullmatch(term)):
            raise refusal
        head, dots, tail = match.groups()
        unnamed = spread if rank is None else rank - len(head + tail)
        found = [*head, *range(-unnamed if dots else 0, 0), *tail]
        if rank not in (None, len(found)):
            raise refusal
        return found

    left, arrow, right = equation.replace(" ", "").partition("->")
    if left.count(",") + 1 != len(ranks):
        raise refusal
    terms = [labels(term, rank) for term, rank in zip(left.split(","), ranks, strict=True)]
    counts = Counter(label for term in terms for label in term)
    if not arrow:  # the ellipsis, then the letters that occur once
        right = "..." + "".join(sorted(k for k, n in counts.items() if n == 1 and isinstance(k, str)))
    result = labels(right, None, sum(isinstance(label, int) for label in counts))
    if len(set(result)) < len(result) or not set(result) <= set(counts):
        raise refusal
    return terms, result


def _diagonal(x: Value, labels: Labels) -> tuple[Value, Labels]:
    """With one axis for each label."""
    sizes = dict(zip(labels, x.shape[1:], strict=True))
    if len(sizes) == len(labels):
        return x, labels
    if tuple(sizes[label] for label in labels) != tuple(x.shape[1:]):
        raise ExactError(f"one letter names axes of different sizes in shape {x.shape[1:]}; check them")
    grid = dict(zip(sizes, np.indices(tuple(sizes.values()), sparse=True), strict=True))
    return arrange(x, lambda a: a[(slice(None), *(grid[label] for label in labels))]), list(sizes)


def _summed(ar: Arithmetic, x: Value, labels: Labels, needed: set[str | int]) -> tuple[Value, Labels]:
    gone = [axis for axis, label in enumerate(labels, 1) if label not in needed]
    return ar.sum(last(x, gone)) if gone else x, [label for label in labels if label in needed]


def _grouped(x: Value, labels: Labels, *groups: Labels) -> Value:
    """With one axis for each group of labels."""
    axes = [[1 + labels.index(label) for label in group] for group in groups]
    shape = (x.shape[0], *(math.prod(x.shape[axis] for axis in group) for group in axes))
    return arrange(x, lambda a: a.transpose(0, *(axis for group in axes for axis in group)).reshape(shape))


def _contracted(
    ar: Arithmetic, left: tuple[Value, Labels], right: tuple[Value, Labels], needed: set[str | int]
) -> tuple[Value, Labels]:
    a, of_a = _summed(ar, *left, {*needed, *right[1]})
    b, of_b = _summed(ar, *right, {*needed, *of_a})
    sizes = dict(zip(of_a, a.shape[1:], strict=True))
    for label, size in zip(of_b, b.shape[1:], strict=True):
        (sizes[label],) = np.broadcast_shapes(size, sizes.get(label, 1))
    a, b = (broadcast(x, (x.shape[0], *(sizes[k] for k in own))) for x, own in ((a, of_a), (b, of_b)))
    stack = [label for label in of_a if label in of_b and label in needed]
    inner = [label for label in of_a if label in of_b and label not in needed]
    rows, columns = [k for k in of_a if k not in of_b], [k for k in of_b if k not in of_a]
    labels = [*stack, *rows, *columns]
    shape = holdable([sizes[label] for label in labels])
    y = matmul(ar, _grouped(a, of_a, stack, rows, inner), _grouped(b, of_b, stack, inner, columns))
    return reshape(y, (y.shape[0], *shape)), labels
