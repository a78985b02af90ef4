"""A network as data: operators joined by the names of their values."""

from collections.abc import Mapping
from dataclasses import dataclass, field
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


@dataclass(frozen=True)
class Graph:
    """Describes the work on one sample. Nodes come after the nodes that they read."""

    inputs: Mapping[str, Shape]
    nodes: tuple[Node, ...]
    constants: Mapping[str, Value]
    """Weights of any arithmetic. Shapes, axes and indices are NumPy integer arrays."""
    outputs: tuple[str, ...]
