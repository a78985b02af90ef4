"""Runs independent jobs here, or on Dask. Results come back in order either way."""

import socket
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from itertools import islice
from typing import Any, TypeVar

from exact.errors import ExactError

S = TypeVar("S")
J = TypeVar("J")
R = TypeVar("R")

WAVE = 64
"""Jobs sent to a cluster at a time, so that a long batch is never held whole."""


def run_jobs(
    function: Callable[[S, J], R], shared: S, jobs: Iterable[J], scheduler: Any = None
) -> Iterator[R]:
    """function(shared, job) for each job. `scheduler` is None, a Dask client or cluster, or an address."""
    if scheduler is None:
        yield from (function(shared, job) for job in jobs)
        return
    with client_of(scheduler) as client:
        from dask import delayed

        # Data travels inside the task graph, so the scheduler can send it again if a worker dies.
        common, waiting = delayed(shared, traverse=False), iter(jobs)
        while wave := list(islice(waiting, WAVE)):
            tasks = [delayed(function)(common, delayed(job, traverse=False)) for job in wave]
            yield from client.gather(client.compute(tasks))


@contextmanager
def client_of(scheduler: Any) -> Iterator[Any]:
    try:
        from distributed import Client
        from distributed.comm import get_address_host_port
    except ImportError:
        raise ExactError("a scheduler needs Dask; install exact-nn with its `dask` extra") from None
    if isinstance(scheduler, Client):
        yield scheduler
        return
    try:
        if isinstance(scheduler, str) and scheduler.partition("://")[0] in ("tcp", "tls", scheduler):
            # A Client that fails to start leaves a traceback behind it, so knock first.
            socket.create_connection(get_address_host_port(scheduler), timeout=10).close()
        client = Client(scheduler, timeout=10, set_as_default=False)
    except (OSError, TypeError, ValueError) as error:
        raise ExactError(
            f"no Dask scheduler at {scheduler} ({error}); give one like tcp://HOST:8786"
        ) from None
    with client:
        yield client
