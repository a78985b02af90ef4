"""A graph under construction, as the readers of ONNX files and PyTorch modules build it."""

import math
from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from exact.errors import ExactError
from exact.files.weights import all_finite
from exact.nets.checks import checked, refuse, unsupported_part
from exact.nets.graph import Graph, Node, Shape, Source
from exact.nets.infinities import extended
from exact.nets.net import Net, constant
from exact.nets.operators.operands import BLANK, is_discrete
from exact.nets.operators.traits import WEAK, is_real_type
from exact.nets.shapes import outlines
from exact.nets.simplify import simplified
from exact.quantization import Quantized
from exact.rational.reading import is_float


class Unsupported(Exception):
    """Says what a reader cannot express. The reader notes it and goes on, to list them all at once."""


class Draft:
    def __init__(
        self, inputs: dict[str, Shape], types: dict[str, str], taken: Iterable[str] = (), hold: Any = constant
    ) -> None:
        """`hold` makes a constant exact. By default it copies, since the source may go on to change it."""
        self.inputs, self.types, self._hold = inputs, types, hold
        self.nodes: list[Node] = []
        self.constants: dict[str, NDArray[Any]] = {}
        self.quantized: dict[str, Quantized] = {}
        """Values that stored codes and scales determine. Nodes may compute them too."""
        self.unsupported: list[tuple[str, str]] = []
        self.taken, self._repeats = {*inputs, *taken}, Counter[str]()
        self.scalars: set[str] = set()
        """Computed values that a reader knows to have no axes, which saves probing for their shape."""
        self.place = ""
        """The name of the source's node that is being read."""
        self.source: Source | None = None

    def name(self, wanted: str) -> str:
        """As `fresh`, but counting on from the last number, since a long graph wants one name many times."""
        name = wanted
        while name in self.taken:
            self._repeats[wanted] += 1
            name = f"{wanted}_{self._repeats[wanted] + 1}"
        self.taken.add(name)
        return name

    def constant(self, values: Any, role: str) -> str:
        name = self.name(f"{self.place}.{role}")
        self.constants[name] = np.asarray(values)
        return name

    def weights(self, name: str, values: NDArray[Any]) -> None:
        """A constant that the model itself stores."""
        self.constants[name] = values
        if is_float(values.dtype):
            self.types[name] = values.dtype.name

    def integers(self, values: Any, role: str) -> str:
        return self.constant(np.asarray(values, np.int64), role)

    def add(self, op: str, *inputs: str, outputs: Iterable[str] = (), **attributes: Any) -> str:
        """Appends a node, and returns the name of its first result."""
        inputs = tuple(map(str, inputs))
        if op == "Clip":  # an infinite bound is no bound
            ends = {1: -np.inf, 2: np.inf}
            inputs = tuple(
                "" if i in ends and np.all(self.constants.get(name) == ends[i]) else name
                for i, name in enumerate(inputs)
            )
        while inputs and not inputs[-1]:
            inputs = inputs[:-1]
        results = tuple(outputs)
        name = self.place if results else self.name(f"{self.place}.{op.lower()}")
        self.nodes.append(node := Node(op, inputs, results or (name,), attributes, name, self.source))
        if what := unsupported_part(node):
            self.unsupported.append((what, self.place))
        return node.outputs[0]

    def reshaped(self, x: str, *shape: int) -> str:
        return self.add("Reshape", x, self.integers(shape, "shape"))

    def unsqueezed(self, x: str, *axes: int) -> str:
        return self.add("Unsqueeze", x, self.integers(axes, "axes"))

    def rank(self, name: str) -> int | None:
        return None if (shape := self.shape(name)) is None else len(shape)

    def shape(self, name: str) -> Shape | None:
        """A value's axes, if they can be told, with None for each size that cannot."""
        if name in self.constants:
            return self.constants[name].shape
        if name in self.scalars:
            return ()
        if self.unsupported:
            return None
        return outlines(self.behind(name)).get(name)

    def behind(self, name: str) -> Graph:
        """The graph of one value, to probe. Weights are blank, but for the few that may set a shape."""
        blanks = {k: np.empty(q.shape, BLANK) for k, q in self.quantized.items() if k != name}
        graph = replace(self._graph([name], blanks), types=self.types).pruned()
        reals = {
            k: extended(v) if v.size <= 16 and is_float(v.dtype) else np.empty(v.shape, BLANK)
            for k, v in graph.constants.items()
            if not is_discrete(v)
        }
        return graph.with_constants(reals)

    def _graph(self, outputs: Iterable[str], given: dict[str, Any]) -> Graph:
        """With these constants in place of the nodes that make them."""
        nodes = tuple(node for node in self.nodes if node.outputs[0] not in given)
        return Graph(self.inputs, nodes, self.constants | given, tuple(outputs))

    def _quantized_constants(self, outputs: Iterable[str]) -> dict[str, Quantized]:
        """Those that each reader rounds as the nodes would: a factor of a product, or a float32 operand."""
        computed = set(outputs)
        for node in self.nodes if self.quantized else ():
            for i, name in enumerate(node.inputs):
                wide = self.types.get(name) == "float32" and node.op not in ("Cast", "CastLike")
                if not wide and i not in node.operator.factors:
                    computed.add(name)
        return {name: q for name, q in self.quantized.items() if name not in computed}

    def net(self, outputs: Iterable[str]) -> Net:
        refuse(self.unsupported)
        outputs = tuple(outputs)
        checked(self._graph(outputs, self._quantized_constants(outputs)))
        return tidied(self.graph(outputs))

    def graph(self, outputs: Iterable[str]) -> Graph:
        """As it was drafted, with exact constants."""
        outputs = tuple(outputs)
        graph = self._graph(outputs, self._quantized_constants(outputs)).pruned()
        factors = {x for node in graph.nodes for i, x in enumerate(node.inputs) if i in node.operator.factors}
        exact = {name: self._exact(name, values, name in factors) for name, values in graph.constants.items()}
        types = {name: dtype for name, dtype in self.types.items() if name in self.inputs or name in exact}
        return replace(graph, constants=exact, types=types)

    def _exact(self, name: str, values: NDArray[Any] | Quantized, is_factor: bool) -> Any:
        """A mask or a bound may be infinite, and a filler NaN. A NaN among the stored weights is damage."""
        if not isinstance(values, np.ndarray | np.generic):  # it is exact already
            return values
        if values.dtype.kind in "cO":
            raise ExactError(f"constant {name} is of type {values.dtype}; give a model over real numbers")
        if is_discrete(values):
            return values
        held = partial(self._hold, place=f"constant {name}")
        if is_factor or all_finite(values):
            return held(values)
        is_damaged = name in self.types and values.ndim > 0 and np.isnan(values).any()
        return held(values) if is_damaged else extended(values, held)  # `held` refuses it


def tidied(graph: Graph) -> Net:
    graph = simplified(graph)
    return Net(replace(graph, format=_main_format(graph)))


def _main_format(graph: Graph) -> str:
    """The float type of most of the weights that are multiplied; or else of the first value that has one."""
    weights = Counter[str]()
    for node in graph.nodes:
        for name in (name for i, name in enumerate(node.inputs) if i in node.operator.factors):
            if name in graph.constants:
                weights[graph.dtypes[name]] += math.prod(graph.constants[name].shape)
    largest = sorted(graph.constants, key=lambda name: -math.prod(graph.constants[name].shape))
    others = (graph.dtypes[name] for name in (*graph.inputs, *largest, *graph.dtypes))
    candidates = (*(dtype for dtype, _ in weights.most_common()), *others)
    return next((dtype for dtype in candidates if dtype != WEAK and is_real_type(dtype)), "")
