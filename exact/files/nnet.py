"""The NNet text format of the ACAS Xu networks, with every number at its written value.

The network is the one that the format defines: clip the inputs to their limits, normalise them, run dense
layers with a ReLU between each two, and scale the outputs back.
"""

from dataclasses import replace
from itertools import pairwise
from os import PathLike
from pathlib import Path

from exact.errors import ExactError
from exact.files.paths import reading
from exact.files.tensors.cells import from_cells
from exact.files.tensors.texts import decoded
from exact.nets.graph import Graph, Node
from exact.nets.net import Layer, Net
from exact.rational import Array


def read_nnet(path: str | PathLike[str], normalise: bool = True) -> Net:
    """With `normalise=False`, only the layers: the network that the published ONNX conversions hold."""
    with reading(path):
        lines = _Lines(path, decoded(Path(path)))
    header = "the counts of layers, inputs and outputs, and the widest layer"
    depth, inputs, outputs, _ = lines.sizes(4, header)
    sizes = lines.sizes(depth + 1, "the layer sizes")
    if (sizes[0], sizes[-1]) != (inputs, outputs):
        raise ExactError(f"{lines.place}: the sizes do not run from {inputs} to {outputs}; mend the header")
    lines.take(1, None, "an unused flag")
    least, most = (lines.take(1, inputs, f"the {end} inputs") for end in ("least", "greatest"))
    means = lines.take(1, inputs + 1, "the means of the inputs and outputs")
    ranges = lines.take(1, inputs + 1, "the ranges of the inputs and outputs")
    steps: list[Layer | str] = []
    for i, (n, m) in enumerate(pairwise(sizes), start=1):
        weights = _numbers(lines.take(m, n, f"the weights of layer {i}")).reshape(m, n)
        steps += [Layer(weights, _numbers(lines.take(m, 1, f"the biases of layer {i}"))), "relu"]
    lines.end()
    net = Net(steps[:-1])
    if not normalise:
        return net
    scale = _numbers(ranges)
    if not scale.sign()[:-1].all():
        raise ExactError(f"{ranges[0][0]}: an input's range is 0, so it cannot be normalised; mend that line")
    low, high = _numbers(least), _numbers(most)
    if (low > high).any():
        raise ExactError(f"{most[0][0]}: an input's greatest value is below its least; mend that line")
    return Net(_normalised(net.graph, low, high, _numbers(means), scale))


def _normalised(graph: Graph, least: Array, most: Array, means: Array, ranges: Array) -> Graph:
    before = {
        "clip_below": ("Max", least),
        "clip_above": ("Min", most),
        "centre": ("Sub", means[:-1]),
        "normalise": ("Div", ranges[:-1]),
    }
    after = {"rescale": ("Mul", ranges[-1]), "recentre": ("Add", means[-1])}
    constants = {f"{name}.by": operand for name, (_, operand) in (before | after).items()}
    added = [Node(op, ("", f"{name}.by"), (name,), name=name) for name, (op, _) in (before | after).items()]
    nodes, (value,) = [], graph.inputs
    for node in (*added[: len(before)], *graph.nodes, *added[len(before) :]):
        nodes.append(replace(node, inputs=(value, *node.inputs[1:])))
        (value,) = node.outputs
    return Graph(graph.inputs, tuple(nodes), {**constants, **graph.constants}, (value,))


Rows = list[tuple[str, list[str]]]
"""The place and the cells of each line."""


def _numbers(rows: Rows) -> Array:
    cells = [cell for _, row in rows for cell in row]
    values: Array = from_cells(cells, lambda i: rows[i // len(rows[0][1])][0], None)
    return values


class _Lines:
    def __init__(self, path: object, text: str) -> None:
        self.path, self.place = path, str(path)
        self._lines = text.split("\n")
        self._taken: list[int] = []
        lines = ((i, line.strip()) for i, line in enumerate(self._lines, start=1))
        self._rest = ((i, line) for i, line in lines if line.strip(",") and not line.startswith("//"))

    def take(self, count: int, width: int | None, what: str) -> Rows:
        rows: Rows = []
        for _, (number, line) in zip(range(count), self._rest, strict=False):
            self.place, cells = f"{self.path}, line {number}", line.rstrip(", \t").split(",")
            if width is not None and len(cells) != width:
                raise ExactError(
                    f"{self.place}: found {len(cells)} values, not the {width} for {what}; "
                    "check that this is a whole NNet file, with commas between its values"
                )
            rows.append((self.place, cells))
            self._taken.append(number)
        if len(rows) < count:
            raise ExactError(f"{self.path}: the file ends before {what}; fetch it again")
        return rows

    def sizes(self, count: int, what: str) -> list[int]:
        sizes = _numbers(self.take(1, count, what)).tolist()
        if not all(size.denominator == 1 and 0 < size < 2**31 for size in sizes):
            raise ExactError(f"{self.place}: {what} must be whole numbers from 1 to 2^31; mend that line")
        return [int(size) for size in sizes]

    def end(self) -> None:
        if extra := next(self._rest, None):
            raise ExactError(
                f"{self.path}, line {extra[0]}: there is more after the last layer; check the header"
            )
        before, last = (self._lines[number - 1].rstrip() for number in self._taken[-2:])
        if not last.endswith(",") and (before.endswith(",") or self._taken[-1] == len(self._lines)):
            raise ExactError(
                f"{self.place}: no comma closes the last number, so the file may be cut short; "
                "fetch it again, or add the comma if the number is whole"
            )
