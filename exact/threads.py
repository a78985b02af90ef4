"""Spreads independent jobs over the cores. Results never depend on how many there are."""

import os
import threading
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextvars import copy_context
from functools import cache
from typing import Any, TypeVar

from exact.float_mode import check_float_mode
from exact.precision import has_turn

T = TypeVar("T")
R = TypeVar("R")

TILE = 2**20
"""The weights that are converted at once."""

_busy = threading.Lock()


def workers() -> int:
    """As many threads as BLAS may use, so that OMP_NUM_THREADS and threadpoolctl govern both."""
    return max((int(library.num_threads) for library in _blas().lib_controllers), default=os.cpu_count() or 1)


def spread(function: Callable[[T], R], jobs: Sequence[T]) -> list[R]:
    """`map` on threads, for functions that release the GIL. Inside it BLAS runs on one thread per job.

    A call made while another is running (from one of its jobs, or from the user's threads) runs serially.
    So does one inside `working_precision`, where a job on another thread could wait for ever.
    """
    check_float_mode()  # new threads would inherit it
    if len(jobs) < 2 or has_turn() or (count := workers()) < 2 or not _busy.acquire(blocking=False):
        return [function(job) for job in jobs]
    try:
        with _blas().limit(limits=1):
            return _share(function, jobs, count)
    finally:
        _busy.release()


def _share(function: Callable[[T], R], jobs: Sequence[T], count: int) -> list[R]:
    """This thread takes jobs too, so a short call does not wait for another to wake."""
    waiting, results = deque(enumerate(jobs)), {}

    def work() -> None:
        try:
            while True:
                try:
                    index, job = waiting.popleft()
                except IndexError:
                    return
                results[index] = function(job)
        finally:
            waiting.clear()  # after an error or an interrupt, the others stop too

    pool = _pool(count - 1, os.getpid())  # the context carries NumPy's error state
    others = [pool.submit(copy_context().run, work) for _ in range(min(count, len(jobs)) - 1)]
    try:
        work()
    finally:
        wait(started := [other for other in others if not other.cancel()])
    for other in started:
        other.result()
    return [results[index] for index in range(len(jobs))]


def spans(length: int, most: int) -> list[slice]:
    """Near-equal slices that cover range(length), none longer than `most`."""
    count = -(-length // max(most, 1))
    return [slice(length * i // count, length * (i + 1) // count) for i in range(count)]


def tiles(shape: Sequence[int]) -> list[Any]:
    """Indices that take a matrix of weights some rows at a time, and anything else whole."""
    if len(shape) != 2 or shape[0] * shape[1] <= TILE:
        return [...]
    return spans(shape[0], TILE // shape[1])


@cache
def _pool(count: int, process: int) -> ThreadPoolExecutor:
    """Keyed by process, because threads do not survive a fork."""
    return ThreadPoolExecutor(count, thread_name_prefix="exact")


@cache
def _blas() -> Any:
    import numpy  # noqa: F401  (loads the BLAS that the controller looks for)
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")
