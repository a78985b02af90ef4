"""Numba kernels, cached on disk. Import this only from modules that are themselves imported on demand."""

import hashlib
import logging
import os
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from numba.core import event
from platformdirs import user_cache_path

F = TypeVar("F", bound=Callable[..., Any])

_PACKAGE = Path(__file__).parent
_uncached: list[object] = []


def kernel(function: F) -> F:
    """Compile on first use, without the GIL and without any licence to reorder float arithmetic."""
    options = {"nogil": True, "error_model": "numpy"}
    users_folder = numba.config.CACHE_DIR
    numba.config.CACHE_DIR = str(_cache_folder())
    try:
        return cast(F, numba.njit(cache=True, **options)(function))
    except RuntimeError:  # no folder can be written, so compile in every process
        _uncached.append(function)
        return cast(F, numba.njit(**options)(function))
    finally:
        numba.config.CACHE_DIR = users_folder


def inline(function: F) -> F:
    """A scalar step that kernels call. LLVM inlines it, so that their loops can vectorise."""
    return cast(F, numba.njit(forceinline=True, error_model="numpy")(function))


@cache
def _cache_folder() -> Path:
    """A folder named after the source of all the kernels.

    Numba notices a change to a kernel's own file only, and would keep a stale copy of its callees.
    """
    digest = hashlib.sha256()
    for path in sorted(_PACKAGE.rglob("*.py")):
        if b"exact.compiled" in (source := path.read_bytes()):
            digest.update(source)
    root = os.environ.get("NUMBA_CACHE_DIR") or user_cache_path("exact-nn")
    return Path(root, digest.hexdigest()[:16])


@cache
def _announce() -> None:
    later = "set NUMBA_CACHE_DIR to a writable folder to keep them" if _uncached else "later runs reuse them"
    logging.getLogger("exact").warning("exact: compiling kernels for this machine; %s", later)


class _Announcer(event.Listener):  # type: ignore[misc]
    def on_start(self, compilation: Any) -> None:
        if str(compilation.data["dispatcher"].py_func.__module__).startswith("exact."):
            _announce()

    def on_end(self, compilation: Any) -> None:
        pass


event.register("numba:compile", _Announcer())
