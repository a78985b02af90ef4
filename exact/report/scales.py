"""Where values go on an axis, and what its ticks say.

Values are moved and scaled to be near 1, so that results may differ only in their last bit, or reach 1e308.
"""

import math
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from exact.arithmetic import Doubles
from exact.report import numbers


@dataclass(frozen=True)
class Scale:
    limits: tuple[float, float]
    ticks: dict[float, str]
    origin: float = 0
    unit: float = 1
    log: bool = False

    def place(self, values: Doubles) -> Doubles:
        """NaN for a value that the axis cannot show."""
        with np.errstate(all="ignore"):
            places = np.log10(values) if self.log else (values - self.origin) / self.unit
        return np.where(np.isfinite(places), places, np.nan)

    def title(self, label: str) -> str:
        if self.origin:
            return f"{label} (offset from {numbers.floating(self.origin).removesuffix('.0')})"
        return f"{label} (log scale)" if self.log else label


def linear(values: Doubles, zero: bool = False, bar: float = 0) -> Scale:
    """`zero` keeps zero on the axis, and `bar` is the width of a bar that stands on each value."""
    finite = np.append(values[np.isfinite(values)], [0.0] * zero)
    low, high = (float(finite.min()), float(finite.max())) if finite.size else (0.0, 1.0)
    origin = 0.0
    if 0 < high - low < 1e-4 * max(-low, high):  # count from the plainest number among the values
        rounded = (float(f"{low / 2 + high / 2:.{digits}e}") for digits in range(17))
        origin = next(number for number in rounded if low <= number <= high)
    reach = max(abs(low - origin), abs(high - origin)) or 1
    power = max(math.floor(math.log10(reach)), -307)
    start, end = (low - origin) / 10.0**power, (high - origin) / 10.0**power
    room = (end - start) * 0.04 + bar / 2 / 10.0**power if end > start else 1
    limits = (start if zero and not start else start - room), end + room
    whole = power == 0 and bool((finite == np.round(finite)).all())
    ticks = {float(t): numbers.measure(t * Fraction(10) ** power, 7) for t in _round_numbers(*limits, whole)}
    return Scale(limits, ticks, origin, 10.0**power)


def _round_numbers(low: float, high: float, whole: bool) -> list[Fraction]:
    """The multiples of 1, 2 or 5 times a power of ten that cut the range into at most five parts."""
    least = max((high - low) / 5, whole)
    power = Fraction(10) ** math.floor(math.log10(least))
    step = next(digit * power for digit in (1, 2, 5, 10, 20) if digit * power >= least)
    return [i * step for i in range(math.ceil(low / step), math.floor(high / step) + 1)]


def logarithmic(values: Doubles) -> Scale:
    powers = np.log10(values[np.isfinite(values) & (values > 0)])
    if not powers.size:
        return linear(values, zero=True)
    low, high = math.floor(powers.min() - 0.1), math.ceil(powers.max())
    ticks = range(low, high + 1, math.ceil((high - low) / 6))
    labels = {float(t): numbers.measure(Fraction(10) ** t) if -3 <= t <= 4 else f"1e{t}" for t in ticks}
    return Scale((low, high + (high - low) * 0.03), labels, log=True)


def categories(names: list[str], most: int) -> Scale:
    """One place for each name. At most `most` of them are labelled."""
    step = math.ceil(len(names) / most) or 1
    labels = {
        float(i): n if len(n) <= 24 else f"{n[:9]}…{n[-14:]}" for i, n in enumerate(names) if i % step == 0
    }
    return Scale((-0.6, max(len(names), 1) - 0.4), labels)
