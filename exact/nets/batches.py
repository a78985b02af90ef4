"""How the arrays that users give become a graph's samples, and how a large batch is cut into chunks."""

import math
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from exact.arithmetic import Value, arrange, reshape, squeezed
from exact.errors import ExactError
from exact.nets.graph import Graph, Shape
from exact.nets.operators.operands import broadcast, known
from exact.nets.rows import independent
from exact.nets.shapes import discrete_inputs, filled, probe, shapes_of
from exact.rational import array
from exact.threads import spans

CACHED, HELD, BLAS_ROWS = 2**17, 2**21, 512
"""A chunk's widest value has CACHED elements, or up to HELD if that brings it nearer to BLAS_ROWS rows."""


@dataclass(frozen=True)
class Batch:
    values: dict[str, Value]
    """Each input, with one leading axis over the rows."""
    lead: Shape
    """The axes that the user put before one input's shape: none for a single input."""
    raw: tuple[str, ...]
    """The inputs that the arithmetic has yet to lift, a chunk at a time."""

    def rows(self, span: slice | None) -> dict[str, Value]:
        return dict(self.values) if span is None else rows_of(self.values, span)


def as_vector(given: Any, wanted: Shape) -> Any:
    """SymPy writes a vector as a matrix of one column."""
    column = getattr(given, "is_Matrix", False) and len(wanted) == 1 and given.shape == (*wanted, 1)
    return list(given) if column else given


def rows_of(batch: Any, rows: slice | NDArray[np.intp]) -> Any:
    """Part of a batch: of one array, or of each in a dict."""
    if isinstance(batch, dict):
        return {name: arrange(value, lambda a: a[rows]) for name, value in batch.items()}
    return arrange(batch, lambda a: a[rows])


def batch_size(batch: Any) -> int:
    return len(next(iter(batch.values())) if isinstance(batch, dict) else batch)


class Batching:
    """What a graph's first axis means, and the chunk sizes worked out for it so far."""

    def __init__(self, graph: Graph) -> None:
        self.graph, self.discrete = graph, discrete_inputs(graph)
        self._rows: dict[Shape, int] = {}
        self._independent: dict[Shape, bool] = {}

    @cached_property
    def axis(self) -> Literal["open", "one", "none"]:
        """The model's own batch axis: of any size, of size 1, or absent."""
        firsts = {shape[0] if len(shape) > 1 else 0 for shape in self.graph.inputs.values()}
        if firsts == {None}:
            return "open"
        if firsts == {1}:
            shapes = shapes_of(self.graph, filled(self.graph, 32))
            return "one" if all(shapes.get(name, ())[:1] == (1,) for name in self.graph.outputs) else "none"
        return "none"

    @cached_property
    def shapes(self) -> dict[str, Shape]:
        """Each input's shape without the batch axis."""
        return {name: tuple(shape[self.axis != "none" :]) for name, shape in self.graph.inputs.items()}

    def bind(self, x: object, lift: Callable[[object], Value]) -> Batch:
        values, leads, raw = {}, [], []
        for name, given in self._named(x).items():
            if name in self.discrete:
                value = _whole(given, name, self.discrete[name])
            elif isinstance(given, np.ndarray) or hasattr(given, "arrange"):
                value = given
                raw.append(name)
            else:
                value = lift(as_vector(given, self.shapes[name]))
            lead, sample = self._split(name, tuple(value.shape))
            values[name] = reshape(value, (lead[0] if len(lead) == 1 else math.prod(lead), *sample))
            leads.append(lead)
        if any(len(lead) != len(leads[0]) if self.axis == "open" else lead != leads[0] for lead in leads[1:]):
            raise ExactError(f"the inputs come in batches of shapes {leads}; give the same number of each")
        return Batch(values, leads[0], tuple(raw))

    def _named(self, x: object) -> Mapping[str, object]:
        names = list(self.graph.inputs)
        if isinstance(x, Mapping) and set(x) == set(names):
            return {name: x[name] for name in names}
        if len(names) == 1 and not isinstance(x, Mapping):
            return {names[0]: x}
        if isinstance(x, tuple | list) and len(x) == len(names):
            return dict(zip(names, x, strict=True))
        raise ExactError(f"the model's inputs are {', '.join(names)}; give a dict with an array for each")

    def _split(self, name: str, shape: Shape) -> tuple[Shape, Shape]:
        """The batch's axes and one input's."""
        wanted = self.shapes[name]
        cut = len(shape) - len(wanted)
        fits = cut >= 0 and all(w is None or w == n for w, n in zip(wanted, shape[cut:], strict=True))
        if fits and (cut < 2 or self.axis != "open"):
            return shape[:cut], shape[cut:]
        if len(shape) > 1 and _same_elements(shape[1:], wanted):
            return shape[:1], wanted
        if (len(shape) < 2 or sum(n != 1 for n in wanted) > 1) and _same_elements(shape, wanted):
            return (), wanted
        place = "the input" if len(self.shapes) == 1 else f"input {name}"
        text = str(wanted).replace("None", "any")
        raise ExactError(f"{place} has shape {shape}; give {text}, or a batch of that shape")

    def feed(self, value: Value) -> Value:
        """Rows as the graph's samples. An open batch is one sample, so the model sees all its rows."""
        if self.axis == "none":
            return value
        count, *sample = value.shape
        return reshape(value, (1, count, *sample) if self.axis == "open" else (count, 1, *sample))

    def collect(self, value: Value, count: int) -> Value:
        """Undoes `feed`, for a value computed from this many rows."""
        if self.axis == "open":
            return reshape(value, value.shape[1:])
        value = broadcast(value, (count, *value.shape[1:]))
        return (
            reshape(value, (count, *value.shape[2:]))
            if self.axis == "one" and value.shape[1:2] == (1,)
            else value
        )

    def restore(self, value: Value, lead: Shape) -> Value:
        """With the leading axes that the user gave."""
        if len(lead) == 1 or (self.axis == "open" and value.shape[:1] != (1,)):
            return value
        return reshape(value, (*lead, *value.shape[1:]))

    def independent(self, batch: Batch) -> bool:
        if self.axis != "open":
            return True
        samples = {name: tuple(value.shape[1:]) for name, value in batch.values.items()}
        if (key := tuple(samples.values())) not in self._independent:
            self._independent[key] = independent(self.graph, samples)
        return self._independent[key] and len({value.shape[0] for value in batch.values.values()}) == 1

    def spans(self, batch: Batch, most: int | None = None) -> Sequence[slice | None]:
        """The chunks of a batch. None stands for all of it."""
        shapes = [value.shape for value in batch.values.values()]
        if not all(isinstance(size, int) for shape in shapes for size in shape):
            return [None]
        if shapes[0][0] <= (most := most or self._chunk_rows(batch)):
            return [None]
        if self.independent(batch):
            return spans(shapes[0][0], most)
        probe(self.graph, dict(zip(batch.values, shapes, strict=True)))  # refuses what is too large to hold
        return [None]

    def _chunk_rows(self, batch: Batch) -> int:
        if (key := tuple(tuple(value.shape[1:]) for value in batch.values.values())) not in self._rows:
            if not all(isinstance(n, int) for value in self.graph.constants.values() for n in value.shape):
                return sys.maxsize
            own = (1,) * (self.axis != "none")
            values = probe(
                self.graph, {name: own + shape for name, shape in zip(batch.values, key, strict=True)}
            )
            shared = self.graph.constants
            widest = max(1, *(math.prod(value.shape) for name, value in values.items() if name not in shared))
            self._rows[key] = max(CACHED // widest, min(BLAS_ROWS, HELD // widest), 1)
        return self._rows[key]


def _same_elements(shape: Shape, wanted: Shape) -> bool:
    """Whether the shapes differ only by axes of size 1, or because one of them is the other laid flat."""
    if not all(isinstance(size, int) for size in (*shape, *wanted)) or math.prod(shape) != math.prod(wanted):
        return False
    ours, theirs = map(squeezed, (shape, wanted))
    return ours == theirs or len(shape) == 1 or len(wanted) == 1


def _whole(given: object, name: str, dtype: str) -> Value:
    numbers = given if isinstance(given, np.ndarray) and given.dtype.kind in "biu" else known(array(given))
    try:
        if ((converted := numbers.astype(dtype)) == numbers).all():
            return converted
    except OverflowError:
        pass
    raise ExactError(f"input {name} has values that are not {dtype}; give whole numbers in its range")


def with_progress(chunks: Sequence[slice | None]) -> Iterator[slice | None]:
    """The chunks, with a bar on a terminal once the work has taken a second."""
    start = time.monotonic()
    for done, chunk in enumerate(chunks):
        if time.monotonic() - start > 1 and sys.stderr is not None and sys.stderr.isatty():
            from tqdm import tqdm

            yield from tqdm(chunks[done:], total=len(chunks), initial=done, unit="chunk", leave=False)
            return
        yield chunk
