"""Dense associative memories (Krotov and Hopfield), computed exactly."""

from exact.nets.hopfield.memory import Hopfield
from exact.nets.hopfield.numbers import ExpSum
from exact.nets.hopfield.stability import capacity

__all__ = ["ExpSum", "Hopfield", "capacity"]
