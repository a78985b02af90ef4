"""A network as data: operators joined by the names of their values."""

from collections import Counter
from collections.abc import Container, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, TypeAlias

from exact.arithmetic import Value

Shape: TypeAlias = tuple[Any, ...]
"""Each size is an int, None where the model leaves it open, or a SymPy symbol."""


@dataclass(frozen=True)
class Node:
    """One operator. Names and attributes follow the newest ONNX opset; `Dense` is x·wᵀ + b."""

    op: str
    inputs: tuple[str, ...]
    """An optional input that is left out is "", or missing from the end."""
    outputs: tuple[str, ...]
    attributes: Mapping[str, Any] = field(default_factory=dict)
    name: str = ""

    @property
    def label(self) -> str:
        """How messages name it."""
        return f"{self.name or self.outputs[0]} ({self.op})"


@dataclass(frozen=True)
class Graph:
    """Describes the work on one sample. Nodes come after the nodes that they read."""

    inputs: Mapping[str, Shape]
    nodes: tuple[Node, ...]
    constants: Mapping[str, Value]
    """Weights of any arithmetic. Shapes, axes and indices are NumPy integer arrays."""
    outputs: tuple[str, ...]
    types: Mapping[str, str] = field(default_factory=dict)
    """The dtypes that the model declares for its inputs, then for its float weights and casts.

    Only an input's being integer or bool changes what the graph means.
    """

    @cached_property
    def readers(self) -> Counter[str]:
        """How often each value is read. Being an output counts."""
        return Counter([*(name for node in self.nodes for name in node.inputs), *self.outputs])

    @cached_property
    def spent(self) -> tuple[tuple[str, ...], ...]:
        """For each node, the values that no later node reads."""
        final = {name: i for i, node in enumerate(self.nodes) for name in (*node.inputs, *node.outputs)}
        names = ({*node.inputs, *node.outputs} for node in self.nodes)
        return tuple(tuple(name for name in own if final[name] == i) for i, own in enumerate(names))

    @property
    def names(self) -> set[str]:
        return {*self.inputs, *self.constants, *(name for node in self.nodes for name in node.outputs)}

    def pruned(self) -> "Graph":
        """Without the nodes and constants that no output needs."""
        needed, kept = set(self.outputs), []
        for node in reversed(self.nodes):
            if not needed.isdisjoint(node.outputs):
                needed.update(node.inputs)
                kept.append(node)
        constants = {name: value for name, value in self.constants.items() if name in needed}
        return replace(self, nodes=tuple(reversed(kept)), constants=constants)


def fresh(wanted: str, taken: Container[str]) -> str:
    """The name, with a number after it if it is taken."""
    name, count = wanted, 1
    while name in taken:
        name = f"{wanted}_{(count := count + 1)}"
    return name
