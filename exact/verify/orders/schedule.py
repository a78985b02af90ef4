"""A recipe whose matrix products can each be carried out in a way of their own."""

from collections.abc import Callable, Sequence
from itertools import count
from typing import Any, cast

from exact.arithmetic import Arithmetic, Value
from exact.errors import ExactError
from exact.floats import Floats, Order


class _Intercepted:
    positional = True  # calls are numbered, so a batch is not cut into chunks

    def __init__(self, floats: Floats, dot: Callable[..., Value]) -> None:
        self._floats, self._dot, self._calls = floats, dot, count()

    def dot(self, x: Value, w: Value, bias: Value | None = None) -> Value:
        return self._dot(next(self._calls), x, w, bias)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._floats, name)


def intercepted(floats: Floats, dot: Callable[..., Value]) -> Arithmetic:
    """For one forward pass: `floats`, but with dot(number of the call, x, w, bias) for its products."""
    return cast(Arithmetic, _Intercepted(floats, dot))


def scheduled(floats: Floats, orders: Sequence[Order]) -> Arithmetic:
    """For one forward pass: product number i follows orders[i]."""

    def dot(call: int, x: Value, w: Value, bias: Value | None) -> Value:
        if call >= len(orders):
            raise ExactError(f"these orders are for {len(orders)} products; replay them on their own network")
        return floats.derived(order=orders[call]).dot(x, w, bias)

    return intercepted(floats, dot) if orders else floats
