"""Signs that a result changed form after the kernel made it: it was widened, or printed with few digits."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from exact.formats import FORMATS, Format
from exact.verify.bounds.interval import Doubles, doubles, rounded
from exact.verify.check.declaration import fits
from exact.verify.check.findings import Conclusion, Finding
from exact.verify.residuals import Mask, spacing

HOMES = "float8_e5m2", "float8_e4m3fn", "bfloat16", "float16", "float32"


def narrower_homes(observed: NDArray[Any], format: Format) -> list[Format]:
    """The usual narrower formats that hold every value, narrowest first."""
    homes = [FORMATS[name] for name in HOMES]
    return [home for home in homes if home != format and format.holds(home) and fits(observed, home)]


def is_widened(observed: NDArray[Any], home: Format) -> bool:
    """Whether fitting a narrower format is more than chance. Any format holds 0, 1 and 1024."""
    seen, bits = doubles(observed[: 2**16]), min(4, home.precision - 1)
    return len(np.unique(np.abs(seen[np.isfinite(seen) & _is_longer(seen, bits)]))) >= 2


def _is_longer(values: Doubles, bits: int) -> Mask:
    return np.asarray(np.frexp(values)[0] * 2.0**bits % 1 != 0)


def printed(observed: NDArray[Any], finding: Finding, format: Format) -> Conclusion | None:
    """Inconclusive, if the values are short decimals and nothing but their lost digits is amiss."""
    some = np.unique(doubles(observed[:256]))
    if not np.isfinite(some).all():
        return None
    for style, noun in ("f", "decimal places"), ("g", "significant digits"):
        for digits in range(1, math.ceil(format.precision * math.log10(2)) + 6 * (style == "f")):
            if (rounded(np.array([float(f"{v:.{digits}{style}}") for v in some]), format) == some).all():
                break
        else:
            continue

        def unit(values: Doubles, digits: int = digits, fixed: bool = style == "f") -> Doubles:
            return 10.0 ** (
                (np.zeros_like(values) if fixed else np.floor(np.log10(np.abs(values))) + 1) - digits
            )

        # A value that is a short binary fraction too, such as 0.5, is no evidence.
        telling = some[_is_longer(some, format.precision - 4)]
        bits = np.log2(np.maximum(unit(telling) / spacing(telling, format), 1)).sum()
        seen = doubles(observed)
        if (
            bits >= 8 + 4 * (len(some) > 8)
            and (np.abs(seen - finding.reference) <= 0.51 * unit(seen) + finding.atol).all()
        ):
            detail = f"Every value has {digits} {noun}, too few for {format}. Save the array, or hex floats."
            return Conclusion(
                "inconclusive",
                "it is right to the digits given, and those could hide a fault",
                {"too few digits": detail},
            )
    return None
