"""Sizes that stand for every positive integer.

Code may ask whether two sizes are equal. It is told no, and the question is kept, so that a proof for
all sizes can run again with the answer yes. Any other question about a size stops the run.
"""

from numbers import Number
from typing import Any, NoReturn

from exact.symbolic.field import Run


class Sizes(Run):
    def __init__(self) -> None:
        super().__init__()
        self.denied: set[tuple[str, str | int]] = set()
        """Each size that was said to differ from another size, or from a number."""


class Size:
    __hash__ = None  # type: ignore[assignment]
    __array_ufunc__ = None

    def __init__(self, run: Sizes, name: str) -> None:
        self.run, self.name = run, name

    def __eq__(self, other: Any) -> bool:
        if isinstance(other, Size):
            if other.name != self.name:
                self.run.denied.add((max(self.name, other.name), min(self.name, other.name)))
            return other.name == self.name
        if isinstance(other, Number):
            if (number := self.run.number(other)) >= 1 and number.q == 1:
                self.run.denied.add((self.name, int(number.p)))
        elif other is not None and not isinstance(other, str):
            self._refuse()
        return False

    def _refuse(self, *_: object) -> NoReturn:
        self.run.stuck(f"computes with the size {self.name}")

    __index__ = __float__ = __lt__ = __le__ = __gt__ = __ge__ = __neg__ = __pow__ = __mod__ = _refuse
    __add__ = __radd__ = __sub__ = __rsub__ = __floordiv__ = __truediv__ = __rtruediv__ = _refuse

    def __mul__(self, other: Any) -> Any:
        return other * self if hasattr(other, "arrange") else self._refuse()

    __rmul__ = _refuse

    def __repr__(self) -> str:
        return self.name
