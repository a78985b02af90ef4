"""Written numbers to exact arrays, or to floats by one rounding from the written value."""

import re
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from exact.errors import ExactError, located
from exact.formats import Format, round_floats
from exact.rational import Array
from exact.rational.text import parse_cell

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
    """A matrix, if every line is a row of plain numbers; otherwise None."""
    from exact.files.tensors.scanner import scan

    if (found := scan(text, delimiter, others=format is not None)) is None:
        return None
    if format is None:
        return found.exact().reshape(-1, found.columns)
    rounded = found.round(format)
    distinct, which = np.unique(np.array(found.others, object), return_inverse=True)
    try:
        rounded[found.signs == 0] = _one_by_one(distinct.tolist(), str, format)[which]
    except ExactError:
        return None
    return rounded.reshape(-1, found.columns)


def from_cells(cells: Sequence[str], locate: Callable[[int], str], format: Format | None) -> Any:
    """A vector. `locate` names the place of a cell that is not a number."""
    if len(cells) > BULK and (text := "\n".join(cells)).count("\n") == len(cells) - 1 and "\0" not in text:
        values = from_lines(text, "\0", format)
        if values is not None and values.size == len(cells):
            return values.reshape(-1)
    return _one_by_one(cells, locate, format)


def _one_by_one(cells: Sequence[str], locate: Callable[[int], str], format: Format | None) -> Any:
    values = np.empty(len(cells), object)
    special: dict[int, float] = {}
    for i, cell in enumerate(cells):
        try:
            values[i] = parse_cell(cell)
        except ExactError:
            cell = _respelled(cell)
            if format is not None and _SPECIAL.fullmatch(cell):
                special[i], cell = float(cell.partition("(")[0]), "0"
            values[i] = _parsed(cell, locate(i))
        if not values[i] and cell.lstrip().startswith(("-", "−")):
            special[i] = -0.0
    if format is None:
        return Array(values)
    rounded = Array(values).round(format)
    rounded[list(special)] = round_floats(np.array(list(special.values())), format)
    return rounded


def _parsed(text: str, place: str) -> Any:
    if not text:
        raise ExactError(f"{place}: the cell is empty; fill it in, or remove its row")
    if _SPECIAL.fullmatch(text):
        raise ExactError(
            f"{place}: {text} has no exact value; only observed outputs, given a format, may hold it"
        )
    with located(place):
        return parse_cell(text)


def _respelled(cell: str) -> str:
    """A typeset minus, Fortran's exponent and truth values, in the spelling that the parser reads."""
    text = cell.strip().replace("−", "-")
    if "D" in text or "d" in text:
        text = re.sub(r"^([-+]?[\d.]+)[dD](?=[-+]?\d+$)", r"\1e", text)
    return _SPELLINGS.get(text.lower(), text)
