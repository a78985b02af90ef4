"""While a saved result is recomputed, no file is written, and no code runs unless the user named it again.

The writer and the script runner ask here, so this holds for every command and whatever the result says.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path

from exact.errors import ExactError

_CODE: ContextVar[Sequence[str] | None] = ContextVar("code", default=None)


@contextmanager
def rechecking(code: Sequence[str] | None) -> Iterator[None]:
    """`code` has the files, folders and MODULE:NAME functions that may run. None lifts both rules."""
    token = _CODE.set(code)
    try:
        yield
    finally:
        _CODE.reset(token)


def is_rechecking() -> bool:
    return _CODE.get() is not None


def check_named(code: Path | str) -> None:
    """Refuses a script's path, or a MODULE:NAME, that only the saved result names."""
    if (named := _CODE.get()) is None or code in named:
        return
    places = (Path(each.partition(".py:")[0] + ".py" * (".py:" in each)).resolve() for each in named if each)
    if not (isinstance(code, Path) and any(map(code.resolve().is_relative_to, places))):
        raise ExactError(f"this result came from running {code}; if you trust that code, name it with --code")
