"""Signs that a result changed form after the kernel made it: it was widened, or printed with few digits."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from exact.arithmetic import Doubles
from exact.formats import FORMATS, Format
from exact.verify.bounds.interval import doubles, rounded
from exact.verify.check.declaration import fits
from exact.verify.check.findings import Conclusion, Finding
from exact.verify.residuals import Mask, spacing

SHORT = "it is right to the digits given, and those could hide a fault"
USUAL_FORMATS = "float8_e5m2", "float8_e4m3fn", "bfloat16", "float16", "float32"


def narrower_formats(observed: NDArray[Any], format: Format) -> list[Format]:
    """The usual narrower formats that hold every value, narrowest first."""
    formats = [FORMATS[name] for name in USUAL_FORMATS]
    return [each for each in formats if each != format and format.holds(each) and fits(observed, each)]


def is_widened(observed: NDArray[Any], narrower: Format) -> bool:
    """Whether fitting a narrower format is more than chance. Any format holds 0, 1 and 1024."""
    seen, bits = doubles(observed[: 2**16]), min(4, narrower.precision - 1)
    return len(np.unique(np.abs(seen[np.isfinite(seen) & _is_longer(seen, bits)]))) >= 2


def _is_longer(values: Doubles, bits: int) -> Mask:
    return np.asarray(np.frexp(values)[0] * 2.0**bits % 1 != 0)


def printed(observed: NDArray[Any], finding: Finding, format: Format) -> Conclusion | None:
    """Inconclusive, if the values are short decimals and nothing but their lost digits is amiss."""
    some = np.unique(doubles(observed[:256]))
    if not np.isfinite(some).all():
        return None
    seen, enough = doubles(observed), math.ceil(format.precision * math.log10(2))
    for style, noun, limit in ("f", "decimal places", enough + 6), ("g", "significant digits", enough):
        digits = next((n for n in range(1, limit) if _survive_printing(some, f".{n}{style}", format)), 0)
        if not digits:
            continue
        # A value that is a short binary fraction too, such as 0.5, is no evidence.
        long = some[_is_longer(some, format.precision - 4)]
        lost_bits = np.log2(np.maximum(_last_place(long, digits, style) / spacing(long, format), 1)).sum()
        allowed = 0.51 * _last_place(seen, digits, style) + finding.atol
        if lost_bits >= 8 + 4 * (len(some) > 8) and (np.abs(seen - finding.reference) <= allowed).all():
            detail = f"Every value has {digits} {noun}, too few for {format}. Save the array, or hex floats."
            return Conclusion("inconclusive", SHORT).with_cause("too few digits", detail)
    return None


def _survive_printing(values: Doubles, specification: str, format: Format) -> bool:
    return np.array_equal(rounded(np.array([float(f"{v:{specification}}") for v in values]), format), values)


def _last_place(values: Doubles, digits: int, style: str) -> Doubles:
    leading = np.zeros_like(values) if style == "f" else np.floor(np.log10(np.abs(values))) + 1
    return 10.0 ** (leading - digits)
