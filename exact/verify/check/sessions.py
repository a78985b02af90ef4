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
from exact.verify.check.arguments import inputs_of
from exact.verify.check.layerwise import Call, Skip


def calls(model: Any, x: object) -> Iterator[Call | Skip]:
    whole = onnxruntime.read(model)
    inputs = onnxruntime.input_names(whole)
    for values in onnxruntime.recordings(whole, inputs_of(x, len(inputs))):
        computed, names = set(inputs), set[str]()
        for node in whole.graph.node:
            names.add(name := fresh(node.name or node.output[0], names))
            if not computed.isdisjoint(node.input):
                computed.update(node.output)
                yield _call(name, node, whole, values, computed)


def _call(
    name: str, node: onnx.NodeProto, whole: onnx.ModelProto, values: Values, computed: set[str]
) -> Call | Skip:
    result, names = values.get(node.output[0]), [name for name in dict.fromkeys(node.input) if name]
    if not all(isinstance(v, np.ndarray) for v in (result, *map(values.get, names))) or result is None:
        return Skip(name, node.op_type, "it takes or returns something other than plain tensors")
    real = [name for name in names if name in computed and is_float(values[name].dtype)]
    moves = node.op_type.startswith("Cast") or (node.op_type in OPERATORS and OPERATORS[node.op_type].moves)
    if moves or not real or not is_float(result.dtype) or not result.size:
        return Skip(
            name,
            node.op_type,
            "it only moves or converts values, or works on integers",
            computes=not moves and bool(real) and node.op_type not in ("Shape", "Size"),
        )
    # Only inputs may hold infinities, as an attention mask does.
    feed = {name: values[name] for name in names if name == real[0] or not np.isfinite(values[name]).all()}
    graph = helper.make_graph(
        [node],
        "layer",
        [
            helper.make_tensor_value_info(k, helper.np_dtype_to_tensor_dtype(v.dtype), v.shape)
            for k, v in feed.items()
        ],
        [onnx.ValueInfoProto(name=node.output[0])],
        [numpy_helper.from_array(values[name], name) for name in names if name not in feed],
    )
    single = helper.make_model(
        graph,
        opset_imports=whole.opset_import,
        ir_version=max(whole.ir_version, 4),
        functions=whole.functions,
    )
    try:
        net = from_proto(single)
        if (
            result.itemsize < 4
        ):  # on a CPU, such nodes may hand float32 to each other behind the recorded values
            result = onnxruntime.run(onnxruntime.session(single), feed)[node.output[0]]
    except ExactError as error:
        return Skip(name, node.op_type, str(error))
    return Call(name, node.op_type, net, feed, result)
