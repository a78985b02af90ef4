"""Refuses the text that other programs write in which the numbers shown are not the tensor's values."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from exact.errors import ExactError, LimitError

_OPENING = 4096
"""Each of these marks comes before the numbers, so only this many characters are searched."""
_MARKS = {
    r"Common scale factor is|[\d.]+(?:[eE][-+]?\d+)?[ \t]+\*[ \t]*$": (
        "the numbers below were printed divided by this common scale factor"
    ),
    r"Columns? \d+ (?:through|and|to) \d+": "the columns were printed in several blocks",
    r"# type: .*(?:diagonal|permutation|sparse|range)": "Octave saved a summary in place of the values",
    r"%%MatrixMarket": "a Matrix Market file does not list its values row by row",
}
_ELLIPSIS = re.compile(r"\.\.\.|[…⋮⋯]")
_AFTER_A_VALUE = re.compile(r"(?:^|[\d.\[\]]|nan|inf|true|false)[ \t,;|]*\Z", re.I | re.M)


def refuse_printouts(path: Path, text: str) -> None:
    for pattern, cause in _MARKS.items():
        if found := re.search(rf"^[ \t]*(?:{pattern})", text[:_OPENING], re.M):
            raise ExactError(f"{line_at(path, text, found.start())}: {cause}; save the full matrix as CSV")
    first = text.find("# name: ", 0, _OPENING)
    if first >= 0 and "\n# type: " in text[:_OPENING] and (second := text.find("\n# name: ", first)) >= 0:
        raise ExactError(f"{line_at(path, text, second + 1)}: a second variable starts; save one to a file")


@contextmanager
def blaming_ellipses(path: Path, text: str) -> Iterator[None]:
    """A shortened array fails in many ways, such as rows of two lengths. This gives the cause."""
    try:
        yield
    except LimitError:
        raise
    except ExactError:
        for mark in _ELLIPSIS.finditer(text):
            if _AFTER_A_VALUE.search(text, max(mark.start() - 80, 0), mark.start()):
                raise ExactError(
                    f"{line_at(path, text, mark.start())}: {mark[0]!r} stands for values that were not "
                    "printed; save the array itself, as with numpy.save"
                ) from None
        raise


def line_at(path: Path, text: str, position: int) -> str:
    line = text.count("\n", 0, position) + 1
    return f"{path}, line {line}"
