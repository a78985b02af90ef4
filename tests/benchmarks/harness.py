"""What a benchmark module is made of. Each `<subject>.py` beside this file has a `cases()` generator."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path


@dataclass(frozen=True)
class Case:
    """`ours` and `theirs` do the same job. The ratio is their time over ours, and should reach `target`.

    "At most 3× the cost of" is a target of 1/3.
    """

    name: str
    ours: Callable[[], object]
    peer: str = ""
    theirs: Callable[[], object] | None = None
    target: float | None = None


class Process:
    """A fresh Python process to time, such as Process("-m", "exact", "--help"). It records its peak memory."""

    def __init__(self, *args):
        self.args, self.peak = [str(arg) for arg in args], 0

    def __call__(self):
        with tempfile.TemporaryFile() as errors:
            child = subprocess.Popen(
                [sys.executable, *self.args], cwd=scratch(), stdout=subprocess.DEVNULL, stderr=errors
            )
            _, status, usage = os.wait4(child.pid, 0)
            child.returncode, self.peak = os.waitstatus_to_exitcode(status), usage.ru_maxrss * 1024
            errors.seek(0)
            message = errors.read().decode()
        if child.returncode not in (0, 1, 3) or "Traceback" in message:
            raise RuntimeError(f"{self.args} failed: {message}")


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
