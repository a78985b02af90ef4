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
    The page lists the `main` cases, and any other that misses a target.
    """

    name: str
    ours: Callable[[], object]
    peer: str = ""
    theirs: Callable[[], object] | None = None
    target: float | None = 2
    main: bool = False
    most_seconds: float | None = None
    most_bytes: float | None = None


GO_BETWEEN = """
import resource, subprocess, sys
code = subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL).returncode
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
sys.exit(code)
"""


class Process:
    """A fresh Python process to time, such as Process("-m", "exact", "--help"). It must exit with `code`."""

    def __init__(self, *args, code=0):
        self.args, self.code = [sys.executable, *map(str, args)], code

    def __call__(self):
        self.run(self.args)

    def peak(self):
        """Measured through a small go-between, since a child starts with its parent's peak as its own."""
        return 1024 * int(self.run([sys.executable, "-c", GO_BETWEEN, *self.args]))

    def run(self, args):
        done = subprocess.run(args, cwd=scratch(), capture_output=True, text=True)
        if done.returncode != self.code or "Traceback" in done.stderr:
            raise RuntimeError(f"{self.args} exited with {done.returncode}: {done.stderr}")
        return done.stdout


class Cold(Process):
    """Each run starts with an empty kernel cache."""

    def run(self, args):
        with tempfile.TemporaryDirectory() as folder, patch.dict(os.environ, NUMBA_CACHE_DIR=folder):
            return super().run(args)


def command(*args, code=0):
    return Process("-m", "exact", *args, code=code)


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
