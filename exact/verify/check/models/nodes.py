"""The front end for ONNX models: each node, or each stretch between a port's values, as a network."""

from dataclasses import replace
from functools import partial
from typing import Any, cast

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper

from exact.capture import onnxruntime
from exact.capture.onnxruntime import NodeRun, Values
from exact.errors import ExactError
from exact.files.onnx.known import NARROW_INTEGERS
from exact.files.onnx.read import from_proto
from exact.floats import Floats
from exact.nets.graph import fresh
from exact.nets.net import Layer, Net
from exact.quantization import Quantized, Scheme
from exact.rational.reading import is_float
from exact.verify.check.arguments import inputs_of, only
from exact.verify.check.models import parts
from exact.verify.check.models.parts import Port, has_nan
from exact.verify.check.models.tally import Piece, Tally


def examine(model: Any, x: object, tally: Tally) -> None:
    whole = onnxruntime.read(model)
    names, outputs = _names(whole), {output.name for output in whole.graph.output}
    for feed in _feeds(whole, x):
        first_nan: tuple[str, str] | None = None
        for name, run in zip(names, onnxruntime.node_runs(whole, feed), strict=True):
            _examine_node(name, run, whole, tally)
            spoiled = [
                output for output, y in run.results.items() if isinstance(y, np.ndarray) and has_nan(y)
            ]
            first_nan = first_nan or ((name, run.node.op_type) if spoiled else None)
            if spoiled and any(isinstance(v, np.ndarray) and has_nan(v) for v in run.fixed.values()):
                tally.miss(name, run.node.op_type, "a weight holds NaN, so there is no exact result")
            if first_nan and not outputs.isdisjoint(spoiled):
                tally.miss(*first_nan, "the NaN that the model returns is first seen here")


def _examine_node(name: str, run: NodeRun, whole: onnx.ModelProto, tally: Tally) -> None:
    kind, given = run.node.op_type, run.computed | run.fixed
    if kind == "Constant":
        return
    if not all(isinstance(value, np.ndarray) for value in (*given.values(), *run.results.values())):
        tally.miss(name, kind, "it takes or returns something other than plain tensors")
        return
    if not any(value.size for value in run.results.values()):
        tally.skip(name, kind, "its result is empty")
        return
    if kind == "DynamicQuantizeLinear" and len(run.results) == 3:
        # The codes are held to the scale and the zero point that it returned, which may lie near a tie.
        (codes, y), *others = run.results.items()
        node = helper.make_node("QuantizeLinear", [*run.node.input, *dict(others)], [codes])
        last = NodeRun(node, run.computed, run.fixed | dict(others), {codes: y})
        _examine_results(name, kind, last, whole, tally)
        run = replace(run, results=dict(others))
    _examine_results(name, kind, run, whole, tally)


def _examine_results(name: str, kind: str, run: NodeRun, whole: onnx.ModelProto, tally: Tally) -> None:
    given = run.computed | run.fixed
    # Sizes and axes must be constants, and a network needs an input.
    feed = {key: value for key, value in run.computed.items() if is_float(value.dtype) and value.size}
    first = run.node.input[:1] if kind != "Gather" else run.node.input[1:]  # a table is better left stored
    feed = feed or {key: given[key] for key in first if key}
    constants = {key: value for key, value in given.items() if key not in feed}
    try:
        net = from_proto(onnxruntime.excerpt(whole, [run.node], feed, constants, list(run.results)))
    except ExactError as error:
        tally.miss(name, kind, str(error))
        return
    for output, value in run.results.items():
        thorough = partial(_as_quantized, run) if kind in ("MatMulInteger", "MatMulNBits") else None
        x = {key: _held(each) for key, each in feed.items()}
        tally.examine(Piece(name, kind, only(net, output), x, _held(value), thorough=thorough))


def _held(values: NDArray[Any]) -> NDArray[Any]:
    return values.astype(np.int8) if values.dtype.name in NARROW_INTEGERS.values() else values


def _as_quantized(run: NodeRun, piece: Piece) -> Piece:
    """An integer product as a layer, which names causes; and a MatMulNBits with the int8 that it permits."""
    given, attributes = run.computed | run.fixed, {each.name: each.i for each in run.node.attribute}
    if piece.kind == "MatMulNBits" and attributes.get("accuracy_level") == 4:
        scheme = Scheme("int8", block=attributes["block_size"])
        note = "Its accuracy_level=4 allows int8 inputs."
        return replace(piece, format=Floats(piece.observed.dtype, "float32", inputs=scheme), note=note)
    a, b, a_zero, b_zero = (given.get(name, np.zeros((), int)) for name in (*run.node.input, "", "", "")[:4])
    if piece.kind != "MatMulInteger" or b.ndim != 2 or a_zero.size > 1 or b_zero.ndim > 1:
        return piece
    layer = Layer(Quantized(b.T, 1.0, b_zero, "row"))
    return replace(piece, net=Net([layer]), x={"input": cast(Any, Quantized(a, 1.0, a_zero))})


def names_in(model: Any) -> set[str]:
    return {output for node in onnxruntime.read(model).graph.node for output in node.output}


def is_quantized(model: Any) -> bool:
    marks = "Quantize", "QLinear", "Integer", "NBits"
    return any(mark in node.op_type for node in onnxruntime.read(model).graph.node for mark in marks)


def names_a_part(model: Any, x: object, keys: set[str]) -> bool:
    graph = onnxruntime.read(model).graph
    inner = {name for node in graph.node for name in (node.name, *node.output)}
    return not inner.isdisjoint(keys - {output.name for output in graph.output})


def values_of(model: Any, x: object, names: set[str]) -> Port:
    whole = onnxruntime.read(model)
    outputs = [output.name for output in whole.graph.output]
    runs: dict[str, list[Any]] = {}
    for feed in _feeds(whole, x):
        for run in onnxruntime.node_runs(whole, feed):
            for name, value in run.results.items():
                if isinstance(value, np.ndarray) and (name in outputs or (name in names and run.computed)):
                    runs.setdefault(name, []).append(value)
    values = {name: own[0] if len(own) == 1 else np.stack(own) for name, own in runs.items()}
    return Port({name: values[name] for name in outputs if name in values}, values)


def compare(reference: Any, x: object, port: Port, tally: Tally) -> None:
    whole = onnxruntime.read(reference)
    graph, feeds = whole.graph, _feeds(whole, x)
    outputs = [output.name for output in graph.output]
    first_results = {node.name: node.output[0] for node in graph.node if node.name}
    made = {output: output for node in graph.node for output in node.output}
    by_name = first_results | made
    parts.refuse_unknown(port.dumped.keys() - by_name.keys(), by_name, "node or value named")
    theirs = {by_name[key]: parts.array_of(value, key) for key, value in port.dumped.items()}
    theirs |= {name: value for name, value in port.inner.items() if name in made} | port.paired(outputs)
    port.note_left_out(outputs, tally)
    for i, feed in enumerate(feeds):
        own = {
            name: np.array_split(value.ravel(), len(feeds))[i] if len(feeds) > 1 else value
            for name, value in theirs.items()
        }
        _compare_run(whole, feed, own, port, tally)


def _compare_run(whole: onnx.ModelProto, feed: Values, theirs: Values, port: Port, tally: Tally) -> None:
    """The reference is run too, for the shapes and dtypes of its values."""
    outputs = {output.name for output in whole.graph.output}
    cuts, likes = dict(feed), dict(feed)
    for name, run in zip(_names(whole), onnxruntime.node_runs(whole, feed), strict=True):
        kind, found = run.node.op_type, {}
        for output in run.results.keys() & theirs.keys():
            like, value = np.asarray(run.results[output]), theirs[output]
            fitted = (
                parts.shaped(value, like.shape) if is_float(value.dtype) == is_float(like.dtype) else None
            )
            if fitted is not None:
                found[output], likes[output] = fitted, np.broadcast_to(np.zeros((), like.dtype), like.shape)
                continue
            why = f"{output} is {parts.described(value)}, and the reference has {parts.described(like)}"
            if port.dumped:
                raise ExactError(f"{why}; match them")
            (tally.miss if output in outputs else tally.skip)(name, kind, why)
        for output in sorted(found):
            nodes, read = onnxruntime.leading_to(whole, output, cuts)
            read = read or list(feed)[:1]
            try:
                net = from_proto(onnxruntime.excerpt(whole, nodes, {n: likes[n] for n in read}, {}, [output]))
            except ExactError as error:
                tally.miss(name, kind, str(error))
                continue
            given = {n: cuts[n] for n in net.graph.inputs}
            note = f"This is {output}, judged from {', '.join(read)}."
            parts.examine_part(parts.part(name, kind, net, given, found[output], note, port), tally)
        cuts |= found


def _feeds(model: onnx.ModelProto, x: object) -> list[Values]:
    return list(onnxruntime.feeds(model, inputs_of(x, len(onnxruntime.input_names(model)))))


def _names(model: onnx.ModelProto) -> list[str]:
    """One for each node."""
    names: dict[str, None] = {}
    for node in model.graph.node:
        names[fresh(node.name or node.output[0], names)] = None
    return list(names)
