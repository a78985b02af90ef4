"""FLINT keeps one precision for the whole process, so threads that compute with balls take turns at it."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager

_turn = threading.RLock()
_thread = threading.local()


@contextmanager
def working_precision(bits: int) -> Iterator[None]:
    """`arb` works to this many bits inside, whatever our other threads do. Calls may nest.

    Other threads wait meanwhile, so do not wait for one of them inside, or yield from a generator.
    """
    from flint import ctx

    with _turn:
        outer, nested = ctx.prec, has_turn()
        try:
            ctx.prec, _thread.has_turn = bits, True
            yield
        finally:
            ctx.prec, _thread.has_turn = outer, nested


def has_turn() -> bool:
    """Whether this thread is inside `working_precision`."""
    return getattr(_thread, "has_turn", False)


def _after_fork() -> None:
    """The thread that held the lock may not exist in the child."""
    global _turn
    _turn = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
