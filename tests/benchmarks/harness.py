"""What a benchmark module is made of. Each `<subject>.py` beside this file has a `cases()` generator."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from unittest.mock import patch


@dataclass(frozen=True)
class Case:
    """`ours` and `theirs` do the same job. The ratio is their time over ours, and should reach `target`.

    "At most 3× the cost of" is a target of 1/3. A peer that is only there for scale has none.
    """

    name: str
    ours: Callable[[], object]
    peer: str = ""
    theirs: Callable[[], object] | None = None
    target: float | None = 2


class Process:
    """A fresh Python process to time, such as Process("-m", "exact", "--help")."""

    def __init__(self, *args):
        self.args = [sys.executable, *map(str, args)]

    def __call__(self):
        done = subprocess.run(
            self.args, cwd=scratch(), stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True
        )
        if done.returncode not in (0, 1, 3) or "Traceback" in done.stderr:
            raise RuntimeError(f"{self.args} failed: {done.stderr}")

    @property
    def peak(self):
        """Measured through a small go-between, since a child starts with its parent's peak as its own."""
        script = (
            "import resource, subprocess, sys; subprocess.run(sys.argv[1:], capture_output=True);"
            "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
        )
        return 1024 * int(subprocess.check_output([sys.executable, "-c", script, *self.args], cwd=scratch()))


class Cold(Process):
    """Each run starts with an empty kernel cache."""

    def __call__(self):
        with tempfile.TemporaryDirectory() as folder, patch.dict(os.environ, NUMBA_CACHE_DIR=folder):
            super().__call__()


def command(*args):
    return Process("-m", "exact", *args)


@cache
def _scratch():
    return tempfile.TemporaryDirectory()


def scratch():
    """A folder for the files that commands read and write."""
    return Path(_scratch().name)


def data():
    """The folder of outside test files, or None."""
    folder = os.environ.get("EXACT_TEST_DATA")
    return Path(folder).resolve() if folder else None
