"""`Quantized`: codes and scales, which stand for an exact array and are expanded only when it is read."""

import math
from fractions import Fraction
from functools import cached_property
from importlib import import_module
from typing import TYPE_CHECKING, Any, cast

import numpy as np
from numpy.typing import NDArray

from exact.arguments import checked_path
from exact.arithmetic import squeezed
from exact.errors import ExactError, located
from exact.float_mode import check_float_mode
from exact.formats import Format, round_floats, widen
from exact.formats.integers import Integers, element_of
from exact.frozen import Frozen
from exact.quantization import blocks
from exact.rational import Array, array, as_numpy
from exact.rational.reading import is_float, read
from exact.threads import tiles

if TYPE_CHECKING:
    from exact.quantization.scheme import Scheme

_FIELDS = ("codes", "scales", "zeros", "offsets", "global_scale", "block", "element", "scheme")


class Quantized(Frozen, Array):
    """The exact array ((codes − zeros)·scales + offsets)·global_scale. It keeps its own copy of the parts.

    `scales`, `zeros` and `offsets` have one element for each block, or one for all. Without `block`,
    the scales' shape must say what the blocks are.
    """

    codes: NDArray[Any]
    """Integers, or floats of a narrow type. They are never packed."""
    scales: NDArray[Any]
    zeros: NDArray[Any] | None
    offsets: NDArray[Any] | None
    global_scale: Fraction
    block: blocks.Shape
    """A size for each axis."""
    element: Format | Integers
    scheme: "Scheme | None"
    """The scheme that made it, scales and all."""

    def __init__(
        self,
        codes: object,
        scales: object,
        zeros: object = None,
        block: object = None,
        *,
        global_scale: object = 1,
        offsets: object = None,
        element: object = None,
    ) -> None:
        with located("codes"):
            codes, element = _codes(_numbers(codes), element)
        with located("scales"):
            block = _implied(codes.shape, _numbers(scales)) if block is None else blocks.block_of(block)
        block = blocks.fitted(block, codes.shape)
        parts: dict[str, Any] = {"scales": each_block("scales", scales, codes.shape, block)}
        for name, given in ("zeros", zeros), ("offsets", offsets):
            parts[name] = None if given is None else each_block(name, given, codes.shape, block)
        with located("global_scale"):
            factor = array(global_scale).item()
        self._hold(codes=codes, global_scale=factor, block=block, element=element, scheme=None, **parts)

    @staticmethod
    def load(path: Any, name: str | None = None, quantization: str | None = None) -> "Quantized":
        """A weight of a safetensors checkpoint or a GGUF file. `quantization` says what that leaves open."""
        reader = import_module("exact.files.tensors.quantized")
        found = reader.read_quantized(checked_path(path), name, quantization)
        if not isinstance(found, Quantized):
            raise ExactError(f"{path}: {name or 'the tensor'} has no scales; name a quantized weight")
        return found

    def _hold(self, **fields: Any) -> None:
        for part in fields.values():
            if isinstance(part, np.ndarray):
                part.setflags(write=False)
        shape = fields["codes"].shape
        vars(self).update(fields, shape=shape, ndim=len(shape), size=math.prod(shape), stored=None, _memo={})

    @staticmethod
    def assembled(fields: dict[str, Any]) -> "Quantized":
        """From parts that are known to fit, and that nothing else writes to."""
        made = object.__new__(Quantized)
        made._hold(**fields)
        return made

    def _fields(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in _FIELDS}

    def replaced(self, **changes: Any) -> "Quantized":
        """With other parts, which are neither checked nor copied."""
        return Quantized.assembled(self._fields() | changes)

    def __reduce__(self) -> tuple[Any, ...]:
        return Quantized.assembled, (self._fields(),)

    def _moved(self, codes: NDArray[Any], block: blocks.Shape, move: Any) -> "Quantized":
        parts = {name: move(part) for name in _FIELDS[1:4] if (part := getattr(self, name)) is not None}
        return self.replaced(codes=codes, block=block, scheme=None, **parts)

    def __getitem__(self, index: Any) -> Array:
        """Rows stay quantized, so a large tensor can be read a piece at a time."""
        if index is None:
            return self._moved(self.codes[None], (1, *self.block), lambda part: part[None])
        if type(index) is int and self.ndim > 1:
            home = range(len(self))[index] // self.block[0]
            return self._moved(self.codes[index], self.block[1:], lambda part: part[home])
        lists = [i for i in index if isinstance(i, np.ndarray)] if type(index) is tuple else []
        if lists and self.ndim == len(index) == sum(i.ndim == 1 and i.dtype.kind == "i" for i in lists):
            homes = tuple(i % n // size for i, n, size in zip(lists, self.shape, self.block, strict=True))
            return self._moved(self.codes[index], (1,), lambda part: part[homes])
        listed = isinstance(index, np.ndarray) and index.ndim == 1
        if not self.ndim or not (listed or isinstance(index, slice)):
            return super().__getitem__(index)
        rows = np.arange(len(self))[index] // self.block[0]
        return self._moved(self.codes[index], (1, *self.block[1:]), lambda part: part[rows])

    def tiled(self) -> "Quantized":
        """The same, but that products expand it some rows at a time, if floats hold those."""
        own, parts = self.replaced(), tiles(self.shape)
        vars(own).update(in_tiles=len(parts) > 1 and all(self[rows].floats is not None for rows in parts))
        return own

    def __ne__(self, other: Any) -> Any:
        if len(parts := tiles(self.shape)) == 1 or getattr(other, "shape", ()) not in ((), self.shape):
            return super().__ne__(other)
        is_scalar = not getattr(other, "shape", ())
        sides = ((self[rows], other if is_scalar else other[rows]) for rows in parts)
        return np.concatenate([cast(Any, Array).__ne__(a, b) for a, b in sides])

    @property
    def T(self) -> "Quantized":
        return self._moved(self.codes.T, self.block[::-1], np.transpose)

    def dot(self, w: Array, bias: Array | None = None) -> Array:
        return Array(self._form).dot(w, bias)

    def spread(self, each: NDArray[Any]) -> NDArray[Any]:
        """One value for each block, such as `scales`, as one for each element."""
        sizes = [n for pair in zip(each.shape, self.block, strict=True) for n in pair]
        return blocks.merged(np.broadcast_to(blocks.over_blocks(each), sizes), self.shape)

    @cached_property
    def _form(self) -> Any:  # type: ignore[override]
        check_float_mode()
        if (floats := self._in_floats()) is not None:
            return floats
        value = array(self.codes)
        value = value if self.zeros is None else value - self.spread(self.zeros)
        value = value * self.spread(self.scales)
        value = value if self.offsets is None else value + self.spread(self.offsets)
        return (value * self.global_scale)._form

    def _in_floats(self) -> NDArray[Any] | None:
        """The values, if float32 or float64 holds every step: a product has its factors' bits at most."""
        factor, scales = self.global_scale, self.scales.astype(np.float64)
        zeros = np.zeros(1) if self.zeros is None else self.zeros.astype(np.float64)
        if isinstance(self.element, Integers) and not (zeros % 1).any():
            top = max(self.element.largest - zeros.min(initial=0), zeros.max(initial=0) - self.element.least)
            bits, bottom = int(top).bit_length(), 1.0
        elif isinstance(self.element, Format) and not zeros.any():
            bits, bottom, top = self.element.precision, self.element.smallest, self.element.largest
        else:
            return None
        if factor != 1:
            if self.offsets is not None or not 2**-300 < abs(factor) < 2**300 or float(factor) != factor:
                return None
            bits += _bits(np.array([float(factor)]))
        bits += _bits(scales)
        sizes = np.abs(scales[scales != 0])
        low, high = (float(end) * abs(float(factor)) for end in (sizes.min(initial=1), sizes.max(initial=1)))
        span = max(high * float(top), 1 / max(low * bottom, 2.0**-1000))
        if bits > 53 or span > 2.0**900:
            return None
        dtype = np.float32 if bits <= 24 and span < 2.0**126 and self.offsets is None else np.float64
        codes = self.codes if isinstance(self.element, Integers) else widen(self.codes)
        values: NDArray[Any] = blocks.split(codes, self.block).astype(dtype)
        if self.zeros is not None:
            values -= blocks.over_blocks(zeros.astype(dtype))
        values *= blocks.over_blocks(np.asarray(scales * float(factor), dtype))
        if self.offsets is not None:
            offsets = blocks.over_blocks(self.offsets.astype(dtype))
            products, values = values, np.asarray(values + offsets)
            # Subtracting the larger operand from a rounded sum is exact, and so shows any error.
            if ((values - products != offsets) | (values - offsets != products)).any():
                return None
        values += 0  # an exact array has no −0
        return blocks.merged(values, self.shape)

    def __repr__(self) -> str:
        return f"<Quantized: {self.element} codes of shape {self.shape}, in blocks of {self.block}>"


def _bits(values: NDArray[np.float64]) -> int:
    """At least the base-2 logarithm of the greatest odd part among these floats: 0 for powers of two."""
    used = int(np.bitwise_or.reduce(values.ravel().view(np.int64), initial=0)) & (2**52 - 1)
    return 54 - (used & -used).bit_length() if used else 0


def _numbers(given: object) -> NDArray[Any]:
    """A private array of finite floats or of integers, in the type that they came in."""
    values = as_numpy(given)
    if isinstance(values, np.ndarray | np.generic) and not np.ma.is_masked(values):
        if "int" in values.dtype.name:
            return np.array(values)
        if is_float(values.dtype):
            with np.errstate(invalid="ignore"):
                return np.array(values) if np.isfinite(values).all() else read(values)
    exact = array(values)
    if not (exact == (floats := exact.round("float64"))).all():
        raise ExactError("some of them are neither floats nor integers; round them first")
    return floats


def _native(values: NDArray[Any]) -> NDArray[Any]:
    """ml_dtypes' integers, which have little arithmetic, as NumPy's."""
    if values.dtype.kind in "iu" or is_float(values.dtype):
        return values
    return values.astype(element_of(values.dtype).dtype)


def _codes(codes: NDArray[Any], element: object) -> tuple[NDArray[Any], Format | Integers]:
    wide = codes.itemsize == 8 and (codes % 1 == 0).all()  # as from a list of Python's integers
    own = element_of(element if element is not None else "int32" if wide else codes.dtype)
    codes = _native(codes)
    if codes.dtype.name == own.name:
        return codes, own
    if isinstance(own, Format) and codes.dtype.kind in "iu":
        raise ExactError(f"integers may be values or bit patterns; give floats, or view them as {own.dtype}")
    with np.errstate(all="ignore"):
        held = codes.astype(own.dtype, copy=False)
    if isinstance(own, Integers):
        fits = own.least <= float(codes.min(initial=0)) and float(codes.max(initial=0)) <= own.largest
    else:
        fits = (round_floats(codes, own.variant(overflow="saturate")) == held).all()
    if not fits or (held is not codes and (held != codes).any()):
        raise ExactError(f"some are not values of {own}; unpack them, or give another element")
    return held, own


def _implied(shape: blocks.Shape, scales: NDArray[Any]) -> blocks.Block:
    if scales.size == 1:
        return "tensor"
    counts = zip(shape, scales.shape, strict=False)
    if scales.ndim != len(shape) or any(not count or n % count for n, count in counts):
        raise ExactError(
            f"scales of shape {scales.shape} leave open how codes of shape {shape} are cut; give block="
        )
    return tuple(n // count for n, count in zip(shape, scales.shape, strict=True))


def each_block(name: str, given: object, shape: blocks.Shape, block: blocks.Shape) -> NDArray[Any]:
    """A user's scales, zeros or offsets, in the shape of the grid of blocks."""
    with located(name):
        values, grid = _native(_numbers(given)), blocks.grid_of(shape, block)
        if name == "scales" and values.dtype == np.uint8:
            raise ExactError("bytes may be E8M0 or E4M3; view them as float8_e8m0fnu or float8_e4m3fn")
        if values.size == 1:
            return np.broadcast_to(values.reshape(()), grid)
        flat = values.ndim == 1 and values.size == math.prod(grid)
        if not flat and squeezed(values.shape) != squeezed(grid):
            raise ExactError(
                f"their shape is {values.shape}, but codes of shape {shape} make {grid} blocks of {block}; "
                "give one for each block"
            )
    return values.reshape(grid)
