"""What a neural network computes exactly, and how far floats stray from that.

Names are imported on first use, so `import exact` costs nothing.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__version__ = "0.1.0"

if TYPE_CHECKING:
    from exact.errors import ExactError as ExactError

_HOMES = {
    "exact.errors": ("ExactError", "LimitError", "UndecidedError"),
    "exact.files.models": ("load", "save"),
    "exact.floats": ("Floats", "Order"),
    "exact.formats": ("Format",),
    "exact.nets.hopfield": ("Hopfield",),
    "exact.nets.lora": ("lora",),
    "exact.nets.net": ("Layer", "Net"),
    "exact.rational": ("Array", "array", "fractions"),
    "exact.rational.enclosure": ("Enclosure",),
    "exact.symbolic": ("Proof", "theorem"),
    "exact.verify.check": ("check",),
    "exact.verify.diff": ("diff",),
    "exact.verify.equivalence": ("equivalent",),
    "exact.verify.equivalence.boxes": ("largest_difference",),
    "exact.verify.equivalence.regions": ("region_map",),
    "exact.verify.orders": ("extremes",),
    "exact.verify.reveal": ("reveal",),
    "exact.verify.theorems": ("prove",),
    "exact.verify.ulps": ("step_distance", "ulps"),
    "exact.verify.network": ("compare",),
    "exact.verify.run": ("run",),
}
__all__ = sorted(name for names in _HOMES.values() for name in names)


def __getattr__(name: str) -> Any:
    for home, names in _HOMES.items():
        if name in names:
            value = globals()[name] = getattr(import_module(home), name)
            return value
    raise AttributeError(f"module 'exact' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
