"""Takes users' numbers without loss: floats stay floats, and everything else becomes cells."""

import mmap
import numbers
import sys
from collections.abc import Mapping
from decimal import Decimal
from typing import Any

import numpy as np
from flint import fmpq, fmpz
from numpy.typing import NDArray

from exact.errors import ExactError
from exact.rational import cells
from exact.rational.text import parse_cell
from exact.threads import tiles


def as_numpy(values: object) -> Any:
    """A PyTorch tensor as a NumPy array of the same format, bfloat16 and fp8 too. Anything else as it is."""
    torch = sys.modules.get("torch")
    if torch is None or not isinstance(values, torch.Tensor):
        return values
    tensor, name = values.detach().cpu(), str(values.dtype).removeprefix("torch.")
    if tensor.is_quantized or tensor.layout != torch.strided:
        raise ExactError("this tensor is quantised or sparse; pass its dequantize() or to_dense()")
    if (tensor.is_floating_point() or tensor.is_complex()) and not hasattr(np, name):
        import ml_dtypes

        if tensor.is_complex() or not hasattr(ml_dtypes, name):
            raise ExactError(f"a tensor of {name} cannot be read; convert it to float32 first")
        bits = tensor.resolve_neg().view(torch.uint8 if tensor.itemsize == 1 else torch.int16)
        return bits.numpy().view(getattr(ml_dtypes, name))
    return tensor.numpy(force=True)


def is_float(dtype: np.dtype[Any]) -> bool:
    """True for NumPy's and ml_dtypes' float types that float64 holds."""
    return dtype.itemsize <= 8 and (dtype.kind == "f" or "float" in dtype.type.__name__)


def holds_expressions(values: Any) -> bool:
    """Whether there is a SymPy expression that is not a plain number. Whoever has one has imported SymPy."""
    if (sympy := sys.modules.get("sympy")) is None:
        return False
    if isinstance(values, np.ndarray):
        values = list(values.flat) if values.dtype == object else []
    containers = (list, tuple, Mapping, np.ndarray, sympy.MatrixBase, sympy.NDimArray)
    if not isinstance(values, containers):
        return isinstance(values, sympy.Expr) and not values.is_Number
    items = values.values() if isinstance(values, Mapping) else values
    kinds = set(map(type, items))
    return any(issubclass(kind, (sympy.Expr, *containers)) for kind in kinds) and any(
        map(holds_expressions, items)
    )


def read(values: object) -> NDArray[Any]:
    """A private array of finite floats, or of cells."""
    if np.ma.is_masked(values):
        raise ExactError("the array has masked elements; fill them first")
    if isinstance(values, np.ndarray | np.generic) and values.dtype.kind not in "OUS":
        return _from_numpy(np.asarray(values))
    objects = as_objects(values)
    if set(map(type, objects.flat)) <= {float}:
        return _from_numpy(objects.astype(np.float64))
    try:
        return cells.each(_cell, objects)
    except ExactError:
        for place in np.ndindex(objects.shape):
            try:
                _cell(objects[place])
            except ExactError as error:
                raise type(error)(f"{_at(place)}{error}") from None
        raise


def as_objects(values: object) -> NDArray[Any]:
    if isinstance(values, list | tuple) and values and not np.isscalar(values[0]):
        values = [as_numpy(item) for item in values]
    elif type(values).__module__.startswith(("sympy", "flint")) and hasattr(values, "tolist"):
        return np.array(values.tolist(), object).reshape(getattr(values, "shape", (len(values.tolist()), -1)))
    try:
        return np.array(values, object)
    except ExactError:
        raise
    except ValueError:
        raise ExactError(_RAGGED) from None


_RAGGED = "the rows differ in length; give every row the same number of values"


def _from_numpy(values: NDArray[Any]) -> NDArray[Any]:
    if is_float(values.dtype):
        copy = np.empty_like(values, np.float64 if values.itemsize > 4 else np.float32)
        for rows in tiles(values.shape) if values.flags.c_contiguous else [...]:
            with np.errstate(invalid="ignore"):
                copy[rows] = values[rows]
                if not np.isfinite(copy[rows]).all():
                    place = np.unravel_index(np.isfinite(values).argmin(), values.shape)
                    raise ExactError(f"{_at(place)}{values[place]} has no exact value; give finite numbers")
            if rows is not ...:
                _release_pages(values)
        return copy
    if values.dtype.kind in "biu" or "int" in values.dtype.name:
        floats = values.astype(np.float64)
        return floats if np.abs(floats).max(initial=0) < 2**53 else cells.each(fmpq, values)
    if values.dtype.kind == "f":
        return read(np.array(list(values.flat), object).reshape(values.shape))
    raise ExactError(f"the values have type {values.dtype}; give real numbers")


def _release_pages(values: Any) -> None:
    """The pages of a mapped file count as this process's memory until then. They can be read again."""
    while isinstance(values.base, np.ndarray):
        values = values.base
    if isinstance(values, np.memmap) and values.mode == "r" and hasattr(values.base, "madvise"):
        values.base.madvise(mmap.MADV_DONTNEED)


def _cell(value: Any) -> fmpq:
    if isinstance(value, str | Decimal):
        return parse_cell(str(value))
    if isinstance(value, numbers.Rational):
        return fmpq(int(value.numerator), int(value.denominator))
    if isinstance(value, fmpq | fmpz):
        return fmpq(value)
    if isinstance(value, np.generic) and not hasattr(value, "as_integer_ratio"):
        return cells.from_floats(_from_numpy(np.asarray(value))).item()
    if hasattr(value, "_mpf_") and (value._mpf_[1] or not value):  # SymPy's and mpmath's finite floats
        sign, mantissa, exponent, _ = value._mpf_
        return parse_cell(f"{'-' * sign}{int(mantissa):#x}p{exponent}")
    if hasattr(value, "as_integer_ratio"):
        try:
            return fmpq(*map(int, value.as_integer_ratio()))
        except (OverflowError, ValueError):
            raise ExactError(f"{value} has no exact value; give finite numbers") from None
    if (shape := getattr(value, "shape", None)) == () and hasattr(value, "item"):
        return _cell(value.item())
    if shape or isinstance(value, list | tuple):
        raise ExactError(_RAGGED)
    raise ExactError(
        f"{repr(value)[:60]} is not a rational number; give numbers, Fractions or text such as '0.1'"
    )


def _at(place: tuple[Any, ...]) -> str:
    return f"at [{', '.join(str(int(i)) for i in place)}]: " if place else ""
