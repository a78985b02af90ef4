"""Dense associative memories (Krotov and Hopfield), computed exactly."""

from exact.hopfield.memory import Hopfield
from exact.hopfield.numbers import ExpSum
from exact.hopfield.stability import capacity

__all__ = ["ExpSum", "Hopfield", "capacity"]
