"""Counts, seeds, time limits and paths, refused in the same words wherever they are taken."""

import operator
import os
from pathlib import Path
from typing import Any

import numpy as np

from exact.errors import ExactError


def whole_number(value: Any, place: str, least: int = 0) -> int:
    try:
        if not isinstance(value, bool) and (number := operator.index(value)) >= least:
            return number
    except TypeError:
        pass
    raise ExactError(f"{place} is {value!r:.80}; give a whole number, {least} or more")


def checked_seed(seed: object) -> int:
    """Compiled kernels hold a seed in an int64."""
    if not isinstance(seed, (int, np.integer)) or not 0 <= int(seed) < 2**63:
        raise ExactError(f"seed is {seed!r:.80}; give an integer from 0 to 2^63 − 1")
    return int(seed)


def checked_time_limit(seconds: object) -> float:
    if not isinstance(seconds, int | float) or not seconds > 0:
        raise ExactError(f"time_limit is {seconds!r:.80}; give a positive number of seconds")
    return seconds


def checked_path(path: object) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise ExactError(f"path is {path!r:.80}; give a file's name, as text or a Path")
    return Path(path)
