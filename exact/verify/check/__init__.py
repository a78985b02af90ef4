"""Bug or rounding? A verdict on a kernel's output, with no tolerance to choose. docs/check.md explains it."""

from exact.verify.check.entry import check
from exact.verify.check.records import Check, Element, LayerChecks, Tolerance, Verdict

__all__ = ["Check", "Element", "LayerChecks", "Tolerance", "Verdict", "check"]
