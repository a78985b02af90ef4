"""Turns each node of an ONNX model's run into a network of its own, with what it received and returned."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from exact.capture import onnxruntime
from exact.capture.onnxruntime import Values
from exact.errors import ExactError
from exact.files.onnx.read import from_proto
from exact.nets.graph import fresh
from exact.nets.operators import OPERATORS
from exact.rational.reading import is_float
from exact.verify.check.arguments import inputs_of, only
from exact.verify.check.layerwise import Call, Skip


def calls(model: Any, x: object) -> Iterator[Call | Skip]:
    whole = onnxruntime.read(model)
    inputs = onnxruntime.input_names(whole)
    for values in onnxruntime.recordings(whole, inputs_of(x, len(inputs))):
        computed, names = set(inputs), set[str]()
        for node in whole.graph.node:
            names.add(name := fresh(node.name or node.output[0], names))
            # A subgraph reads values that are not among its node's inputs.
            if not computed.isdisjoint(node.input) or any(a.HasField("g") for a in node.attribute):
                computed.update(filter(None, node.output))
                yield from _calls(name, node, whole, values, computed)


def _calls(
    name: str, node: onnx.NodeProto, whole: onnx.ModelProto, values: Values, computed: set[str]
) -> Iterator[Call | Skip]:
    """A call for each of the node's results."""
    kind, operator = node.op_type, OPERATORS.get(node.op_type)
    inputs, outputs = ([name for name in dict.fromkeys(names) if name] for names in (node.input, node.output))
    if kind.startswith("Cast") or (operator and (operator.moves or operator.measures)):
        yield Skip(name, kind, "it only moves or converts values", computes=False)
        return
    if not all(isinstance(values.get(name), np.ndarray) for name in (*inputs, *outputs)):
        yield Skip(name, kind, "it takes or returns something other than plain tensors")
        return
    reals = [name for name in (*inputs, *outputs) if is_float(values[name].dtype)]
    if not any(values[name].size for name in outputs) or (operator and not reals and not operator.factors):
        yield Skip(name, kind, "it only works on sizes, indices or masks", computes=False)
        return
    # One input is fed, with any that hold infinities or NaNs. The others are constants.
    fed = sorted((name for name in inputs if name in computed), key=lambda name: name not in reals)[:1]
    fed += [name for name in inputs if name in reals and not np.isfinite(values[name]).all()]
    feed = {name: values[name] for name in fed}
    single = _alone(node, whole, feed, {name: values[name] for name in inputs if name not in feed})
    try:
        net = from_proto(single)
        # On a CPU, narrow nodes may hand float32 to each other behind the recorded values.
        narrow = any(values[name].itemsize < 4 for name in reals)
        results = onnxruntime.run(onnxruntime.session(single), feed) if narrow else values
    except ExactError as error:
        yield Skip(name, kind, str(error))
        return
    for output in outputs:
        yield Call(name, kind, only(net, output), feed, results[output])


def _alone(node: onnx.NodeProto, whole: onnx.ModelProto, feed: Values, constants: Values) -> onnx.ModelProto:
    inputs = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(value.dtype), value.shape)
        for name, value in feed.items()
    ]
    outputs = [onnx.ValueInfoProto(name=name) for name in node.output if name]
    stored = [numpy_helper.from_array(value, name) for name, value in constants.items()]
    return helper.make_model(
        helper.make_graph([node], "layer", inputs, outputs, stored),
        opset_imports=whole.opset_import,
        ir_version=max(whole.ir_version, 4),
        functions=whole.functions,
    )
