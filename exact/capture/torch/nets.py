"""The Net of PyTorch code, which captures the code again for a call that its graph does not hold."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from exact.arithmetic import Arithmetic
from exact.capture.arguments import Arguments, declared, with_arrays
from exact.capture.torch import examples
from exact.capture.torch.graphs import first_that_runs, graph_of, on_vectors
from exact.capture.torch.runs import Code, copied
from exact.capture.trees import Path, is_array, leaves
from exact.errors import ExactError, GuardError, RunError, located
from exact.nets.graph import Graph, Shape
from exact.nets.net import Net, alone
from exact.rational import array

_CHANGED = "these arguments need another capture, but {} changed; load it again"


def from_example(function: Any, example: Any, batched: bool | None = None) -> "Captured":
    """`batched` takes the inputs' first axis for a batch, as is done for a module by default."""
    given = with_arrays(Arguments.of(function, example))
    return from_arguments(function, examples.in_own_dtype(function, given), batched)


def from_arguments(function: Any, given: Arguments, batched: bool | None = None) -> "Captured":
    module = isinstance(function, torch.nn.Module)
    given = copied(given)  # the user may go on to change them
    code = Code(function, given)
    with located(code.name):
        arguments, recording = first_that_runs(
            code.record, examples.as_tensors(given, examples.model_tensor(code.snapshot), module)
        )
        batched = module if batched is None else batched
        graph = graph_of(code, arguments, recording, _rows(arguments) if batched else None)
    return Captured(graph, code, arguments, recording.results, batched, literal=True)


def from_shapes(function: Any, input_shape: Any) -> "Captured":
    """Without `input_shape`, the shape is that which a module's first weights call for."""
    code = Code(function)
    candidates = examples.inferred(function) if input_shape is None else [declared(function, input_shape)]
    remedy = "pass example=, or input_shape= without the batch axis"
    with located(code.name):
        errors = []
        for shapes in candidates:
            try:
                arguments, recording = first_that_runs(code.record, examples.made_up(shapes, code.snapshot))
            except RunError as error:
                errors.append(f"{str(error).rpartition(';')[0]}; {remedy}")
                continue
            graph = graph_of(code, arguments, recording, shapes)
            graph = on_vectors(code, arguments, recording, graph) if input_shape is None else graph
            return Captured(graph, code, arguments, recording.results, True, literal=False)
        raise RunError(errors[0] if errors else f"nothing in it tells its input's shape; {remedy}")


def _rows(arguments: Arguments) -> dict[str, Shape] | None:
    """The shape of one row of each input, if they all have the same number."""
    shapes = {name: tuple(x.shape) for name, x in arguments.inputs.items()}
    counts = {shape[:1] for shape in shapes.values()}
    if len(counts) != 1 or any(len(shape) < 2 or 0 in shape for shape in shapes.values()):
        return None
    return {name: shape[1:] for name, shape in shapes.items()}


class Captured(Net):
    """`graph` is that of the example. Other shapes, plain values or paths get a graph of their own."""

    def __init__(
        self,
        graph: Graph,
        code: Code,
        arguments: Arguments,
        results: dict[Path, Any],
        batched: bool,
        literal: bool,
    ) -> None:
        super().__init__(graph)
        self._code, self._arguments, self._results, self._batched = code, arguments, results, batched
        self._literal = literal
        """Whether an input of another shape is passed to the code as it is, before it is read as a batch."""
        self._digest = code.snapshot.digest()
        self._latest: Captured | None = None

    def forward(self, x: object, arithmetic: Arithmetic | None = None) -> Any:
        return self._through(Net.forward, x, arithmetic)

    def trace(self, x: object, arithmetic: Arithmetic | None = None) -> dict[str, Any]:
        return dict(self._through(Net.trace, x, arithmetic))

    def batch(self, x: object) -> Any:
        return self._through(Net.batch, x)

    def chunks(self, x: object, rows: int | None = None) -> Iterator[Any]:
        chunks: Iterator[Any] = self._through(Net.chunks, x, rows)
        return chunks

    def separates(self, x: object) -> bool:
        return bool(self._through(Net.separates, x))

    def at(self, x: object) -> tuple[Net, Any]:
        """A plain Net whose graph holds for these arguments, and its inputs among them."""
        call = self._call(x)
        net, inputs = self._fitting(call)
        if net.graph.guarded:
            with suppress(RunError):
                net, inputs = self._along_its_path(call)
        return Net(net.graph), alone(inputs)

    def inputs_in(self, example: object) -> dict[str, Any]:
        """The graph's inputs among the arguments that it was captured at, as they were given."""
        return with_arrays(Arguments.of(self._code.function, example)).inputs

    def for_batches(self) -> Net:
        """For callers that pass batches of `input_shape`, and not the code's own arguments."""
        if not self._batched or self._batching.axis != "open":
            return Net(self.graph)
        net = Captured.__new__(Captured)
        vars(net).update(vars(self), _literal=False)
        return net

    def __reduce__(self) -> tuple[Any, ...]:
        return Net, (self.graph,)

    def _through(self, method: Callable[..., Any], x: object, *more: Any) -> Any:
        call = self._call(x)
        try:
            return method(*self._fitting(call), *more)
        except GuardError:
            return method(*self._along_its_path(call), *more)

    def _along_its_path(self, call: Arguments) -> tuple["Captured", dict[str, Any]]:
        inputs = self._arguments.inputs_in(call)
        if inputs is not None and self._batching.axis == "open" and not self._literal:
            with suppress(ExactError):  # the code takes a batch, which the inputs need not be as they stand
                call = self._arguments.with_inputs(self._batching.bind(inputs, array).values)
            return self._again(call)[0], inputs
        return self._again(call)

    def _call(self, x: Any) -> Arguments:
        """x is the code's arguments, or the graph's inputs: by name, in order, or the only one."""
        own, names = self._arguments, list(self.graph.inputs)
        if isinstance(x, Mapping) and set(x) == set(names):
            return own.with_inputs(x)
        nested = isinstance(x, Mapping) or (
            isinstance(x, tuple) and (len(own.tree) > 1 or any(map(is_array, x)))
        )
        if len(names) == 1 and not nested and not (isinstance(x, list) and len(own.paths[names[0]]) > 1):
            return own.with_inputs({names[0]: x})
        call = Arguments.of(self._code.function, x)
        in_order = isinstance(x, tuple | list) and len(x) == len(names) and all(map(is_array, x))
        if in_order and own.inputs_in(call) is None:
            return own.with_inputs(dict(zip(names, x, strict=True)))
        return call

    def _fitting(self, call: Arguments) -> tuple["Captured", dict[str, Any]]:
        for net in filter(None, (self, self._latest)):
            inputs = net._arguments.inputs_in(call)
            if inputs is not None and net._takes(inputs) and self._has_dtypes(net, inputs):
                return net, inputs
        inputs = self._arguments.inputs_in(call)
        if inputs and not self._literal and len(inputs) == 1 and self._has_dtypes(self, inputs):
            with suppress(ExactError):
                self._batching.bind(inputs, array)
                return self, inputs
        try:
            return self._again(call)
        except RunError:
            if inputs is None:
                raise
            return self, inputs  # one input or a batch of them, or else Batching says what is wrong

    def _has_dtypes(self, net: "Captured", inputs: Mapping[str, Any]) -> bool:
        """Whether that capture was made at the dtypes that these inputs call for."""
        ours, theirs = self._arguments.inputs, net._arguments.inputs
        return all(_dtype(x, ours.get(name)) in (None, theirs[name].dtype) for name, x in inputs.items())

    def _takes(self, inputs: Mapping[str, Any]) -> bool:
        """Whether the shapes are the graph's own, with the same batch size for all."""
        try:
            shapes = [tuple(getattr(x, "shape", None) or np.shape(x)) for x in inputs.values()]
        except ValueError:  # ragged rows, of which Batching will speak
            return True
        if not all(isinstance(size, int) for shape in shapes for size in shape):
            return True
        for shape, own in zip(shapes, self.graph.inputs.values(), strict=True):
            if len(shape) != len(own) or any(n not in (None, m) for n, m in zip(own, shape, strict=True)):
                return False
        return self._batching.axis != "open" or len({shape[0] for shape in shapes}) == 1

    def _again(self, call: Arguments) -> tuple["Captured", dict[str, Any]]:
        """Captures the code as it was when it was loaded, whatever has been assigned to it since."""
        code, own = self._code, self._arguments
        places = {path: name for name, path in own.paths.items()}
        given = dict(leaves(call.tree, places.__contains__))
        inputs = {name: given[path] for path, name in places.items() if given.get(path) is not None}
        inputs = {**{n: x for n, x in call.inputs.items() if call.paths[n] not in places}, **inputs}
        tensors = {
            own.paths.get(name) or call.paths[name]: _like(x, own.inputs.get(name))
            for name, x in inputs.items()
        }
        if not self._literal:  # one input stands for a batch of one
            ranks = {own.paths[name]: x.ndim for name, x in own.inputs.items()}
            tensors = {path: x[None] if x.ndim + 1 == ranks.get(path) else x for path, x in tensors.items()}
        arguments = copied(call.replacing(tensors))
        with code.snapshot.revisited(), code.modes.revisited(), located(code.name):
            if code.snapshot.digest() != self._digest:
                raise ExactError(_CHANGED.format("its weights have"))
            if not code.repeats(own, self._results):
                raise ExactError(_CHANGED.format("something that it reads has"))
            rows = _rows(arguments) if self._batched else None
            graph = graph_of(code, arguments, code.record(arguments), rows, attempt=not self.graph.guarded)
        shared = {
            name: v
            for name, v in self.graph.constants.items()
            if name in code.snapshot.tensors and name in graph.constants
        }
        net = Captured(
            replace(graph, constants={**graph.constants, **shared}), code, arguments, {}, False, True
        )
        self._latest = net
        return net, {name: inputs[name] for name in net.graph.inputs}


def _like(value: Any, example: Any) -> Any:
    return examples.tensor_of(value, _dtype(value, example), getattr(example, "device", None))


def _dtype(value: Any, example: Any) -> Any:
    """The example's, since an input is its numbers, whatever holds them.

    But truth values mask where numbers add or index, and integers wrap at their own width.
    """
    if isinstance(value, np.ndarray) and value.dtype == bool:
        return torch.bool
    own = value.dtype if isinstance(value, torch.Tensor) else None
    if example is None or own == torch.bool:
        return own
    return example.dtype if own is None or example.is_floating_point() else own
