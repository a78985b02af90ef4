"""Writes a graph as ONNX. Its constants must be values of the format already, so nothing is rounded here."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from exact import __version__
from exact.errors import ExactError, LimitError
from exact.formats import Format, round_floats
from exact.nets.checks import refuse
from exact.nets.graph import Graph, Node, fresh
from exact.nets.infinities import Extended
from exact.nets.operators.discrete import REAL_TYPES, TYPE_NUMBERS, WORKING_TYPES
from exact.nets.operators.operands import is_discrete
from exact.nets.rounded import resize_scales
from exact.nets.rows import along_last_axis
from exact.nets.shapes import discrete_inputs, outlines

_OPSET = 21
FLOAT32 = Format.of("float32")


def onnx_bytes(graph: Graph, format: Format) -> bytes:
    if format.name not in WORKING_TYPES.values():
        raise ExactError(
            f"ONNX does not compute in {format}; choose one of {', '.join(WORKING_TYPES.values())}"
        )
    if not graph.types and along_last_axis(graph):  # a list of layers, which takes a batch as it is
        graph = replace(graph, inputs={name: (None, *shape) for name, shape in graph.inputs.items()})
    scales = resize_scales(graph)
    arrays = {
        name: _elements(v, FLOAT32 if name in scales else format) for name, v in graph.constants.items()
    }
    if sum(values.nbytes for values in arrays.values()) > 2**31 - 2**24:
        raise LimitError("an ONNX file holds under 2 GiB of weights; save as .safetensors")
    shapes, taken = outlines(graph), graph.names
    nodes = [part for node in graph.nodes for part in _standard(node, shapes, arrays, taken, format)]
    lacking = ((node.op, node.name) for node in nodes if not _opset(node))
    refuse(lacking, "ONNX lacks these, so save it as .json")
    read = {name for node in nodes for name in node.inputs}
    discrete = discrete_inputs(graph)
    inputs = [
        helper.make_tensor_value_info(
            name,
            TYPE_NUMBERS[discrete.get(name, format.name)],
            ["batch" if i == 0 and size is None else size for i, size in enumerate(shape)],
        )
        for name, shape in graph.inputs.items()
    ]
    names: set[str] = set()
    protos = []
    for node in nodes:
        names.add(name := fresh(node.name or node.outputs[0], names))
        attributes = {key: value for key, value in node.attributes.items() if value != ()}
        protos.append(helper.make_node(node.op, node.inputs, node.outputs, name, **attributes))
    tensors = [
        numpy_helper.from_array(values.astype(object) if values.dtype.kind == "U" else values, name)
        for name, values in arrays.items()
        if name in read
    ]
    outputs = [onnx.ValueInfoProto(name=name) for name in graph.outputs]
    whole = helper.make_graph(protos, "exact", inputs, outputs, tensors)
    for version in range(max(map(_opset, nodes), default=_OPSET), onnx.defs.onnx_opset_version() + 1):
        try:  # a later opset may take more types
            return bytes(_typed_model(whole, version).SerializeToString())
        except onnx.shape_inference.InferenceError as error:
            cause = error
    raise ExactError(f"ONNX cannot express this network ({cause}); save it as .json")


def _opset(node: Node) -> int:
    """The first opset from ours on that has all that the node uses, or 0."""
    first = 29 if node.op.startswith("Scatter") and node.attributes.get("reduction") == "mean" else _OPSET
    if node.op == "Resize" and len(node.inputs) == 4 and node.inputs[2]:  # scales beside sizes
        return 0
    for version in range(first, onnx.defs.onnx_opset_version() + 1):
        if onnx.defs.has(node.op, version):
            schema = onnx.defs.get_schema(node.op, version)
            if len(node.inputs) <= schema.max_input and set(node.attributes) <= set(schema.attributes):
                return version
    return 0


def _typed_model(graph: onnx.GraphProto, version: int) -> onnx.ModelProto:
    opsets = [helper.make_opsetid("", version)]
    model = helper.make_model(
        graph,
        opset_imports=opsets,
        ir_version=helper.find_min_ir_version_for(opsets),
        producer_name="exact-nn",
        producer_version=__version__,
    )
    return onnx.shape_inference.infer_shapes(model, check_type=True, strict_mode=True)


def _elements(constant: Any, format: Format) -> Any:
    if isinstance(constant, Extended):
        return round_floats(np.asarray(constant.floats), format)
    return constant if is_discrete(constant) else constant.round(format)


def _standard(
    node: Node, shapes: dict[str, Any], arrays: dict[str, Any], taken: set[str], format: Format
) -> Iterator[Node]:
    """ONNX's own nodes for one of ours. The constants that they need are added to `arrays`."""
    if node.op == "Dense" and len(shapes.get(node.inputs[0], ())) == 2:
        yield replace(node, op="Gemm", attributes={"transB": 1})
    elif node.op == "Dense":
        x, w, *bias = node.inputs
        turned, product = fresh(f"{w}.T", taken), fresh(f"{node.outputs[0]}.product", taken)
        taken.update((turned, product))
        arrays[turned] = np.ascontiguousarray(arrays[w].T)
        yield Node("MatMul", (x, turned), (product,) if bias else node.outputs, name=node.name)
        if bias:
            yield Node("Add", (product, *bias), node.outputs, name=f"{node.name}.bias")
    elif node.op == "Cast" and node.attributes["to"] in REAL_TYPES:
        yield replace(node, attributes={"to": TYPE_NUMBERS[format.name]})
    elif node.op == "AveragePool":
        yield replace(node, attributes={k: v for k, v in node.attributes.items() if k != "reading"})
    elif node.op == "TopK" and len(node.outputs) == 1:
        taken.add(indices := fresh(f"{node.outputs[0]}.indices", taken))
        yield replace(node, outputs=(*node.outputs, indices))
    elif node.op == "Split" and len(node.inputs) == 1:
        yield replace(node, attributes={**node.attributes, "num_outputs": len(node.outputs)})
    else:
        yield node
