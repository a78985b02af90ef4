"""Tensors as text: JSON, arrays as Python prints them, and tables."""

import gzip
import json
import re
from pathlib import Path
from typing import Any

import numpy as np

from exact.errors import ExactError, LimitError
from exact.files.paths import damaged
from exact.files.tensors.archives import pick
from exact.files.tensors.cells import from_cells
from exact.files.tensors.printouts import blaming_ellipses, refuse_printouts
from exact.files.tensors.tables import read_table
from exact.formats import Format

MOST_BYTES = 2**30

_PRINTED = re.compile(r"\s*(?:(?:np\.)?array\(|tensor\()?\s*(?=\[\s*[-+.\d\[\]nNiITF])")
_KEYWORDS = re.compile(r"(?:,\s*\w+=[^\[\]]*)?\)?\s*")


def read_text(path: Path, ending: str, name: str | None, format: Format | None) -> Any:
    if not (text := decoded(path)) or text.isspace():
        raise ExactError(f"{path}: it is empty, so it holds no numbers; save it again")
    with blaming_ellipses(path, text):
        return _parsed(path, text, ending, name, format)


def _parsed(path: Path, text: str, ending: str, name: str | None, format: Format | None) -> Any:
    if ending == ".jsonl":
        text = "[" + re.sub(r"(?<=\S)[ \t]*\n(?=\s*\S)", ",\n", text) + "]"
    elif ending != ".json":
        start, end = _PRINTED.match(text), text.rfind("]") + 1
        if not (start and _KEYWORDS.fullmatch(text, end)):
            refuse_printouts(path, text)
            return read_table(path, text, name, format)
        quoted = re.sub(r"[^\s,\[\]]+", lambda cell: json.dumps(cell[0]), text[start.end() : end])
        text = re.sub(r'(["\]])(\s+)(?=["\[])', r"\1,\2", re.sub(r",(\s*\])", r"\1", quoted))
    return _nested(path, text, name, format)


def decoded(path: Path) -> str:
    """A byte that is not UTF-8 is harmless in a header or a comment, and is refused in a number."""
    opener: Any = gzip.open if path.suffix.lower() == ".gz" else open
    too_long = LimitError(
        f"{path}: past the limit of {MOST_BYTES:,} bytes of text; save it as .npy, or split it"
    )
    with damaged(path, "text"), opener(path, "rt", encoding="utf-8-sig", errors="replace") as file:
        if path.is_file():
            file.buffer.seek(MOST_BYTES)  # gzip unpacks up to there, and keeps none of it
            if file.buffer.read(1):
                raise too_long
            file.seek(0)
        text: str = file.read(-1 if path.is_file() else MOST_BYTES + 1)
    if len(text) > MOST_BYTES:  # a pipe, whose length shows only as it is read
        raise too_long
    if "\0" in text:
        raise ExactError(f"{path}: this is binary or UTF-16, not UTF-8 text; save it as UTF-8 (CSV UTF-8)")
    return text


def _nested(path: Path, text: str, name: str | None, format: Format | None) -> Any:
    def unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        if len(found := dict(pairs)) < len(pairs):
            raise ExactError(f"{path}: an object has the same name twice; give each tensor its own")
        return found

    try:
        values = json.loads(
            text, parse_float=str, parse_int=str, parse_constant=str, object_pairs_hook=unique
        )
    except json.JSONDecodeError as error:
        place = f"{path}, line {error.lineno}"
        raise ExactError(f"{place}: not nested lists of numbers ({error.msg}); mend that line") from None
    except RecursionError:
        raise LimitError(f"{path}: its lists are nested too deeply for a tensor; check the file") from None
    if isinstance(values, dict):
        names = [key for key, value in values.items() if isinstance(value, list) or key == name]
        values = values[pick(path, names, name)]
    elif name is not None:
        raise ExactError(f"{path}: it holds one tensor, with no name; leave out {name!r}")
    shape, cells = _flattened(path, values)

    def locate(i: int) -> str:
        return f"{path}, element {[int(j) for j in np.unravel_index(i, shape)]}"

    if set(map(type, cells)) - {str}:
        for i, cell in enumerate(cells):
            if not isinstance(cell, str | bool):
                found = "null" if cell is None else "a list" if isinstance(cell, list) else "an object"
                raise ExactError(f"{locate(i)}: found {found}; give nested lists of numbers, of one depth")
        cells = list(map(str, cells))
    return from_cells(cells, locate, format).reshape(shape)


def _flattened(path: Path, values: Any) -> tuple[tuple[int, ...], list[Any]]:
    shape: tuple[int, ...] = ()
    cells = [values]
    while cells and isinstance(cells[0], list):
        if len(shape) == 32:
            raise LimitError(f"{path}: its lists are nested past the limit of 32 deep; check the file")
        for i, row in enumerate(cells):
            if not isinstance(row, list) or len(row) != len(cells[0]):
                index = [int(j) for j in np.unravel_index(i, shape)]
                raise ExactError(
                    f"{path}, element {index}: not a list of {len(cells[0])} like the first; "
                    "make all rows the same length"
                )
        shape, cells = (*shape, len(cells[0])), [cell for row in cells for cell in row]
    return shape, cells
