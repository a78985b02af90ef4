"""Symbolic arithmetics, and proofs. Importing this package does not import SymPy; its other modules do."""

from exact.symbolic.declare import Theorem, theorem
from exact.symbolic.proof import FloatGap, Proof, Proofs, ProofStep, Reading, Status

__all__ = ["FloatGap", "Proof", "ProofStep", "Proofs", "Reading", "Status", "Theorem", "theorem"]
