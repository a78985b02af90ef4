"""Float formats as data. Every value of every format is also a float64."""

import math
import re
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from typing import Any, Literal, TypeAlias

import numpy as np

from exact.errors import ExactError, LimitError

Overflow: TypeAlias = Literal["infinity", "nan", "saturate"]


@dataclass(frozen=True, repr=False)
class Format:
    """The numbers ±m·2^(e − precision + 1) with m < 2^precision and emin ≤ e ≤ emax, up to `largest`.

    Get one from `Format.of` or `Format.custom`. `Format.of(format.name)` gives it back.
    """

    name: str
    precision: int
    emin: int
    emax: int
    largest: float
    container: str = field(compare=False)
    """The name of the standard format whose dtype holds the values."""
    overflow: Overflow = "infinity"
    subnormals: bool = True
    """If false, a result below 2^emin after rounding to `precision` bits is a zero, as on x86."""
    has_nan: bool = True
    signed_zero: bool = True

    @staticmethod
    def of(what: object) -> "Format":
        """From a name such as "bfloat16", "e5m7" or "float32+ftz", or a NumPy, ml_dtypes or torch dtype."""
        if isinstance(what, Format):
            return what
        if isinstance(what, str):
            return _parse(what)
        if isinstance(what, np.dtype | type):
            return _of_dtype(what)
        if type(what).__module__ == "torch":
            return _parse(str(what).removeprefix("torch."))
        raise _unknown(what)

    @staticmethod
    def custom(
        precision: int, emin: int, emax: int, *, subnormals: bool = True, overflow: Overflow = "infinity"
    ) -> "Format":
        """`precision` counts the leading bit, and 2^emin is the least normal number."""
        if not all(isinstance(number, int | np.integer) for number in (precision, emin, emax)):
            raise ExactError(f"precision, emin and emax are {precision!r}, {emin!r}, {emax!r}; give integers")
        return _custom(int(precision), int(emin), int(emax)).variant(subnormals=subnormals, overflow=overflow)

    def variant(self, *, subnormals: bool | None = None, overflow: Overflow | None = None) -> "Format":
        """The same numbers, with another treatment of underflow or overflow."""
        base = _parse(self.name.partition("+")[0])
        if not isinstance(subnormals, bool | np.bool_ | None):
            raise ExactError(f"subnormals is {subnormals!r:.80}; give True or False")
        subnormals = self.subnormals if subnormals is None else bool(subnormals)
        overflow = overflow or self.overflow
        allowed = dict.fromkeys([base.overflow, *["nan"] * base.has_nan, "saturate"])
        if not isinstance(overflow, str) or overflow not in allowed:
            raise ExactError(f"{base} cannot overflow to {overflow!r}; choose from: {', '.join(allowed)}")
        name = base.name + "+ftz" * (not subnormals) + f"+{overflow}" * (overflow != base.overflow)
        return replace(base, name=name, subnormals=subnormals, overflow=overflow)

    @cached_property
    def dtype(self) -> np.dtype[Any]:
        return dtype_named(self.container)

    @property
    def unit_roundoff(self) -> float:
        """u = 2^−precision, the greatest relative error of rounding a normal number to nearest."""
        return math.ldexp(1, -self.precision)

    @property
    def smallest(self) -> float:
        """The least positive value."""
        return math.ldexp(1, self.emin - (self.precision - 1) * self.subnormals)

    def holds(self, other: "Format") -> bool:
        """Whether rounding to this format leaves every value of the other unchanged, special ones too."""
        return (
            self.precision >= other.precision
            and self.largest >= other.largest
            and self.smallest <= other.smallest
            and self.emin - self.precision <= other.emin - other.precision
            and (self.overflow == "infinity" or other.overflow != "infinity")
            and self.has_nan >= other.has_nan
            and self.signed_zero >= other.signed_zero
        )

    def __hash__(self) -> int:
        return hash(self.name)

    def __str__(self) -> str:
        return self.name

    def __repr__(self) -> str:
        return f"Format.of({self.name!r})"


def dtype_named(name: str) -> np.dtype[Any]:
    """NumPy's or ml_dtypes' type. The latter is slow to import, so it waits until it is needed."""
    if name not in np.sctypeDict:
        import ml_dtypes  # noqa: F401  (adds its names)
    return np.dtype(np.sctypeDict[name])


def _make(name: str, precision: int, emin: int, emax: int, lost: int = 0, **more: Any) -> Format:
    """`lost` counts the codes at the top of the last binade that are not numbers."""
    largest = math.ldexp(2**precision - 1 - lost, emax - precision + 1)
    return Format(name, precision, emin, emax, largest, **{"container": name, **more})


FORMATS = {
    format.name: format
    for format in (
        _make("float64", 53, -1022, 1023),
        _make("float32", 24, -126, 127),
        _make("tf32", 11, -126, 127, container="float32"),
        _make("float16", 11, -14, 15),
        _make("bfloat16", 8, -126, 127),
        _make("float8_e4m3fn", 4, -6, 8, lost=1, overflow="nan"),
        _make("float8_e5m2", 3, -14, 15),
        _make("float8_e4m3", 4, -6, 7),
        _make("float8_e3m4", 5, -2, 3),
        _make("float8_e4m3fnuz", 4, -7, 7, overflow="nan", signed_zero=False),
        _make("float8_e4m3b11fnuz", 4, -10, 4, overflow="nan", signed_zero=False),
        _make("float8_e5m2fnuz", 3, -15, 15, overflow="nan", signed_zero=False),
        _make("float6_e2m3fn", 4, 0, 2, overflow="saturate", has_nan=False),
        _make("float6_e3m2fn", 3, -2, 4, overflow="saturate", has_nan=False),
        _make("float4_e2m1fn", 2, 0, 2, overflow="saturate", has_nan=False),
    )
}
"""The standard formats, by name."""


def _custom(precision: int, emin: int, emax: int) -> Format:
    name = f"p{precision}emin{emin}emax{emax}"
    if precision < 2 or emin > emax:
        raise ExactError(f"format {name}: give a precision of at least 2, and emin no greater than emax")
    if precision > 53 or emin < -1022 or emax > 1023:
        raise LimitError(f"format {name} exceeds float64; keep precision ≤ 53, emin ≥ -1022 and emax ≤ 1023")
    for known in FORMATS.values():
        if (known.precision, known.emin, known.emax, known.overflow) == (precision, emin, emax, "infinity"):
            return known
    if emin == 1 - emax and emax & (emax + 1) == 0:
        name = f"e{emax.bit_length() + 1}m{precision - 1}"
    fits = precision <= 24 and emin >= -126 and emax <= 127
    return _make(name, precision, emin, emax, container="float32" if fits else "float64")


@lru_cache(maxsize=1024)
def _parse(text: str) -> Format:
    name, *flags = text.strip().split("+")
    if name in FORMATS:
        format = FORMATS[name]
    elif match := re.fullmatch(r"e([1-9][0-9]?)m([0-9]{1,4})", name):
        emax = 2 ** (int(match[1]) - 1) - 1
        format = _custom(int(match[2]) + 1, 1 - emax, emax)
    elif match := re.fullmatch(r"p([0-9]{1,4})emin(-?[0-9]{1,9})emax(-?[0-9]{1,9})", name):
        format = _custom(*map(int, match.groups()))
    else:
        raise _unknown(text)
    for flag in flags:
        if flag == "ftz":
            format = format.variant(subnormals=False)
        elif flag in ("saturate", "nan"):
            format = format.variant(overflow="nan" if flag == "nan" else "saturate")
        else:
            raise ExactError(f"format {text!r}: +{flag} is unknown; use +ftz, +saturate or +nan")
    return format


@lru_cache(maxsize=64)
def _of_dtype(dtype: Any) -> Format:
    try:
        return _parse(np.dtype(dtype).name)
    except TypeError:
        raise _unknown(dtype) from None


def _unknown(what: object) -> ExactError:
    return ExactError(
        f"{what!r:.80} is not a float format; use one of {', '.join(FORMATS)}, "
        "or a custom one such as e5m7 or p8emin-14emax15"
    )
