"""Files of one binary tensor. A declared shape is checked before any data is read."""

import math
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from exact.errors import ExactError, LimitError
from exact.files.paths import damaged
from exact.formats import Format

MOST_ELEMENTS = 2**33


def check_shape(place: object, shape: Sequence[int]) -> int:
    """The number of elements. An empty axis does not excuse the others, which later steps may allocate."""
    if any(size < 0 for size in shape):
        raise ExactError(f"{place}: the shape {tuple(shape)} has a negative size; save the file again")
    if math.prod(max(size, 1) for size in shape) > MOST_ELEMENTS:
        raise LimitError(
            f"{place}: the shape {tuple(shape)} is past the limit of {MOST_ELEMENTS:,} elements; split it"
        )
    return math.prod(shape)


def read_npy(path: Path, format: Format | None) -> NDArray[Any]:
    """Mapped, not read: a large batch costs memory only for the part in use."""
    with damaged(path, ".npy"), path.open("rb") as file:
        check_npy(path, file, path.stat().st_size)
        return numeric(path, np.asarray(npy.open_memmap(path, "r")), format)


def check_npy(place: object, file: IO[bytes], length: int) -> tuple[int, ...]:
    read_header = npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0
    shape, _, dtype = read_header(file)
    if dtype.hasobject:
        raise ExactError(f"{place}: it holds pickled objects, which are never loaded; save plain numbers")
    needed, present = check_shape(place, shape) * dtype.itemsize, length - file.tell()
    if present < needed:
        raise ExactError(
            f"{place}: it is cut short, with {present:,} of the {needed:,} bytes for its shape {shape}; "
            "save or fetch it again"
        )
    if present > needed:
        raise ExactError(f"{place}: {present - needed:,} bytes follow its array; save one array to a file")
    return shape


def read_pb(path: Path) -> NDArray[Any]:
    import onnx

    with damaged(path, "ONNX tensor"):
        tensor = onnx.TensorProto.FromString(path.read_bytes())
        if tensor.data_location == onnx.TensorProto.EXTERNAL:
            raise ExactError(f"{path}: its data lies in another file; save the tensor with its data inside")
        check_shape(path, tensor.dims)
        return numeric(path, onnx.numpy_helper.to_array(tensor), None)


def numeric(place: object, values: NDArray[Any], format: Format | None) -> NDArray[Any]:
    """Real numbers in this machine's byte order.

    `numpy.save` writes ml_dtypes' formats as bare bytes. Only bfloat16 has two, which is how JAX reads them.
    """
    dtype = values.dtype
    if dtype.type is np.void and dtype.names is None and dtype.itemsize <= 2:
        if dtype.itemsize == 2 and sys.byteorder == "little":
            return np.asarray(values.view(Format.of("bfloat16").dtype))
        if format is not None and np.dtype(format.dtype).itemsize == dtype.itemsize:
            return np.asarray(values.view(format.dtype))
        raise ExactError(
            f"{place}: NumPy did not save which 8-bit format this is; state it, or use safetensors"
        )
    if dtype.kind in "cOSUTMm" or dtype.type is np.void or "complex" in dtype.name:
        raise ExactError(f"{place}: it holds {dtype}, not real numbers; save an array of floats or integers")
    if not dtype.isnative:
        return np.asarray(values, dtype.newbyteorder("="))
    return np.require(values, requirements="A")
