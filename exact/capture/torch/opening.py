"""One graph for all sizes, from drafts of the same path at three.

The drafts must be the same node for node, and differ only in constants. Each of those must be made of
sizes that the graph can measure, be one number repeated, or count upwards. The caller has established that
no size decided the path.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from exact.capture.torch.drafting import Drafted
from exact.files.drafts import Draft, Unsupported
from exact.nets.graph import Node
from exact.nets.operators.discrete import TYPE_NUMBERS

Samples = tuple[int, ...]
"""What one number is in each draft."""


def opened(samples: Sequence[Drafted], measured: "type[Sizes] | None" = None) -> Drafted:
    """Raises Unsupported if the drafts are not one graph."""
    first, drafts = samples[0], [sample.draft for sample in samples]
    draft = first.draft
    if any(d.nodes != draft.nodes or d.constants.keys() != draft.constants.keys() for d in drafts):
        raise Unsupported
    differing = {
        name: [d.constants[name] for d in drafts]
        for name, value in draft.constants.items()
        if not all(_is_same(value, d.constants[name]) for d in drafts[1:])
    }
    sizes, nodes, draft.nodes = (measured or Sizes)(draft, samples), draft.nodes, []
    for node in nodes:
        draft.place = node.name
        inputs = [
            sizes.computed(differing[name], node, i) if name in differing else name
            for i, name in enumerate(node.inputs)
        ]
        draft.nodes.append(replace(node, inputs=tuple(inputs)))
        sizes.learn(node.outputs)
    for name in draft.inputs:
        axes = zip(*(sample.shapes[name] for sample in samples), strict=True)
        draft.inputs[name] = tuple(n[0] if len(set(n)) == 1 else None for n in axes)
    return first


def _is_same(a: NDArray[Any], b: NDArray[Any]) -> bool:
    if (a.shape, a.dtype) != (b.shape, b.dtype):
        return False
    return a.__array_interface__ == b.__array_interface__ or a.tobytes() == b.tobytes()


class Sizes:
    """Appends nodes that compute what differs between the drafts."""

    def __init__(self, draft: Draft, samples: Sequence[Drafted]) -> None:
        self.draft, self.samples = draft, samples
        self.axes: dict[Samples, tuple[str, int]] = {}
        """The first value, and its axis, that was seen to have these sizes."""
        self.formulas: dict[Samples, str] = {}
        self.learn(draft.inputs)
        self.batches = [sizes for sizes, (_, axis) in self.axes.items() if axis == 0 and len(set(sizes)) > 1]

    def learn(self, values: Any) -> None:
        for name in values:
            shapes = [sample.shapes.get(name, ()) for sample in self.samples]
            for axis, sizes in enumerate(zip(*shapes, strict=False)):
                self.axes.setdefault(sizes, (name, axis))

    def computed(self, values: list[NDArray[Any]], node: Node, place: int) -> str:
        draft, first = self.draft, values[0]
        if len({(value.ndim, value.dtype) for value in values}) > 1 or node.op == "Dense":
            raise Unsupported
        if any(value.shape != first.shape for value in values):
            return self._spread(values)
        if first.size > 64 or not all((value == np.round(value)).all() for value in values):
            raise Unsupported
        entries = list(zip(*(value.astype(np.int64).ravel().tolist() for value in values), strict=True))
        varying = [len(set(entry)) > 1 for entry in entries]
        if (node.op, place) == ("Reshape", 1) and sum(varying) == 1 and first.min() > 0:
            return draft.integers(np.where(varying, -1, first), "shape")
        name = self._vector(entries)
        if first.ndim != 1:
            name = draft.add("Reshape", name, draft.integers(first.shape, "shape"))
        if first.dtype == np.int64:
            return name
        if first.dtype.name not in ("float32", "float64", "int32"):
            raise Unsupported
        return self._cast(name, first.dtype.name, node, place)

    def _cast(self, name: str, dtype: str, node: Node, place: int) -> str:
        """A Python number has no dtype of its own, and takes that of the value that it meets."""
        if dtype == "float64" and len(node.inputs) == 2 and node.op in ("Add", "Sub", "Mul", "Div"):
            return self.draft.add("CastLike", name, node.inputs[1 - place])
        return self.draft.add("Cast", name, to=TYPE_NUMBERS[dtype])

    def _spread(self, values: list[NDArray[Any]]) -> str:
        draft, flat = self.draft, [value.ravel() for value in values]
        shape = self._vector(list(zip(*(value.shape for value in values), strict=True)))
        if not all(part.size for part in flat) or any((part != flat[0][0]).any() for part in flat):
            raise Unsupported
        draft.weights(number := draft.name(f"{draft.place}.fill"), flat[0][:1].reshape(()))
        return draft.add("Expand", number, shape)

    def _vector(self, entries: list[Samples]) -> str:
        parts = list(map(self._size, entries))
        return parts[0] if len(parts) == 1 else self.draft.add("Concat", *parts, axis=0)

    def _size(self, sizes: Samples) -> str:
        """A vector of one integer: a constant, an axis's size, or a·N + b for a batch size N."""
        draft = self.draft
        if len(set(sizes)) == 1:
            return draft.integers(sizes[:1], "size")
        if sizes in self.axes:
            name, axis = self.axes[sizes]
            return draft.add("Shape", name, start=axis, end=axis + 1)
        for rows in self.batches:
            slope = (sizes[1] - sizes[0]) // (rows[1] - rows[0])
            if len(offsets := {size - slope * n for size, n in zip(sizes, rows, strict=True)}) == 1:
                name = draft.add("Mul", self._size(rows), draft.integers([slope], "size"))
                return name if offsets == {0} else draft.add("Add", name, draft.integers([*offsets], "size"))
        raise Unsupported
