"""A time limit that holds for users' code too: it may loop or sleep, in any thread, on any platform."""

import contextvars
import ctypes
import sys
import threading
import time
from collections.abc import Callable
from typing import Any, TypeVar, cast

T = TypeVar("T")

_POLL = 0.05


class OutOfTime(Exception):
    pass


class _Stop(BaseException):
    """Raised inside the worker. `except Exception` does not catch it."""


class _Worker(threading.Thread):
    def __init__(self, job: Callable[[], Any], seconds: float) -> None:
        super().__init__(name="exact-prove", daemon=True)
        self.job, self.deadline = job, time.monotonic() + seconds
        self.context = contextvars.copy_context()
        self.ended: list[tuple[Any, BaseException | None]] = []

    def run(self) -> None:
        try:
            try:
                self.ended.append((self.context.run(self.job), None))
            except BaseException as error:
                self.ended.append((None, error))
        except _Stop:  # it came just as the job ended
            pass

    def stop(self) -> None:
        """A call that is blocked outside Python is left behind, and stops when it returns."""
        if self.ended:
            return
        report = sys.unraisablehook  # Python prints and drops a stop that lands in a finalizer
        sys.unraisablehook = lambda lost: lost.exc_type is _Stop or report(lost)
        try:
            for _ in range(4):
                if not self.ended:
                    ctypes.pythonapi.PyThreadState_SetAsyncExc(
                        ctypes.c_ulong(self.ident or 0), ctypes.py_object(_Stop)
                    )
                    self.join(2 * _POLL)
        finally:
            sys.unraisablehook = report


def timeout_reason(seconds: float) -> str:
    return f"the time limit of {round(seconds, 1) or seconds:g} s ran out; raise it, or use smaller shapes"


def remaining() -> float | None:
    """The seconds left to the `within` that this code runs in, if it runs in one."""
    worker = threading.current_thread()
    return worker.deadline - time.monotonic() if isinstance(worker, _Worker) else None


def within(seconds: float, job: Callable[[], T], grace: float = 0) -> T:
    """The job's result or its exception; or `OutOfTime`, and the job is stopped."""
    if seconds <= 0:
        raise OutOfTime
    worker = _Worker(job, seconds)
    worker.start()
    try:
        while not worker.ended:  # short waits, so that this thread can be stopped in turn
            if (left := worker.deadline + grace - time.monotonic()) <= 0:
                raise OutOfTime
            worker.join(min(left, _POLL))
    finally:
        worker.stop()
    result, error = worker.ended[0]
    if error:
        raise error
    return cast(T, result)
