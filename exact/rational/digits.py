"""Bulk rationals as planes of small integers, with one exponent and one denominator for the whole array."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from flint import fmpq
from numpy.lib.stride_tricks import as_strided
from numpy.typing import NDArray

from exact.arithmetic import Move
from exact.rational import cells, kernels
from exact.rational.kernels import WIDTH, Planes
from exact.rational.limits import check_bits, check_bytes
from exact.threads import spans, spread

PIECE = 1 << 16
"""Elements in one thread's job."""

# Once it has freed a large block, glibc reuses memory up to that size instead of mapping fresh pages for each
# array (mallopt(3), M_MMAP_THRESHOLD). Page faults would be a third of a mid-sized product.
np.empty(30 << 20, np.uint8)


@dataclass(frozen=True, eq=False)
class Digits:
    """Σ_p planes[p]·2^(WIDTH·p + exponent) / denominator, with an odd denominator. Zeros need no plane."""

    planes: Planes
    exponent: int = 0
    denominator: int = 1

    @property
    def shape(self) -> tuple[int, ...]:
        return self.planes.shape[1:]

    @cached_property
    def spare(self) -> int:
        """How many low bits are zero in every element, up to one plane."""
        bits = int(np.bitwise_or.reduce(self.planes[:1], axis=None)) | 1 << WIDTH
        return (bits & -bits).bit_length() - 1

    def flat(self, shape: tuple[int, ...] | None = None) -> Planes:
        """Contiguous planes[p, i], after broadcasting to `shape`."""
        planes = self.planes
        if shape is not None and shape != self.shape:
            check_bytes(4 * len(planes) * math.prod(shape))
            planes = planes.reshape(len(planes), *[1] * (len(shape) - len(self.shape)), *self.shape)
            planes = np.broadcast_to(planes, (len(planes), *shape))
        return _packed(planes).reshape(len(planes), math.prod(planes.shape[1:]))

    def arrange(self, move: Move) -> "Digits":
        count = len(self.planes)
        lowest = self.planes[0, ...] if count else np.zeros(self.shape, np.int32)
        first = np.asarray(move(lowest))
        if np.may_share_memory(first, lowest):  # a view, so the same strides serve every plane
            strides = (self.planes.strides[0], *first.strides)
            return replace(self, planes=as_strided(first, (count, *first.shape), strides))
        planes = blank(count, first.shape).reshape(count, *first.shape)
        for p in range(count):
            planes[p] = move(self.planes[p, ...]) if p else first
        return replace(self, planes=planes)

    def sign(self) -> NDArray[np.int8]:
        return kernels.signs(self.flat()).reshape(self.shape)

    def times_units(self, units: NDArray[Any] | int) -> "Digits":
        """The product with elements that are each −1, 0 or 1, which needs no carry."""
        return replace(self, planes=self.planes * units)

    def over(self, denominator: int) -> "Digits":
        """The same values over a multiple of their denominator."""
        if denominator == self.denominator:
            return self
        factor = from_integers(np.array(denominator // self.denominator, object))
        return replace(multiply(self, factor), denominator=denominator)

    def at(self, exponent: int) -> "Digits":
        """The same values, counted from a lower exponent. Low planes may be empty."""
        if exponent == self.exponent or not len(self.planes):
            return replace(self, exponent=exponent)
        offset = self.exponent - exponent
        out = blank(len(self.planes) + offset // WIDTH + 1, self.shape)
        kernels.add(self.flat(), offset, out[:0], 0, 1, out)
        return Digits(out.reshape(len(out), *self.shape), exponent, self.denominator)

    def sum(self, axis: int) -> "Digits":
        return carried(self.planes.sum(axis + 1, dtype=np.int64), self.exponent, self.denominator)

    def split(self, exponent: int) -> tuple["Digits", "Digits"]:
        """A part with fewer planes and no denominator, and the rest, whose magnitude is under 2^exponent."""
        if self.denominator > 1:
            # The numerators lie under 2^top, so these bits of 1/denominator err by under 2^(exponent − 1).
            top = self.exponent + WIDTH * len(self.planes)
            bits = max(top - exponent + 1, 0)
            inverse = from_integers(np.array((1 << bits) // self.denominator, object), exponent=-bits)
            high, _ = multiply(Digits(self.planes, self.exponent), inverse).split(exponent - 1)
            return high, add(self, high, -1)
        count = min(max((exponent - self.exponent) // WIDTH, 0), len(self.planes))
        high = Digits(self.planes[count:], self.exponent + WIDTH * count)
        return high, Digits(self.planes[:count], self.exponent)

    def sizes(self, bits: int) -> tuple[NDArray[np.float64], int]:
        """Floats and an exponent that fall short of the magnitudes by under 64 roundings.

        What lies over `bits` under the top plane is overstated. `bits` is at most 900.
        """
        sizes = kernels.sizes(self.flat(), bits // WIDTH + 2).reshape(self.shape)
        exponent = self.exponent + WIDTH * (len(self.planes) - 1)
        if self.denominator == 1:
            return sizes, exponent
        twos = self.denominator.bit_length()
        return sizes / (self.denominator / (1 << twos)), exponent - twos

    def integers(self) -> NDArray[Any]:
        """Σ_p planes[p]·2^(WIDTH·p), as Python integers."""
        flat = self.flat()
        total: NDArray[Any] = np.zeros(flat.shape[1], object)
        for p in reversed(range(0, len(flat), 3)):
            word = sum(plane.astype(np.int64) << WIDTH * i for i, plane in enumerate(flat[p : p + 3]))
            total = (total << 3 * WIDTH) + np.asarray(word, object)
        return total.reshape(self.shape)

    def cells(self) -> cells.Cells:
        unit = fmpq(2) ** self.exponent / self.denominator
        return cells.each(unit.__mul__, self.integers())

    def scaled(self) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        """Significands of 62 bits, rounded to odd, and their exponents."""
        if self.denominator == 1:
            significands, exponents = kernels.scaled(self.flat(), self.exponent)
            return significands.reshape(self.shape), exponents.reshape(self.shape)
        # Rounding to odd is monotone: where both bounds on 1/denominator give one result, it is right.
        bits = self.denominator.bit_length() + 83
        whole = Digits(self.flat(), self.exponent - bits)
        (significands, exponents), other = (
            multiply(whole, from_integers(np.array((1 << bits) // self.denominator + up, object))).scaled()
            for up in (0, 1)
        )
        open_ = (significands != other[0]) | (exponents != other[1])
        significands[open_], exponents[open_] = cells.scaled(
            replace(self, planes=whole.planes[:, open_]).cells()
        )
        return significands.reshape(self.shape), exponents.reshape(self.shape)


def _packed(values: NDArray[Any]) -> NDArray[Any]:
    """Contiguous and writeable, so that one compiled signature serves every call."""
    return values if values.flags.c_contiguous and values.flags.writeable else values.copy()


def blank(count: int, shape: tuple[int, ...]) -> Planes:
    """Zeroed planes[p, i] for a kernel to fill."""
    check_bits(count * WIDTH)
    check_bytes(4 * count * math.prod(shape))
    return np.zeros((count, math.prod(shape)), np.int32)


def trimmed(planes: Planes, shape: tuple[int, ...], exponent: int, denominator: int = 1) -> Digits:
    """Digits from planes[p, i], without the empty planes at either end."""
    low, high = 0, len(planes)
    while high and _empty(planes[high - 1]):
        high -= 1
    if not high:
        return Digits(np.zeros((0, *shape), np.int32))
    while _empty(planes[low]):
        low += 1
    check_bits(max(abs(exponent), denominator.bit_length()))
    return Digits(planes[low:high].reshape(high - low, *shape), exponent + WIDTH * low, denominator)


def _empty(plane: Planes) -> bool:
    return not (np.count_nonzero(plane[:4096]) or (plane.size > 4096 and np.count_nonzero(plane)))


def carried(sums: NDArray[np.int64], exponent: int, denominator: int) -> Digits:
    out = blank(len(sums) + 3, sums.shape[1:])
    kernels.carry(np.ascontiguousarray(sums).reshape(len(sums), out.shape[1]), out)
    return trimmed(out, sums.shape[1:], exponent, denominator)


def from_floats(values: NDArray[Any]) -> Digits:
    """Cuts finite floats so that the largest fills the top plane, and few need the lowest."""
    if values.ndim == 2 and values.strides[0] == values.itemsize < values.strides[1] and len(values) > 1:
        across = from_floats(values.T)
        return replace(across, planes=across.planes.mT)
    flat = _packed(values).reshape(-1)
    pieces = spans(flat.size, PIECE)
    bits = flat.view(f"u{flat.itemsize}")
    least, largest = kernels.magnitudes(bits).view(flat.dtype).tolist()
    if not largest:
        return trimmed(blank(0, values.shape), values.shape, 0)
    top = math.frexp(largest)[1] + 1  # one bit for the sign
    bottom = math.frexp(least)[1] - np.finfo(flat.dtype).nmant - 1
    out = blank(-((bottom - top) // WIDTH), values.shape)
    exponent = top - WIDTH * len(out)
    spread(lambda piece: kernels.cut(flat[piece], exponent, out, piece.start), pieces)
    return trimmed(out, values.shape, exponent)


def from_integers(numerators: NDArray[Any], denominator: int = 1, exponent: int = 0) -> Digits:
    """numerators·2^exponent / denominator, from Python integers."""
    twos = (denominator & -denominator).bit_length() - 1
    rest = numerators.reshape(-1)
    words = int(max(rest.max(initial=0), -rest.min(initial=0))).bit_length() // (2 * WIDTH) + 1
    check_bits(2 * WIDTH * words)
    check_bytes(16 * words * rest.size)
    sums = np.zeros((2 * words - 1, rest.size), np.int64)
    for word in range(words - 1):
        sums[2 * word], rest = rest & (1 << 2 * WIDTH) - 1, rest >> 2 * WIDTH
    sums[-1] = rest
    return carried(sums.reshape(len(sums), *numerators.shape), exponent - twos, denominator >> twos)


def _shape(a: Digits, b: Digits) -> tuple[int, ...]:
    return a.shape if a.shape == b.shape else np.broadcast_shapes(a.shape, b.shape)


def add(a: Digits, b: Digits, sign: int = 1) -> Digits:
    """a + sign·b."""
    shape, denominator = _shape(a, b), math.lcm(a.denominator, b.denominator)
    if not len(b.planes) and a.shape == shape:
        return a
    a, b = a.over(denominator), b.over(denominator)
    exponent = min((d.exponent for d in (a, b) if len(d.planes)), default=0)
    i, j = (d.exponent - exponent if len(d.planes) else 0 for d in (a, b))
    out = blank(max(len(a.planes) - (-i // WIDTH), len(b.planes) - (-j // WIDTH)) + 1, shape)
    kernels.add(a.flat(shape), i, b.flat(shape), j, sign, out)
    return trimmed(out, shape, exponent, denominator)


def multiply(a: Digits, b: Digits) -> Digits:
    shape, drop = _shape(a, b), a.spare + b.spare
    if not len(a.planes) or not len(b.planes):
        return trimmed(blank(0, shape), shape, 0)
    out = blank(len(a.planes) + len(b.planes) - drop // WIDTH, shape)
    kernels.multiply(a.flat(shape), b.flat(shape), drop, out)
    return trimmed(out, shape, a.exponent + b.exponent + drop, a.denominator * b.denominator)


def join(parts: Sequence[Digits], axis: int) -> Digits:
    denominator = math.lcm(*(part.denominator for part in parts))
    parts = [part.over(denominator) for part in parts]
    exponent = min((part.exponent for part in parts if len(part.planes)), default=0)
    parts = [part.at(exponent) for part in parts]
    shape = np.concatenate([part.planes[:0] for part in parts], axis + 1).shape[1:]
    out = blank(max(len(part.planes) for part in parts), shape)
    start, along = 0, out.reshape(len(out), *shape).swapaxes(1, axis + 1)
    for part in parts:
        stop = start + part.shape[axis]
        along[: len(part.planes), start:stop] = part.planes.swapaxes(1, axis + 1)
        start = stop
    return trimmed(out, shape, exponent, denominator)
