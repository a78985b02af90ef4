"""Writes a tensor so that reading it back gives the same values. Nothing is ever rounded on the way."""

import io
import json
import math
from decimal import Decimal
from functools import lru_cache
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from flint import fmpq, fmpz
from numpy.typing import NDArray

from exact.errors import ExactError
from exact.files.atomic import write_atomically
from exact.files.tensors.ambiguity import SAMPLE, doubt
from exact.rational import Enclosure, array, as_numpy
from exact.rational.reading import is_float

ENDINGS = (".npy", ".safetensors", ".csv", ".json")


def write_tensor(path: str | PathLike[str], values: Any) -> None:
    """NumPy arrays to any of `ENDINGS`; exact arrays to .csv or .json.

    .npy has no name for bfloat16 or narrower formats, so it holds them as float32.
    """
    ending = Path(path).suffix.lower()
    if ending not in ENDINGS:
        raise ExactError(f"{path}: the ending picks the form; use one of {', '.join(ENDINGS)}")
    if isinstance(values, Enclosure):
        raise ExactError(
            f"{path}: these values are irrational, so no file holds them; round them to a format"
        )
    values = as_numpy(values)
    if not isinstance(values, np.ndarray) or values.dtype.kind in "OUSc":
        values = array(values)
        values = values if values.floats is None else values.floats
    if ending in (".csv", ".json"):
        texts = _texts(values)
        content: str | bytes = _csv(texts) if ending == ".csv" else _json(texts) + "\n"
    elif not isinstance(values, np.ndarray):
        raise ExactError(f"{path}: {ending} cannot hold exact values; use .csv or .json, or round them first")
    else:
        content = _npy(values) if ending == ".npy" else _safetensors(path, values)
    write_atomically(path, content)


def _npy(values: NDArray[Any]) -> bytes:
    buffer = io.BytesIO()
    is_native = issubclass(values.dtype.type, np.number | np.bool_)
    np.save(buffer, values if is_native else values.astype(np.float32))
    return buffer.getvalue()


def _safetensors(path: object, values: NDArray[Any]) -> bytes:
    from safetensors import SafetensorError
    from safetensors.numpy import save

    try:
        return bytes(save({"tensor": np.asarray(values, order="C")}))
    except SafetensorError:
        raise ExactError(f"{path}: safetensors cannot hold {values.dtype}; use .npy") from None


def _texts(values: Any) -> NDArray[np.object_]:
    if not isinstance(values, np.ndarray):
        texts = list(map(_text, values.cells.flat))
    elif is_float(values.dtype):  # a float's short text is another number, so every digit is written
        texts = [format(Decimal(value), "f") for value in values.astype(np.float64).ravel().tolist()]
    else:
        return _texts(array(values))
    return np.array(texts, dtype=object).reshape(values.shape)


def _text(value: fmpq) -> str:
    """A decimal wherever one is exact, since a spreadsheet would read 3/4 as a date."""
    places, factor = _decimal_scale(int(value.q))
    if not factor:
        return str(value)
    digits = str(abs(value.p) * factor).rjust(places + 1, "0")
    point = len(digits) - places
    return f"{'-' * (value.p < 0)}{digits[:point]}.{digits[point:]}".removesuffix(".")


@lru_cache(maxsize=256)
def _decimal_scale(q: int) -> tuple[int, fmpz]:
    """The least k for which q divides 10^k, and their quotient. That is 0 if there is no such k."""
    twos = (q & -q).bit_length() - 1
    fives = round(math.log(q >> twos, 5))
    places = max(twos, fives)
    return places, fmpz(10**places // q if q == 5**fives << twos else 0)


def _csv(texts: NDArray[np.object_]) -> str:
    """A row for each index of the first axis. A comment gives the shape where the rows leave a doubt."""
    rows = texts.reshape(len(texts) if texts.ndim > 1 else 1, -1).tolist() if texts.size else []
    plain = texts.size and (texts.ndim == 1 or (texts.ndim == 2 and min(texts.shape) > 1))
    plain = plain and not doubt(rows[:SAMPLE], [], ",")
    comment = "" if plain else f"# shape: {list(texts.shape)}\n"
    return comment + "".join(",".join(row) + "\n" for row in rows)


def _json(texts: NDArray[np.object_]) -> str:
    """Strings, because most JSON readers would round a number."""
    return json.dumps(texts.tolist()).replace("], ", "],\n ")
