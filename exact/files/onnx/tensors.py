"""Tensors and attributes as NumPy and Python values. External data comes from the model's folder only."""

from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import AttributeProto, external_data_helper, helper, numpy_helper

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


def attribute_value(attribute: AttributeProto, folder: Path | None) -> Any:
    value = helper.get_attribute_value(attribute)
    if attribute.type == AttributeProto.TENSOR:
        return dense(value, folder)
    if attribute.type == AttributeProto.SPARSE_TENSOR:
        return sparse(value, folder)
    if attribute.type == AttributeProto.STRINGS:
        return tuple(item.decode() for item in value)
    return value.decode() if isinstance(value, bytes) else tuple(value) if isinstance(value, list) else value


def dense(tensor: onnx.TensorProto, folder: Path | None) -> NDArray[Any]:
    external = external_data_helper.uses_external_data(tensor)
    if external and folder is None:
        raise ExactError(f"tensor {tensor.name} is in an external file; load the model by its path")
    try:
        # onnx refuses a link, a location outside the folder, and a span past the file's end
        values = numpy_helper.to_array(tensor, str(folder))
    except FAULTS as error:
        remedy = (
            "keep its data file, whole and not as a link, in the model's folder"
            if external
            else "export the model again"
        )
        raise ExactError(f"tensor {tensor.name} cannot be read ({error}); {remedy}") from None
    return values.astype(str) if values.dtype == object else values


def sparse(tensor: onnx.SparseTensorProto, folder: Path | None) -> NDArray[Any]:
    values, places = dense(tensor.values, folder), dense(tensor.indices, folder)
    full = np.zeros(holdable(tensor.dims), values.dtype)
    full[tuple(places.T) if places.ndim > 1 else np.unravel_index(places, full.shape)] = values
    return full
