"""Parses a model's file, but leaves its large weights there: protobuf would hold two more copies of them."""

from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

import onnx
from google.protobuf.message import Message

from exact.files.onnx.tensors import plain_bytes, point_to

LARGE = 2**16
_LENGTH_DELIMITED = 2


def parsed(path: Path) -> onnx.ModelProto:
    """Each large initializer becomes external data, at its own place in the model's file."""
    if (size := path.stat().st_size) <= LARGE:
        return onnx.load_model_from_string(path.read_bytes())
    model = onnx.ModelProto()
    with path.open("rb") as file:
        for graph in _merge_except(model, "graph", file, range(size)):
            for initializer in _merge_except(model.graph, "initializer", file, graph):
                tensor = model.graph.initializer.add()
                for data in list(_merge_except(tensor, "raw_data", file, initializer)):
                    if len(data) == plain_bytes(tensor) and not (tensor.data_location or tensor.raw_data):
                        point_to(tensor, path.name, data)
                    else:
                        file.seek(data.start)
                        tensor.raw_data = file.read(len(data))
    return model


def _merge_except(message: Message, name: str, file: BinaryIO, span: range) -> Iterator[range]:
    """Merges these bytes into the message a field at a time, but yields the large values of this field."""
    wanted, start = message.DESCRIPTOR.fields_by_name[name].number, span.start
    while start < span.stop:
        file.seek(start)
        (number, kind), first = divmod(_varint(file), 8), _varint(file)
        value = range(file.tell(), file.tell() + first * (kind == _LENGTH_DELIMITED))
        if kind not in (0, _LENGTH_DELIMITED) or value.stop > span.stop:  # the rest is for protobuf to judge
            number, value = 0, span
        if number == wanted and len(value) > LARGE:
            yield value
        else:
            file.seek(start)
            message.MergeFromString(file.read(value.stop - start))
        start = value.stop


def _varint(file: BinaryIO) -> int:
    """Seven bits to a byte, the lowest first. The top bit says that another follows."""
    number = 0
    for shift in range(0, 70, 7):
        byte = int.from_bytes(file.read(1))
        number |= (byte & 127) << shift
        if byte < 128:
            break
    return number
