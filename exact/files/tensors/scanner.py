"""Plain decimals in bulk, with no Python object for any of them.

This is only a fast path. It accepts less than the cell-by-cell reader does, gives the same values, and
returns None for everything else, so that the other reader can accept the text or say what is wrong.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from exact.compiled import inline, kernel
from exact.formats import Format, round_floats
from exact.rational import Array, digits, kernels

_NEWLINE, _SPACE, _TAB, _PLUS, _MINUS, _POINT, _ZERO, _E = b"\n \t+-.0e"
_REACH = 400
"""Past this power of ten, one cell would lengthen every cell's digits."""


@dataclass(frozen=True)
class Decimals:
    """Cell i is signs[i]·magnitudes[i]·10^powers[i]. Where its sign is 0, its text is in `others`."""

    signs: NDArray[np.int8]
    magnitudes: NDArray[np.uint64]
    powers: NDArray[np.int16]
    columns: int = 1
    others: tuple[str, ...] = ()

    def exact(self) -> Array:
        least, most = int(self.powers.min(initial=0)), int(self.powers.max(initial=0))
        scales = digits.from_integers(np.array([10**k for k in range(most - least + 1)], object)).flat()
        bits = (int(self.magnitudes.max(initial=0)) * 10 ** (most - least)).bit_length()
        out = digits.blank(bits // kernels.WIDTH + 2, self.signs.shape)
        _scale(self.signs, self.magnitudes, self.powers, least, np.ascontiguousarray(scales.T), out)
        return Array(digits.trimmed(out, self.signs.shape, least, 5**-least))

    def round(self, format: Format) -> NDArray[Any]:
        """Zeros stand for the other cells."""
        with np.errstate(all="ignore"):
            tens = np.array([float(f"1e{k}") for k in range(-_REACH, _REACH + 1)])
            near = self.magnitudes * tens[self.powers + _REACH] * self.signs
            low, high = (round_floats(near * (1 + side * 2**-50), format) for side in (-1, 1))
        # Three roundings leave `near` within 2^-51 of the value, and rounding is monotone.
        open_ = (low != high) | (np.abs(self.powers) > 280)
        rest = replace(
            self, signs=self.signs[open_], magnitudes=self.magnitudes[open_], powers=self.powers[open_]
        )
        if rest.signs.size:
            low[open_] = rest.exact().round(format)
        return low


def scan(text: str, delimiter: str, others: bool) -> Decimals | None:
    """Rows of one length. A space as the delimiter stands for any run of blanks."""
    content = (text if text.endswith("\n") else text + "\n").encode(errors="replace")
    # Each cell is followed by a separator of its own, which bounds what the kernel writes.
    room = sum(content.count(end.encode()) for end in (" \t\n" if delimiter == " " else delimiter + "\n"))
    signs, magnitudes, powers = np.empty(room, np.int8), np.empty(room, np.uint64), np.empty(room, np.int16)
    count, columns = _scan(
        np.frombuffer(content, np.uint8), ord(delimiter), others, signs, magnitudes, powers
    )
    if not count:
        return None
    for part in (signs, magnitudes, powers):
        part.resize(count, refcheck=False)
    places = np.flatnonzero(signs == 0) if others else np.empty(0, int)
    spans = zip(magnitudes[places].tolist(), powers[places].tolist(), strict=True)
    texts = tuple(content[start : start + length].decode() for start, length in spans)
    magnitudes[places] = powers[places] = 0
    return Decimals(signs, magnitudes, powers, columns, texts)


@inline
def _digits(data: NDArray[np.uint8], i: int, value: np.uint64) -> tuple[int, np.uint64]:
    while _ZERO <= data[np.uint64(i)] <= _ZERO + 9:
        value = value * np.uint64(10) + np.uint64(data[np.uint64(i)] - _ZERO)
        i += 1
    return i, value


@inline
def _decimal(data: NDArray[np.uint8], start: int) -> tuple[int, int, np.uint64, int]:
    """(end, sign, magnitude, power). The sign is 0 unless this is a decimal of up to 19 digits."""
    negative = int(data[start] == _MINUS)
    first = start + (negative | int(data[start] == _PLUS))
    i, magnitude = _digits(data, first, np.uint64(0))
    length, power = i - first, 0
    if data[i] == _POINT:
        end, magnitude = _digits(data, i + 1, magnitude)
        power, length, i = i + 1 - end, length + end - i - 1, end
    while length > 19 and (data[first] == _ZERO or data[first] == _POINT):
        length -= int(data[first] == _ZERO)
        first += 1
    plain = 0 < length <= 19
    if data[i] | 32 == _E:
        down = int(data[i + 1] == _MINUS)
        first = i + 1 + (down | int(data[i + 1] == _PLUS))
        i, exponent = _digits(data, first, np.uint64(0))
        plain = plain and 0 < i - first <= 4
        power += (1 - 2 * down) * int(np.int64(exponent))
    if not magnitude:
        power = 0
    while power < 0 and not magnitude % np.uint64(10):
        magnitude, power = magnitude // np.uint64(10), power + 1
    return i, (1 - 2 * negative) * int(plain and abs(power) <= _REACH), magnitude, power


@inline
def _past_blanks(data: NDArray[np.uint8], i: int, delimiter: int) -> int:
    while data[i] == _SPACE or (data[i] == _TAB and delimiter != _TAB):
        i += 1
    return i


@inline
def _ends(character: int, delimiter: int) -> bool:
    return character in (delimiter, _NEWLINE, _SPACE, _TAB)


@kernel
def _scan(
    data: NDArray[np.uint8],
    delimiter: int,
    others: bool,
    signs: NDArray[np.int8],
    magnitudes: NDArray[np.uint64],
    powers: NDArray[np.int16],
) -> tuple[int, int]:
    """(cells, columns), or zeros. The data ends in a newline, which stops every inner loop."""
    i = count = columns = 0
    while i < data.size:
        before, i = count, _past_blanks(data, i, delimiter)
        while data[i] != _NEWLINE:
            end, sign, magnitude, power = _decimal(data, i)
            if not sign or not _ends(np.int64(data[end]), delimiter):  # type: ignore[arg-type]
                end = i
                while not _ends(np.int64(data[end]), delimiter):  # type: ignore[arg-type]
                    end += 1
                if not others or not 0 < end - i < 2**15:
                    return 0, 0
                sign, magnitude, power = 0, np.uint64(i), end - i
            signs[count], magnitudes[count], powers[count] = sign, magnitude, power
            count, i = count + 1, _past_blanks(data, end, delimiter)
            if data[i] == delimiter:
                i = _past_blanks(data, i + 1, delimiter)
            elif data[i] != _NEWLINE and delimiter != _SPACE:
                return 0, 0
        columns, i = columns or count - before, i + 1
        if count != before and count - before != columns:
            return 0, 0
    return count, columns


@kernel
def _scale(
    signs: NDArray[np.int8],
    magnitudes: NDArray[np.uint64],
    powers: NDArray[np.int16],
    least: int,
    scales: kernels.Planes,
    out: kernels.Planes,
) -> None:
    """The balanced digits of each magnitude, signed and multiplied by scales[power − least]."""
    width, half = kernels.WIDTH, kernels.HALF
    for i in range(signs.size):
        # Halves of 42 and 22 bits, times digits of at most 2^20, sum to under 2^63.
        low = np.int64(magnitudes[i] & np.uint64((1 << 2 * width) - 1)) * signs[i]
        high = np.int64(magnitudes[i] >> np.uint64(2 * width)) * signs[i]
        row, carry, last, before = powers[i] - least, np.int64(0), np.int64(0), np.int64(0)
        for p in range(len(out)):
            digit = np.int64(scales[row, p] if p < scales.shape[1] else 0)
            total = carry + low * digit + high * before
            carry = (total + half) >> width
            out[p, i], before, last = total - (carry << width), last, digit
