"""One record for each scalar function. Every arithmetic, operator and front end reads this table."""

from exact.errors import ExactError
from exact.functions.record import ScalarFunction
from exact.functions.table import FUNCTIONS

__all__ = ["FUNCTIONS", "ScalarFunction", "function_named"]


def function_named(name: str) -> ScalarFunction:
    if not isinstance(name, str) or name not in FUNCTIONS:
        raise ExactError(f"function is {name!r:.80}; choose from: {', '.join(FUNCTIONS)}")
    return FUNCTIONS[name]
