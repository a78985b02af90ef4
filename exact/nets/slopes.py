"""The derivative of each smooth elementwise step, under any arithmetic. A function's is in its record."""

from collections.abc import Callable, Sequence

from exact.arithmetic import Arithmetic, Value, reshape
from exact.functions import FUNCTIONS
from exact.nets.operators.formulas import Formula

_RULES: dict[str, tuple[Callable[[Formula, Formula, Formula], Formula], ...]] = {
    "multiply": (lambda a, b, y: b, lambda a, b, y: a),
    "square": (lambda a, b, y: 2 * a,),
    "divide": (lambda a, b, y: 1 / b, lambda a, b, y: -y / b),
    "power": (lambda a, b, y: b * a ** (b - 1), lambda a, b, y: y * abs(a).apply("log")),
    "exp": (lambda a, b, y: y,),  # as its record has it, and already at hand
}
"""For y = step(a, b), the derivatives by a and by b."""


def slope(ar: Arithmetic, step: str, place: int, operands: Sequence[Value], result: Value) -> Value:
    """By the operand in this place. `step` is a method of the arithmetic, or a function's name."""
    rank = len(result.shape)
    a, b, y = (
        Formula(ar, reshape(x, (1,) * (rank - len(x.shape)) + tuple(x.shape)))
        for x in (operands[0], operands[-1], result)
    )
    return (_RULES[step][place](a, b, y) if step in _RULES else FUNCTIONS[step].derivative(a)).value
