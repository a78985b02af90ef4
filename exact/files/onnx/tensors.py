"""Tensors and attributes as NumPy and Python values. External data comes from the model's folder only."""

import math
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import AttributeProto, TensorProto, external_data_helper, helper, numpy_helper

from exact.errors import ExactError
from exact.nets.operators.operands import holdable

FAULTS = (
    ValueError,
    TypeError,
    LookupError,
    OSError,
    RuntimeError,
    onnx.checker.ValidationError,
    onnx.shape_inference.InferenceError,
)
_PLAIN = {getattr(TensorProto, name) for name in ("FLOAT", "DOUBLE", "FLOAT16", "BFLOAT16", "INT8", "UINT8")}


def attribute_value(attribute: AttributeProto, home: Path | None) -> Any:
    value = helper.get_attribute_value(attribute)
    if attribute.type == AttributeProto.TENSOR:
        return dense(value, home)
    if attribute.type == AttributeProto.SPARSE_TENSOR:
        return sparse(value, home)
    if attribute.type == AttributeProto.STRINGS:
        return tuple(item.decode() for item in value)
    return value.decode() if isinstance(value, bytes) else tuple(value) if isinstance(value, list) else value


def plain_bytes(tensor: TensorProto) -> int:
    """The length of its data, if NumPy can read that as it lies; otherwise 0."""
    if tensor.data_type not in _PLAIN or min(tensor.dims, default=0) < 0 or tensor.HasField("segment"):
        return 0
    return math.prod(tensor.dims) * helper.tensor_dtype_to_np_dtype(tensor.data_type).itemsize


def point_to(tensor: TensorProto, location: str, span: range) -> None:
    tensor.data_location = TensorProto.EXTERNAL
    del tensor.external_data[:]
    for key, value in {"location": location, "offset": span.start, "length": len(span)}.items():
        tensor.external_data.add(key=key, value=str(value))


def _external(tensor: TensorProto, home: Path) -> NDArray[Any]:
    """onnx refuses a link, a location outside the folder, and a span past the file's end."""
    place = external_data_helper.ExternalDataInfo(tensor)
    if not place.length or place.length != plain_bytes(tensor):
        return numpy_helper.to_array(tensor, str(home.parent))
    start, dtype = place.offset or 0, helper.tensor_dtype_to_np_dtype(tensor.data_type)
    if place.location != home.name:  # for those checks, let it read the last byte
        last = TensorProto(name=tensor.name, data_type=TensorProto.UINT8)
        point_to(last, place.location, range(start, start + place.length)[-1:])
        numpy_helper.to_array(last, str(home.parent))
    data = np.fromfile(home.parent / place.location, np.uint8, place.length, offset=start)
    return data.view(dtype).reshape(tensor.dims)


def dense(tensor: TensorProto, home: Path | None) -> NDArray[Any]:
    """An array that nothing else holds. `home` is the model's file."""
    external = external_data_helper.uses_external_data(tensor)
    if external and home is None:
        raise ExactError(f"tensor {tensor.name} is in an external file; load the model by its path")
    try:
        values = _external(tensor, home) if external and home else numpy_helper.to_array(tensor)
    except FAULTS as error:
        keep = "keep its data file, whole and not as a link, in the model's folder"
        remedy = keep if external else "export the model again"
        raise ExactError(f"tensor {tensor.name} cannot be read ({error}); {remedy}") from None
    return values.astype(str) if values.dtype == object else values


def sparse(tensor: onnx.SparseTensorProto, home: Path | None) -> NDArray[Any]:
    values, places = dense(tensor.values, home), dense(tensor.indices, home)
    full = np.zeros(holdable(tensor.dims), values.dtype)
    full[tuple(places.T) if places.ndim > 1 else np.unravel_index(places, full.shape)] = values
    return full
