"""Why work on a box ends early, and the progress that a terminal shows until then."""

import sys
from enum import Enum
from typing import Any

from tqdm import tqdm

BAR_DELAY = 1


class Stop(Enum):
    TIME = "the time limit of {:g} s was reached"
    MEMORY = "the open boxes reached the limit on memory"
    INTERRUPT = "it was interrupted"
    MARGIN = "some inputs are too near a limit, or an overflow, to be proved; and no counterexample was found"


def reason(stop: Stop | None, time_limit: float) -> str:
    """For a record's `stopped`."""
    return "" if stop is None else stop.value.format(time_limit)


def progress_bar(layout: str) -> Any:
    hidden = sys.stderr is None or not sys.stderr.isatty()
    return tqdm(total=1, bar_format=layout, delay=BAR_DELAY, leave=False, disable=hidden)
