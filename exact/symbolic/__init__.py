"""Symbolic arithmetics, and proofs. Importing this package does not import SymPy; its other modules do."""

from exact.symbolic.declare import Theorem, theorem
from exact.symbolic.proof import FloatGap, Proof, Proofs, Status, Step

__all__ = ["FloatGap", "Proof", "Proofs", "Status", "Step", "Theorem", "theorem"]
