"""Reads an ONNX model. Every weight keeps its stored value, and external data comes from its folder only."""

from dataclasses import replace
from pathlib import Path

import onnx
from google.protobuf.message import DecodeError, Message
from onnx import external_data_helper

from exact.errors import ExactError, located
from exact.files.drafts import Draft
from exact.files.onnx.known import NARROW_INTEGERS, TYPES
from exact.files.onnx.scopes import Reader, Scope, versions_of
from exact.files.onnx.tensors import FAULTS
from exact.files.onnx.wire import parsed
from exact.files.paths import damaged, reading
from exact.files.weights import uncopied
from exact.nets.graph import Node, Shape
from exact.nets.net import Net
from exact.nets.operators.operands import holdable

_NOT_ONNX = "this is not an ONNX model, or it is cut short; export or copy it again"


def read_onnx(path: Path) -> Net:
    with reading(path):
        try:
            model = parsed(path)
        except DecodeError:
            raise ExactError(f"{path}: {_NOT_ONNX}") from None
    with located(path):
        return from_proto(model, path)


def external_files(path: Path) -> list[Path]:
    """The files in the model's folder that it names as holding its tensors."""
    with damaged(path, "ONNX"):
        found, pending = set(), [parsed(path)]
        for message in pending:
            if not isinstance(message, onnx.TensorProto):
                for field, value in message.ListFields():
                    if field.message_type:
                        pending += [value] if isinstance(value, Message) else value
            elif external_data_helper.uses_external_data(message):
                found.add(path.parent / external_data_helper.ExternalDataInfo(message).location)
        return sorted(file for file in found - {path} if file.resolve().is_relative_to(path.parent.resolve()))


def from_proto(model: onnx.ModelProto, home: Path | None = None) -> Net:
    """`home` is the model's file, beside which any external data lies."""
    try:
        return _translated(model, home)
    except ExactError:
        raise
    except FAULTS as error:
        raise ExactError(f"the model is malformed ({error}); export it again") from error


def _translated(model: onnx.ModelProto, home: Path | None) -> Net:
    if not model.graph.output or not model.opset_import:
        raise ExactError(_NOT_ONNX)
    graph = model.graph
    stored = {*(t.name for t in graph.initializer), *(t.values.name for t in graph.sparse_initializer)}
    given = [value for value in graph.input if value.name not in stored]
    own = [*stored, *(name for node in graph.node for name in node.output)]
    shapes, types = {v.name: _shape(v) for v in given}, {v.name: _dtype(v) for v in given}
    draft, outputs = Draft(shapes, types, own, uncopied), [value.name for value in graph.output]
    scope = Scope(versions_of(model.opset_import), wanted={name: name for name in own})
    reader = Reader(draft, model.functions, home)
    reader.graph(graph, scope)
    draft.unsupported += [("a sequence as an output", name) for name in outputs if name in reader.sequences]
    for name in outputs:
        if name in draft.constants:  # an output must be computed
            draft.constants[source := draft.name(f"{name}.value")] = draft.constants.pop(name)
            renamed = (
                replace(n, inputs=tuple(source if v == name else v for v in n.inputs)) for n in draft.nodes
            )
            draft.nodes = [*renamed, Node("Identity", (source,), (name,), name=name)]
    draft.types |= {name: "int8" for name, dtype in draft.types.items() if dtype in NARROW_INTEGERS.values()}
    return draft.net(outputs)


def _dtype(value: onnx.ValueInfoProto) -> str:
    if (dtype := TYPES.get(value.type.tensor_type.elem_type)) is None:
        raise ExactError(f"input {value.name} is not a tensor of floats or integers; export it as one")
    return dtype


def _shape(value: onnx.ValueInfoProto) -> Shape:
    if not (tensor := value.type.tensor_type).HasField("shape"):
        raise ExactError(f"input {value.name} is not a tensor with a shape; export the model with one")
    sizes = tensor.shape.dim
    shape = tuple(n.dim_value if n.HasField("dim_value") and n.dim_value >= 0 else None for n in sizes)
    holdable([size or 1 for size in shape])
    return shape
