"""Float formats as data, and the one rounding rule."""

from exact.formats.format import FORMATS, Format
from exact.formats.rounding import ROUNDINGS, round_floats, round_scaled, widen

__all__ = ["FORMATS", "ROUNDINGS", "Format", "round_floats", "round_scaled", "widen"]
