"""Integer formats as data. One rounds as a float format does whose every value is subnormal."""

import re
from dataclasses import dataclass
from typing import Any

import numpy as np

from exact.errors import ExactError
from exact.formats.format import Format


@dataclass(frozen=True)
class Integers:
    """The whole numbers of 2 to 32 bits, in two's complement if signed. Overflow saturates."""

    bits: int
    signed: bool = True

    @property
    def least(self) -> int:
        return -(1 << self.bits - 1) if self.signed else 0

    @property
    def largest(self) -> int:
        return self.least + (1 << self.bits) - 1

    @property
    def middle(self) -> int:
        """The zero point of a symmetric scheme."""
        return self.least + (1 << self.bits - 1)

    @property
    def dtype(self) -> np.dtype[Any]:
        """The narrowest of NumPy's own types that holds the values."""
        return np.min_scalar_type(self.least if self.signed else self.largest)

    @property
    def grid(self) -> Format:
        """A float format whose values under 2^41 are the whole numbers."""
        return Format.custom(41, 40, 41, overflow="saturate")

    @property
    def name(self) -> str:
        return f"{'u' * (not self.signed)}int{self.bits}"

    def __str__(self) -> str:
        return self.name


def element_of(what: object) -> Format | Integers:
    """The format of a tensor's codes: from a name such as "int4" or "float8_e4m3fn", or a dtype."""
    if isinstance(what, Format | Integers):
        return what
    name = np.dtype(what).name if isinstance(what, np.dtype | type) else str(what).removeprefix("torch.")
    if name in ("e4m3", "e2m1", "e2m3", "e3m2"):
        usual = f"float{int(name[1]) + int(name[3]) + 1}_{name}fn"
        raise ExactError(f"{name} has infinities, and a lower maximum than the format in use; write {usual}")
    if not (match := re.fullmatch(r"(u?)int([0-9]{1,9})", name)):
        return Format.of(name)
    if not 2 <= int(match[2]) <= 32:
        raise ExactError(f"{name} is not an integer format; give one of 2 to 32 bits")
    return Integers(int(match[2]), not match[1])
