"""A captured graph is its code's function only along the path that the recorded run took."""

from exact.arithmetic import Arithmetic, Value
from exact.errors import GuardError
from exact.nets.operators.operands import is_blank

CONDITION = "a condition"
"""What a guard `reads` if the code only branched on it, and took no number from it."""


def guard(ar: Arithmetic, x: Value, condition: Value, *, reads: str = "a value") -> Value:
    """x, if the condition is true throughout."""
    if not (is_blank(x) or condition.all()):
        raise GuardError(
            f"the graph does not hold for this input: its code read {reads}, and here that differs; "
            "load the code with this input as its example"
        )
    return x
