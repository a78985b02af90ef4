"""Branches and loops whose course is the same for all inputs, written out."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeAlias

from exact.files.drafts import Draft, Unsupported
from exact.files.onnx import known
from exact.files.onnx.sequences import pieces, stacked
from exact.nets.graph import Node

Inline: TypeAlias = Callable[[Any, Sequence[str]], list[str]]
"""Adds a graph's nodes, given the names of its inputs, and returns those of its outputs."""


def _finish(draft: Draft, node: Node, results: Sequence[str]) -> None:
    for output, name in zip(node.outputs, results, strict=False):
        draft.add("Identity", name, outputs=[output])


def _if(draft: Draft, node: Node, version: int, inline: Inline) -> None:
    taken = known.decided(draft, node.inputs[0], "If on a condition that depends on the input")
    _finish(draft, node, inline(node.attributes["then_branch" if taken else "else_branch"], []))


def _loop(draft: Draft, node: Node, version: int, inline: Inline) -> None:
    decided = partial(known.decided, draft, otherwise="Loop whose length depends on the input")
    limit, condition, *state = node.inputs
    if not limit and not condition:
        raise Unsupported("Loop with no end")
    count, body = decided(limit) if limit else float("inf"), node.attributes["body"]
    going, steps = draft.constant(True, "going"), list[list[str]]()
    while len(steps) < count and (not condition or decided(condition)):
        goes_on, *results = inline(body, [draft.integers(len(steps), "step"), going, *state])
        condition, state = condition and goes_on, results[: len(state)]
        steps.append(results[len(state) :])
    kept = range(len(node.outputs) - len(state))
    _finish(draft, node, [*state, *(stacked(draft, [step[i] for step in steps], 0) for i in kept)])


def _scan(draft: Draft, node: Node, version: int, inline: Inline) -> None:
    if version < 9:
        raise Unsupported("Scan before opset 9")

    def setting(name: str, i: int) -> int:
        return int(node.attributes[name][i]) if name in node.attributes else 0

    carried = len(node.inputs) - node.attributes["num_scan_inputs"]
    state, sequences = list(node.inputs[:carried]), node.inputs[carried:]
    items, steps = [], []
    for i, name in enumerate(sequences):
        parts = pieces(draft, name, setting("scan_input_axes", i))
        items.append(parts[::-1] if setting("scan_input_directions", i) else parts)
    for item in zip(*items, strict=True):
        results = inline(node.attributes["body"], [*state, *item])
        state = results[:carried]
        steps.append(results[carried:])
    for i, parts in enumerate(map(list, zip(*steps, strict=True))):
        ordered = parts[::-1] if setting("scan_output_directions", i) else parts
        state.append(stacked(draft, ordered, setting("scan_output_axes", i)))
    _finish(draft, node, state)


CONTROL: dict[str, Callable[[Draft, Node, int, Inline], None]] = {"If": _if, "Loop": _loop, "Scan": _scan}
