"""Written numbers to exact arrays, or to floats by one rounding from the written value."""

import re
from collections.abc import Callable, Sequence
from fractions import Fraction
from typing import Any

import numpy as np

from exact.errors import ExactError
from exact.formats import Format, round_floats
from exact.rational import array, parse

BULK = 20_000
"""Fewer cells than this do not repay loading a compiled scanner."""

_SPECIAL = re.compile(r"[-+]?(?:inf|infinity|nan|nan\(\w*\))", re.I)
_NOT_WORDS = re.compile(r"[-+−–($€£']*\.?\d|[-−–.…?]+$|\#|(?:na|n/a|null|none|true|false)$", re.I)
_SPELLINGS = {"true": "1", "false": "0", "∞": "inf", "-∞": "-inf"}


def is_word(cell: str) -> bool:
    """Whether a cell is surely a name: not a number, a mistyped number or a mark for a missing one."""
    text = cell.strip().strip('"')
    return bool(text) and not (_NOT_WORDS.match(text) or _SPECIAL.fullmatch(_respelled(text)))


def from_lines(text: str, delimiter: str, format: Format | None) -> Any:
    return None


def from_cells(cells: Sequence[str], locate: Callable[[int], str], format: Format | None) -> Any:
    """A vector. `locate` names the place of a cell that is not a number."""
    values: list[Fraction] = []
    special: dict[int, float] = {}
    for i, cell in enumerate(cells):
        text = _respelled(cell)
        if _SPECIAL.fullmatch(text):
            if format is None:
                raise ExactError(
                    f"{locate(i)}: {text} is not a real number; only observed outputs, "
                    "read with their format, may hold it"
                )
            special[i], text = float(text.partition("(")[0]), "0"
        if not text:
            raise ExactError(f"{locate(i)}: the cell is empty; fill it in, or remove its row")
        try:
            values.append(parse(text))
        except ExactError as error:
            raise type(error)(f"{locate(i)}: {error}") from None
        if text[0] == "-" and not values[-1]:
            special[i] = -0.0
    if format is None:
        return array(values)
    rounded = np.array(array(values).round(format))
    rounded[list(special)] = round_floats(np.array(list(special.values())), format)
    return rounded


def _respelled(cell: str) -> str:
    """A typeset minus, Fortran's exponent and truth values, in the spelling that `parse` reads."""
    text = cell.strip().replace("−", "-")
    if "D" in text or "d" in text:
        text = re.sub(r"^([-+]?[\d.]+)[dD](?=[-+]?\d+$)", r"\1e", text)
    return _SPELLINGS.get(text.lower(), text)
