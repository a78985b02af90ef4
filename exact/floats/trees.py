"""Explicit orders: checked, and turned into text, nested tuples and drawings. Nothing here recurses."""

import operator
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from exact.arguments import whole_number
from exact.errors import ExactError, LimitError
from exact.floats.cores import CORES
from exact.floats.program import BIAS, OPS, ZERO, Step
from exact.formats import Format

MOST_WRITTEN_TERMS = 2**20

LEAVES = {"bias": BIAS, "zero": ZERO}
HEADS: dict[str, tuple[str, bool | None]] = {
    "": ("add", None),
    "fma": ("add", True),
    "unfused": ("add", False),
    "minus": ("subtract", None),
    "fused-minus": ("subtract", True),
    "unfused-minus": ("subtract", False),
    **{op: (op, None) for op in OPS[2:]},
}
"""What stands before a step's bracket in text, with the op and `fused` that it means."""

_HEAD_OF = {meaning: head for head, meaning in HEADS.items()}
_LEAF_OF = {number: name for name, number in LEAVES.items()}
_OPERANDS = {"add": 2, "subtract": 2, "round": 1}
_INTEGERS, _NESTED = (int, np.integer), (tuple, list, range)
_STEPS_FROM = 1 << 40


class Draft:
    """Steps that arrive before the number of terms is known."""

    def __init__(self) -> None:
        self._steps: list[tuple[str, Sequence[int], Format | None, bool | None]] = []
        self._terms = self._last_term = 0

    def term(self, number: int) -> int:
        self._terms += 1
        if number > self._last_term:
            self._last_term = number
        if self._terms > MOST_WRITTEN_TERMS or number >= MOST_WRITTEN_TERMS:
            raise too_long()
        return number

    def step(self, head: str, operands: Sequence[int], format: Format | None = None) -> int:
        """An addition or subtraction of more than two operands goes left to right."""
        op, fused = HEADS[head]
        if op not in ("add", "subtract"):
            self._steps.append((op, operands, format, None))
            return _STEPS_FROM + len(self._steps) - 1
        if len(operands) == 1 and (head or format):
            raise ExactError(f"order: {op} needs two operands; write round(…)@FORMAT to round one")
        total = operands[0]
        for operand in operands[1:]:
            self._steps.append((op, (total, operand), format, fused))
            total = _STEPS_FROM + len(self._steps) - 1
        return total

    def finish(self, result: int) -> tuple[tuple[Step, ...], int]:
        if not self._steps and result != 0:
            raise ExactError("order: a sum without steps is its one term; number the terms from 0")
        shift, terms, last = _STEPS_FROM - self._terms, self._terms, self._last_term
        if last >= terms:
            raise ExactError(f"order: a sum of {terms} terms reads term {last}; use each one once, from 0 up")
        steps: Iterable[Any] = (
            (op, [i - shift if i >= _STEPS_FROM else i for i in operands], format, fused)
            for op, operands, format, fused in self._steps
        )
        return checked(steps, terms), terms


def too_long() -> LimitError:
    return LimitError(f"an order of over {MOST_WRITTEN_TERMS:,} terms cannot be written out; use it by name")


def checked(steps: Iterable[Step], terms: int) -> tuple[Step, ...]:
    """The steps, with `fused` cleared wherever it has no effect."""
    if not isinstance(steps, Iterable):
        raise ExactError(f"order: steps is {steps!r:.80}; give a list of Step(op, operands)")
    if whole_number(terms, "order: terms", 1) > MOST_WRITTEN_TERMS:
        raise too_long()
    found = [_checked_step(step, number, terms) for number, step in enumerate(steps)]
    end = terms + len(found) - 1
    uses = np.bincount([i for step in found for i in step.operands if i >= 0] + [end])
    if (wrong := np.flatnonzero(uses[:terms] != 1)).size:
        raise ExactError(f"order: term {wrong[0]} is used {uses[wrong[0]]} times; use each term once")
    if not uses.all():
        raise ExactError(
            f"order: nothing reads step {uses.argmin() - terms}; only the last step is the result"
        )
    return tuple(found)


def _checked_step(step: Step, number: int, terms: int) -> Step:
    try:
        op, given, format, fused = step
        operands = tuple(map(operator.index, given))
    except (TypeError, ValueError):
        raise _bad(number, f" is {step!r:.80}; give Step(op, operands), with integer operands") from None
    if op not in OPS:
        raise _bad(number, f" is {op!r}; choose from: {', '.join(OPS)}")
    if not operands or len(operands) != _OPERANDS.get(op, len(operands)):
        raise _bad(number, f" has {len(operands)} operands; add and subtract take two, round one")
    for i in operands:
        if not ZERO <= i < terms + number:
            raise _bad(number, f" reads {operands}; read only terms, earlier steps, BIAS and ZERO")
    if op in CORES and (0 <= operands[0] < terms or not all(0 <= i < terms for i in operands[1:])):
        raise _bad(number, f": {op} takes c (a step, the bias or zero), and then terms only")
    if fused is not None:
        matters = op in ("add", "subtract") and (0 <= operands[0] < terms or 0 <= operands[1] < terms)
        fused = bool(fused) if matters else None
    return Step(op, operands, format and Format.of(format), fused)


def _bad(number: int, fault: str) -> ExactError:
    return ExactError(f"order: step {number}{fault}")


def from_nested(tree: object) -> tuple[tuple[Step, ...], int]:
    draft, end = Draft(), object()
    stack: list[tuple[Iterator[object], list[int]]] = [(iter([tree]), [])]
    while True:
        children, operands = stack[-1]
        node = next(children, end)
        if node is end:
            stack.pop()
            if not stack:
                return draft.finish(operands[0])
            stack[-1][1].append(draft.step("", operands))
        elif isinstance(node, _INTEGERS) and node >= 0:
            operands.append(draft.term(int(node)))
        elif isinstance(node, _NESTED) and node:
            if len(stack) > MOST_WRITTEN_TERMS:
                raise too_long()
            stack.append((iter(node), []))
        elif isinstance(node, str) and node in LEAVES:
            operands.append(LEAVES[node])
        else:
            raise ExactError(
                f"order: the tree holds {node!r:.80}; use tuples, term numbers, 'bias' and 'zero'"
            )


def to_nested(steps: Sequence[Step], terms: int) -> Any:
    values: list[Any] = list(range(terms))
    for step in steps:
        if step.op == "subtract":
            raise ExactError(
                "this order subtracts and reuses values, so it is no tree; read its steps instead"
            )
        parts = tuple(values[i] if i >= 0 else _LEAF_OF[i] for i in step.operands)
        values.append(parts[0] if len(parts) == 1 else parts)
    return values[-1]


class Outline:
    """The steps as they are written: a chain of like additions is one node, and a run of terms one leaf."""

    def __init__(self, steps: Sequence[Step], terms: int) -> None:
        self._steps, self._terms = steps, terms
        uses = Counter(i for step in steps for i in step.operands if i >= terms)
        self._shared = {i for i, count in uses.items() if count > 1}

    def text(self) -> str:
        parts: list[str] = []
        closers: list[str] = []
        for depth, _, label, step in self._walk(0):
            while len(closers) > depth:
                parts.append(closers.pop())
            if parts and not parts[-1].endswith("("):
                parts.append(",")
            parts.append(f"{label}{_HEAD_OF[step.op, step.fused]}(" if step else label)
            if step:
                closers.append(f")@{step.format}" if step.format else ")")
        return "".join([*parts, *reversed(closers)])

    def drawing(self, most: int) -> str:
        lines: list[str] = []
        margins: list[str] = []
        for depth, last, label, step in self._walk(24):
            if len(lines) == most:
                return "\n".join([*lines, "…"])
            del margins[depth:]
            if step:
                label += (_HEAD_OF[step.op, step.fused] or "+") + (
                    f" in {step.format}" if step.format else ""
                )
            lines.append("".join(margins[1:]) + ("" if not depth else "└─ " if last else "├─ ") + label)
            margins.append("   " if last else "│  ")
        return "\n".join(lines)

    def _walk(self, nested: int) -> Iterator[tuple[int, bool, str, Step | None]]:
        """Depth first: depth, whether it is a last child, label, and the step if children follow.

        A chain of up to `nested` operands that ends in a partial sum keeps its brackets.
        """
        labels: dict[int, str] = {}
        stack = [(0, True, self._runs([self._terms + len(self._steps) - 1])[0])]
        while stack:
            depth, last, node = stack.pop()
            if isinstance(node, str) or node in labels:
                yield depth, last, node if isinstance(node, str) else labels[node], None
                continue
            if node in self._shared:
                labels[node] = f"#{len(labels) + 1}"
            yield depth, last, f"{labels[node]}=" if node in labels else "", self._steps[node - self._terms]
            operands = self._operands(node)
            if len(operands) <= nested and operands[-1] >= self._terms:
                operands = list(self._steps[node - self._terms].operands)
            children = reversed(self._runs(operands))
            stack += [(depth + 1, not i, child) for i, child in enumerate(children)]

    def _operands(self, node: int) -> list[int]:
        step, later = self._steps[node - self._terms], []
        while step.op == "add" and (left := step.operands[0]) >= self._terms and left not in self._shared:
            before = self._steps[left - self._terms]
            if (before.op, before.format, before.fused) != (step.op, step.format, step.fused):
                break
            later.append(step.operands[1])
            step = before
        return [*step.operands, *reversed(later)]

    def _runs(self, operands: list[int]) -> list[int | str]:
        """Steps stay numbers. Leaves become text, three or more evenly spaced terms as first..last:stride."""
        found: list[int | str] = []
        start, is_term = 0, range(self._terms).__contains__
        while start < len(operands):
            first, end = operands[start], start + 1
            stride = operands[end] - first if end < len(operands) and is_term(first) else 0
            while (
                stride
                and end < len(operands)
                and is_term(i := operands[end])
                and i - operands[end - 1] == stride
            ):
                end += 1
            if end - start > 2:
                found.append(f"{first}..{operands[end - 1]}" + f":{abs(stride)}" * (abs(stride) > 1))
                start = end
            else:
                found.append(first if first >= self._terms else _LEAF_OF.get(first, str(first)))
                start += 1
        return found
