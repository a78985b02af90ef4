"""Reads an ONNX model. Every weight keeps its stored value, and external data comes from its folder only."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError, Message
from numpy.typing import NDArray
from onnx import AttributeProto, external_data_helper, helper, numpy_helper

from exact.errors import ExactError
from exact.files.drafts import Draft, Unsupported
from exact.files.onnx.classical import CLASSICAL
from exact.files.onnx.opsets import translate
from exact.files.tensors.arrays import damaged
from exact.nets.graph import Node, Shape
from exact.nets.net import Net
from exact.nets.operators.discrete import DISCRETE_TYPES, REAL_TYPES
from exact.nets.operators.operands import holdable

_FAULTS = (ValueError, TypeError, LookupError, OSError, RuntimeError, onnx.checker.ValidationError)


def read_onnx(content: bytes, folder: Path) -> Net:
    try:
        model = onnx.load_model_from_string(content)
    except DecodeError:
        raise ExactError("this is not an ONNX model, or it is cut short; export or copy it again") from None
    return from_proto(model, folder)


def external_files(path: Path) -> list[Path]:
    """The files in the model's folder that it names as holding its tensors."""
    with damaged(path, "ONNX"):
        found, pending = set(), [onnx.load_model_from_string(path.read_bytes())]
        for message in pending:
            if not isinstance(message, onnx.TensorProto):
                for field, value in message.ListFields():
                    if field.message_type:
                        pending += [value] if isinstance(value, Message) else value
            elif external_data_helper.uses_external_data(message):
                found |= {
                    path.parent / entry.value for entry in message.external_data if entry.key == "location"
                }
        return sorted(file for file in found if file.resolve().is_relative_to(path.parent.resolve()))


def from_proto(model: onnx.ModelProto, folder: Path | None = None) -> Net:
    """`folder` holds the model's external data, if it has any."""
    try:
        return _net(model, folder)
    except ExactError:
        raise
    except _FAULTS as error:
        raise ExactError(f"the model is malformed ({error}); export it again") from error


def _net(model: onnx.ModelProto, folder: Path | None) -> Net:
    if not model.graph.output or not model.opset_import:
        raise ExactError("this is not an ONNX model, or it is cut short; export or copy it again")
    if model.functions:
        from onnx import inliner

        model = inliner.inline_local_functions(model)
    graph = model.graph
    version = max(
        (opset.version for opset in model.opset_import if opset.domain in ("", "ai.onnx")), default=1
    )
    if version > onnx.defs.onnx_opset_version():
        raise ExactError(f"opset {version} is newer than the installed onnx knows; run `pip install -U onnx`")
    stored = {tensor.name: tensor for tensor in graph.initializer}
    sparse = {tensor.values.name: tensor for tensor in graph.sparse_initializer}
    given = [value for value in graph.input if value.name not in stored and value.name not in sparse]
    made = (name for node in graph.node for name in node.output)
    shapes, types = {v.name: _shape(v) for v in given}, {v.name: _dtype(v) for v in given}
    draft = Draft(shapes, types, [*stored, *sparse, *made])

    outputs = [value.name for value in graph.output]
    needed, nodes = set(outputs), []
    for node in reversed(graph.node):
        if not needed.isdisjoint(node.output):
            needed.update(name for name in node.input if name)
            nodes.append(node)
    for name in (name for name in (*stored, *sparse) if name in needed):
        draft.weights(name, _dense(stored[name], folder) if name in stored else _sparse(sparse[name], folder))
    for node in reversed(nodes):
        _add(draft, node, version, needed, folder)
    for name in outputs:
        if name in draft.constants:  # an output must be computed
            draft.constants[source := draft.name(f"{name}.value")] = draft.constants.pop(name)
            reading = (
                replace(n, inputs=tuple(source if v == name else v for v in n.inputs)) for n in draft.nodes
            )
            draft.nodes = [*reading, Node("Identity", (source,), (name,), name=name)]
    return draft.net(outputs)


def _add(draft: Draft, proto: onnx.NodeProto, version: int, needed: set[str], folder: Path | None) -> None:
    draft.place = proto.name or next(filter(None, proto.output))
    outputs = [name or draft.name(f"{draft.place}.unused") for name in proto.output]
    while outputs[-1] not in needed and proto.op_type != "Split":
        outputs.pop()
    attributes = {attribute.name: _attribute(attribute, folder) for attribute in proto.attribute}
    node = Node(proto.op_type, tuple(proto.input), tuple(outputs), attributes, draft.place)
    if node.op == "BatchNormalization" and version < 14 and sum(map(bool, proto.output)) > 1:
        attributes["is_test"] = 0  # these opsets signal training by naming the further outputs
    if node.op == "Cast" and attributes.get("to") in REAL_TYPES:
        draft.types[outputs[0]] = REAL_TYPES[attributes["to"]]
    try:
        if proto.domain in ("", "ai.onnx") and node.op != "Dense":
            translate(draft, node, version)
        elif proto.domain == "ai.onnx.ml" and node.op in CLASSICAL:
            CLASSICAL[node.op](draft, node)
        else:
            raise Unsupported(f"{proto.domain}.{node.op}".lstrip("."))
    except Unsupported as what:
        draft.unsupported.append((str(what), draft.place))


def _dtype(value: onnx.ValueInfoProto) -> str:
    if (dtype := {**REAL_TYPES, **DISCRETE_TYPES}.get(value.type.tensor_type.elem_type)) is None:
        raise ExactError(f"input {value.name} is not a tensor of floats or integers; export it as one")
    return dtype


def _shape(value: onnx.ValueInfoProto) -> Shape:
    if not (tensor := value.type.tensor_type).HasField("shape"):
        raise ExactError(f"input {value.name} is not a tensor with a shape; export the model with one")
    sizes = tensor.shape.dim
    shape = tuple(n.dim_value if n.HasField("dim_value") and n.dim_value >= 0 else None for n in sizes)
    holdable([size or 1 for size in shape])
    return shape


def _attribute(attribute: AttributeProto, folder: Path | None) -> Any:
    value = helper.get_attribute_value(attribute)
    if attribute.type == AttributeProto.TENSOR:
        return _dense(value, folder)
    if attribute.type == AttributeProto.SPARSE_TENSOR:
        return _sparse(value, folder)
    if attribute.type == AttributeProto.STRINGS:
        return tuple(item.decode() for item in value)
    return value.decode() if isinstance(value, bytes) else tuple(value) if isinstance(value, list) else value


def _dense(tensor: onnx.TensorProto, folder: Path | None) -> NDArray[Any]:
    external = external_data_helper.uses_external_data(tensor)
    if external and folder is None:
        raise ExactError(f"tensor {tensor.name} is in an external file; load the model by its path")
    try:
        # onnx refuses a link, a location outside the folder, and a span past the file's end
        values = numpy_helper.to_array(tensor, str(folder))
    except _FAULTS as error:
        remedy = (
            "keep its data file, whole and not as a link, in the model's folder"
            if external
            else "export the model again"
        )
        raise ExactError(f"tensor {tensor.name} cannot be read ({error}); {remedy}") from None
    if values.dtype.name in ("int2", "int4", "uint2", "uint4"):
        return values.astype(np.int8)
    return values.astype(str) if values.dtype == object else values


def _sparse(tensor: onnx.SparseTensorProto, folder: Path | None) -> NDArray[Any]:
    values, places = _dense(tensor.values, folder), _dense(tensor.indices, folder)
    full = np.zeros(holdable(tensor.dims), values.dtype)
    full[tuple(places.T) if places.ndim > 1 else np.unravel_index(places, full.shape)] = values
    return full
