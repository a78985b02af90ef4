"""Tables of numbers as people, NumPy, pandas, R and spreadsheets save them.

Only what cannot be data is left out: comments, blank rows and columns, lines of words above the numbers,
and columns of row names. Any other cell that is not a number is an error that names its line.
"""

import csv
import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

from exact.errors import ExactError
from exact.files.tensors.ambiguity import SAMPLE, counts, doubt, trimmed
from exact.files.tensors.archives import pick
from exact.files.tensors.arrays import check_shape
from exact.files.tensors.cells import BULK, from_cells, from_lines, is_word
from exact.files.tensors.decimal_separators import with_points
from exact.formats import Format

# A spreadsheet's #N/A, #DIV/0! and ##### are damaged cells, not comments.
_COMMENT = re.compile(r"""\s*(?:\#(?!N/A|[A-Z/0]+[!?]|\#{2,}\s*[,;\t]|\#{2,}\s*$)|//|%\s|```)""")
_SHAPE = re.compile(r"# shape: \[((?:\d{1,20}(?:, )?){0,32})\]\n")
_STATED = re.compile(r'"?sep=([,;|:\t ])"?')
_NUMBERED = re.compile(r'"\d+"[^"]+')
_BLANK = ' \t,;|"\xa0'


@dataclass(frozen=True)
class _Row:
    line: int
    start: int
    text: str


def read_table(path: Path, text: str, name: str | None, format: Format | None) -> Any:
    """One row or one column is a vector."""
    declared = _SHAPE.match(text)
    head, first = _head(text)
    values: Any
    if first is None:
        if not declared:
            raise ExactError(f"{path}: it holds no numbers; check that this is the right file")
        values = from_cells([], str, format)
    else:
        delimiter, header = _layout(path, head, list(islice(_rows(text, first), SAMPLE)), bool(declared))
        values = None
        if len(text) > BULK * 8 and name is None:
            values = from_lines(text[first.start :], delimiter, format)
        if values is not None and _has_index(header, 0) and values.shape[1] > 1:
            values = values[:, 1:]
        if values is None:
            values = _by_cell(path, list(_rows(text, first)), delimiter, header, name, format)
    if declared and name is None:
        shape = tuple(map(int, re.findall(r"\d+", declared[1])))
        if check_shape(path, shape) != values.size:
            raise ExactError(f"{path}: it has {values.size:,} numbers, not the shape {shape}; mend line 1")
        return values.reshape(shape)
    return values.reshape((values.size,)) if 1 in values.shape else values


def _rows(text: str, first: _Row | None = None) -> Iterator[_Row]:
    line, start = (first.line, first.start) if first else (1, 0)
    while start < len(text):
        end = text.find("\n", start) % (len(text) + 1)
        row = text[start:end]
        # "" is how pandas writes a missing value in a lone column.
        if (row.strip(_BLANK + "\x1a") or row == '""') and not _COMMENT.match(row):
            yield _Row(line, start, row.partition(" # ")[0])
        line, start = line + 1, end + 1


def _head(text: str) -> tuple[list[_Row], _Row | None]:
    """The title and header lines, and the first line of data."""
    head: list[_Row] = []
    for row in _rows(text):
        cells = re.split(r"[,;\t|]", row.text)
        counting = len(cells) > 1 and _is_unnamed(cells[0]) and counts(cells[1:], 0)
        # Words with a number among them are a title, unless only numbers follow the first word.
        if len(cells) == 1 and not any(map(is_word, row.text.split()[1:])):
            cells = row.text.split()
        if not counting and not all(is_word(cell) for cell in cells if cell.strip(_BLANK)):
            return (head[:-1], head[-1]) if head and head[-1].text == '""' else (head, row)
        head.append(row)
    return head, None


def _layout(path: Path, head: list[_Row], sample: list[_Row], declared: bool) -> tuple[str, list[str]]:
    """The delimiter and the column titles, unless the first rows leave a doubt."""
    stated = _STATED.fullmatch(head[0].text) if head else None
    delimiter = stated[1] if stated else _delimiter([row.text for row in sample])
    header = _split(path, head[-1], delimiter) if head[bool(stated) :] else []
    rows, place = [_split(path, row, delimiter) or [""] for row in sample], f"{path}, line {sample[0].line}"
    if (
        len(header) + 1 == len(rows[0]) > 1
        and head[-1].text[0] == '"'
        and _NUMBERED.fullmatch(sample[0].text)
    ):
        header.insert(0, "")  # R quotes its titles and row numbers, and writes no title over those
    count = len(trimmed(header))
    for column, (title, cell) in enumerate(zip(header, rows[0], strict=False), 1):
        if count > 1 and column in (1, count) and title.strip() and not cell.strip():  # this is no margin
            raise ExactError(f"{place}, column {column}: the cell is empty; fill it in")
    if not declared and (question := doubt(rows, header, None if stated else delimiter)):
        raise ExactError(f"{place}: {question}")
    return delimiter, header


def _delimiter(lines: list[str]) -> str:
    """A space stands for any run of blanks. A comma comes last, because it may be the decimal mark."""
    sample = re.sub(r'"[^"\n]*"', "q", "\n".join(line.strip(" \t") for line in lines))
    if re.search(r",\t|\t,", sample):
        return ","
    found = next((mark for mark in ";|\t," if mark in sample), " ")
    return " " if found == "\t" and re.search(r"\d +[-+.\d]", sample) and "," not in sample else found


def _split(path: Path, row: _Row, delimiter: str) -> list[str]:
    if '"' not in row.text:
        return row.text.split() if delimiter == " " else row.text.split(delimiter)
    try:
        line = row.text.strip() if delimiter == " " else row.text
        return next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
    except csv.Error as error:
        raise ExactError(f"{path}, line {row.line}: {error}; mend that line") from None


def _by_cell(
    path: Path, rows: list[_Row], delimiter: str, header: list[str], name: str | None, format: Format | None
) -> Any:
    table = [trimmed(_split(path, row, delimiter)) or [""] for row in rows]
    skipped = 0
    while all(len(cells) > skipped + 1 and not cells[skipped].strip() for cells in table):
        skipped += 1
    has_index = _has_index(header, skipped)
    may_name = bool(header) or len(table) > 1
    if all(
        len(cells) > skipped + 1 and (has_index or (may_name and is_word(cells[skipped]))) for cells in table
    ):
        skipped += 1
    width = len(table[0])
    for row, cells in zip(rows, table, strict=True):
        if len(cells) != width:
            raise ExactError(
                f"{path}, line {row.line}: its row has length {len(cells)}, but that on line "
                f"{rows[0].line} has {width}; give every row the same number of cells, with none empty"
            )
    columns = range(skipped, width)
    if name is not None:
        titles = [title.strip() for title in header[:width]]
        titles[:0] = [""] * (width - len(titles) == 1 == skipped)  # row names need no title
        column = titles.index(pick(path, [title for title in titles if title], name, "column"))
        columns = range(column, column + 1)
    while (
        header and len(columns) > 1 and len(table) > 1 and all(is_word(cells[columns[-1]]) for cells in table)
    ):
        columns = columns[:-1]

    def locate(i: int) -> str:
        return f"{path}, line {rows[i // len(columns)].line}, column {columns[i % len(columns)] + 1}"

    flat = [cell for cells in table for cell in cells[columns.start : columns.stop]]
    return from_cells(with_points(flat, locate), locate, format).reshape((len(rows), len(columns)))


def _has_index(header: list[str], column: int) -> bool:
    return any(header[column + 1 :]) and _is_unnamed(header[column])


def _is_unnamed(title: str) -> bool:
    """What pandas and R write above a column of row numbers."""
    return title.strip('" ') in ("", "Unnamed: 0")
