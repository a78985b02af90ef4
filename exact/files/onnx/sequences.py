"""Sequences of a fixed length. Each is a list of names while the model is read, and no value of the graph."""

from collections.abc import Callable, Sequence
from typing import TypeAlias

from exact.files.drafts import Draft, Unsupported
from exact.files.onnx import known
from exact.files.onnx.known import options, unpacked
from exact.nets.graph import Node

Sequences: TypeAlias = dict[str, list[str]]

LONGEST = 10_000


def _cut(draft: Draft, x: str, axis: int, length: int) -> list[str]:
    """Parts of this length, and a last one that may be shorter. An axis of another size is an error."""
    shape = draft.shape(x)
    if not shape or not (size := shape[axis]) or not size <= LONGEST * length:
        raise Unsupported(f"a sequence whose length is not fixed, or is over {LONGEST:,}")
    lengths = [min(length, size - start) for start in range(0, size, length)]
    return known.parts(draft, x, axis, len(lengths), draft.integers(lengths, "split"))


def pieces(draft: Draft, x: str, axis: int) -> list[str]:
    """The slices along an axis, without it."""
    axes = draft.integers([axis], "axes")
    return [draft.add("Squeeze", part, axes) for part in _cut(draft, x, axis, 1)]


def stacked(draft: Draft, parts: Sequence[str], axis: int, outputs: Sequence[str] = ()) -> str:
    if not parts:
        raise Unsupported("a stack of no values")
    return draft.add("Concat", *(draft.unsqueezed(part, axis) for part in parts), outputs=outputs, axis=axis)


def _decided(draft: Draft, node: Node, name: str) -> int:
    return known.decided(draft, name, f"{node.op} by a number that depends on the input")


def _items(node: Node, sequences: Sequences) -> list[str]:
    if node.inputs[0] not in sequences:
        raise Unsupported(f"{node.op} of a sequence that is not fixed")
    return sequences[node.inputs[0]]


def _split(draft: Draft, node: Node, sequences: Sequences) -> None:
    (x, split), given = unpacked(node, 2), options(node, axis=0, keepdims=1)
    axis, listed = given["axis"], split and draft.shape(split)
    if listed and listed[0] is not None and listed[0] <= LONGEST:
        found = known.parts(draft, x, axis, listed[0], split)
    elif split or given["keepdims"]:
        found = _cut(draft, x, axis, _decided(draft, node, split) if split else 1)
    else:
        found = pieces(draft, x, axis)
    sequences[node.outputs[0]] = found


def _construct(draft: Draft, node: Node, sequences: Sequences) -> None:
    sequences[node.outputs[0]] = list(node.inputs)


def _insert(draft: Draft, node: Node, sequences: Sequences) -> None:
    items, (_, item, place) = _items(node, sequences), unpacked(node, 3)
    at = _decided(draft, node, place) if place else len(items)
    sequences[node.outputs[0]] = [*items[:at], item, *items[at:]]


def _at(draft: Draft, node: Node, sequences: Sequences) -> None:
    item = _items(node, sequences)[_decided(draft, node, node.inputs[1])]
    draft.add("Identity", item, outputs=node.outputs)


def _length(draft: Draft, node: Node, sequences: Sequences) -> None:
    draft.add("Identity", draft.integers(len(_items(node, sequences)), "length"), outputs=node.outputs)


def _concat(draft: Draft, node: Node, sequences: Sequences) -> None:
    items, given = _items(node, sequences), options(node, axis=0, new_axis=0)
    if given["new_axis"]:
        stacked(draft, items, given["axis"], node.outputs)
    else:
        draft.add("Concat", *items, outputs=node.outputs, axis=given["axis"])


SEQUENCES: dict[str, Callable[[Draft, Node, Sequences], None]] = {
    "ConcatFromSequence": _concat,
    "SequenceAt": _at,
    "SequenceConstruct": _construct,
    "SequenceEmpty": _construct,
    "SequenceInsert": _insert,
    "SequenceLength": _length,
    "SplitToSequence": _split,
}
