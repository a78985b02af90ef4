"""A network as data: operators joined by the names of their values."""

import math
from collections import Counter
from collections.abc import Container, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, TypeAlias

from exact.arithmetic import Value
from exact.nets.operators import OPERATORS
from exact.nets.operators.operands import is_discrete
from exact.nets.operators.traits import WEAK, Operator, is_real_type

Shape: TypeAlias = tuple[Any, ...]
"""Each size is an int, None where the model leaves it open, or a SymPy symbol."""


@dataclass(frozen=True)
class Source:
    """The expression in the user's code that a node was captured from. A loop makes many nodes of one."""

    file: str
    line: int
    offset: int
    """Of the call in its function's bytecode, which tells the expressions of a line apart."""

    def __str__(self) -> str:
        return f"{self.file}:{self.line}"


@dataclass(frozen=True)
class Node:
    """One operator. Names and attributes follow the newest ONNX opset; `Dense` is x·wᵀ + b."""

    op: str
    inputs: tuple[str, ...]
    """An optional input that is left out is "", or missing from the end."""
    outputs: tuple[str, ...]
    attributes: Mapping[str, Any] = field(default_factory=dict)
    name: str = ""
    source: Source | None = field(default=None, compare=False)

    @property
    def operator(self) -> Operator:
        """With the traits that hold for this node."""
        return OPERATORS[self.op].using(self.attributes)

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
    """The dtypes of the inputs and stored weights. A real one that is left out has none of its own."""
    format: str = ""
    """The model's main float type, which a recipe replaces. Without one, a recipe applies to every step."""

    @cached_property
    def dtypes(self) -> dict[str, str]:
        """The dtype of every value. `WEAK` is a real value that has none."""
        found = {name: self.types.get(name, WEAK) for name in ("", *self.inputs)}
        for name, value in self.constants.items():
            found[name] = value.dtype.name if is_discrete(value) else self.types.get(name, WEAK)
        for node in self.nodes:
            given = [found[name] for name in node.inputs]
            results = OPERATORS[node.op].result_types(given, node.attributes, len(node.outputs))
            found.update(zip(node.outputs, results, strict=True))
        del found[""]
        return found

    @cached_property
    def discrete(self) -> frozenset[str]:
        """The values that are integers, truth values or labels."""
        return frozenset(name for name, dtype in self.dtypes.items() if not is_real_type(dtype))

    def own_format(self, name: str) -> str:
        """A value's float type where that is not the main one, so that no recipe replaces it; or else ""."""
        dtype = self.dtypes.get(name, WEAK) if self.format else WEAK
        return dtype if dtype != self.format and is_real_type(dtype) else ""

    def working_format(self, node: Node) -> str:
        """`own_format` for a node: that of its result, or of its operands if the result is no real number."""
        if not self.format or node.outputs[0] not in self.discrete:
            return self.own_format(node.outputs[0])
        return next(filter(None, map(self.own_format, node.inputs)), "")

    def is_float_cast(self, node: Node) -> bool:
        """Such a node is the identity over the reals."""
        return node.op in ("Cast", "CastLike") and self.discrete.isdisjoint((node.inputs[0], *node.outputs))

    def untyped(self) -> "Graph":
        """The same function over the reals, with no casts between float types and no main format."""
        aliases: dict[str, str] = {}
        nodes = []
        for node in self.nodes:
            inputs = tuple(aliases.get(name, name) for name in node.inputs)
            if not self.is_float_cast(node):
                nodes.append(replace(node, inputs=inputs))
            elif node.outputs[0] in self.outputs:
                nodes.append(Node("Identity", inputs[:1], node.outputs, name=node.name))
            else:
                aliases[node.outputs[0]] = inputs[0]
        return replace(self, nodes=tuple(nodes), format="")

    def other_readings(self) -> list["Graph"]:
        """Where a specification has two readings, a node has a `reading` of 0 or 1. A runtime has one."""
        taken = {node.attributes["reading"] for node in self.nodes if "reading" in node.attributes}

        def read(node: Node, reading: int) -> Node:
            return (
                replace(node, attributes={**node.attributes, "reading": reading})
                if "reading" in node.attributes
                else node
            )

        return [
            replace(self, nodes=tuple(read(node, k) for node in self.nodes)) for k in (0, 1) if taken - {k}
        ]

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
    def guarded(self) -> bool:
        """Whether it holds for some inputs only, and so can ground no statement about all."""
        return any(node.op == "Guard" for node in self.nodes)

    @property
    def names(self) -> set[str]:
        return {*self.inputs, *self.constants, *(name for node in self.nodes for name in node.outputs)}

    @property
    def constant_size(self) -> int:
        """The elements in all its constants."""
        return sum(math.prod(value.shape) for value in self.constants.values())

    def with_constants(self, constants: Mapping[str, Value]) -> "Graph":
        """These are added, or take the place of those with their names."""
        return replace(self, constants={**self.constants, **constants})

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
