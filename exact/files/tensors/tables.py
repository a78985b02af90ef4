"""Tables of numbers as people, NumPy, pandas, R and spreadsheets save them.

Only what cannot be data is left out: comments, blank lines and margins, lines of words above the numbers,
and columns of row names. Any other cell that is not a number is an error that names its line.
"""

import csv
import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain, islice, pairwise
from pathlib import Path
from typing import Any

from exact.errors import ExactError
from exact.files.tensors.ambiguity import (
    SAMPLE,
    UNNAMED,
    counts,
    doubt,
    index_doubt,
    index_width,
    is_indented_past_a_column,
    trimmed,
    untitled_column,
)
from exact.files.tensors.archives import pick
from exact.files.tensors.arrays import check_shape
from exact.files.tensors.cells import BULK, from_cells, from_lines, is_word
from exact.files.tensors.decimal_separators import refuse_thousands_points, with_points
from exact.files.tensors.printouts import line_at
from exact.formats import Format

# A spreadsheet's #N/A, #DIV/0! and ##### are damaged cells, not comments.
_COMMENT = re.compile(r"""\s*(?:\#(?!N/A|[A-Z/0]+[!?]|\#{2,}\s*[,;\t]|\#{2,}\s*$)|//|%\s|```)""")
_SHAPE = re.compile(r"# shape: \[((?:\d{1,20}(?:, )?){0,32})\]\n")
_STATED = re.compile(r'"?sep=([,;|:\t ])"?')
_NUMBERED = re.compile(r'"\d+"[^"]+')
_RULE = re.compile(r"(?=.*\|)(?=.*(?:--|:))[-:+| ]+")
"""What Markdown puts under a table's titles."""
_UNDERLINE = re.compile(r"[-=+_ ]+")
_ANY_DELIMITER = re.compile(r"[,;\t|]")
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
        delimiter, header, sample = _layout(path, head, list(islice(_rows(text, first), SAMPLE)))
        if not declared and (question := _doubt(head, first, delimiter, header, sample, name is None)):
            raise ExactError(f"{path}, line {first.line}: {question}")
        if len(trimmed(header)) == len(trimmed(sample[0])) > _margin(sample) + 1:
            _refuse_empty_rows(path, text, head[-1].start, first.start, delimiter)
        body = text[first.start :]
        if delimiter == ";":
            refuse_thousands_points(body, f"{path}, from line {first.line}")
        values = from_lines(body, delimiter, format) if len(text) > BULK * 8 and name is None else None
        if values is None:
            rows = list(_rows(text, first))
            _refuse_empty_rows(path, text, first.start, rows[-1].start, delimiter)
            values = _by_cell(path, rows, delimiter, header, name, format)
        elif values.shape[1] > index_width(header):
            values = values[:, index_width(header) :]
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
    for row, following in pairwise(chain(_rows(text), [_Row(0, 0, "")])):
        if _RULE.fullmatch(row.text):
            continue
        if not _is_titles(row.text, following.text):
            return (head[:-1], head[-1]) if head and head[-1].text == '""' else (head, row)
        head.append(row)
    return head, None


def _is_titles(line: str, following: str) -> bool:
    cells, below = (_ANY_DELIMITER.split(text) for text in (line, following))
    if UNNAMED.search(line):
        return True
    blanks = next((i for i, cell in enumerate(cells) if cell.strip(_BLANK)), 0)
    has_index = any(cell.strip() for cell in below[:blanks])
    if (has_index or _RULE.fullmatch(following)) and counts(trimmed(cells)[blanks:], 0):
        return True  # pandas' column numbers
    # Words with a number among them are a title, unless only numbers follow the first word.
    if len(cells) == 1 and not any(map(is_word, line.split()[1:])):
        cells = line.split()
    return all(is_word(cell) for cell in cells if cell.strip(_BLANK))


def _layout(path: Path, head: list[_Row], sample: list[_Row]) -> tuple[str, list[str], list[list[str]]]:
    """The delimiter, the column titles and the sample's cells."""
    stated = _STATED.fullmatch(head[0].text) if head else None
    delimiter = stated[1] if stated else _delimiter([row.text for row in sample])
    rows = [_split(path, row, delimiter) or [""] for row in sample]
    lines = [row for row in head[bool(stated) :] if not _UNDERLINE.fullmatch(row.text)][-2:]
    above, header = [[], [], *(_split(path, row, delimiter) for row in lines)][-2:]
    if len(trimmed(header)) == 1 < len(trimmed(above)) == len(rows[0]) and not above[0].strip():
        header = above  # pandas gives the name of an index a line of its own
    lacks_one = len(header) + 1 == len(rows[0]) > 1
    if lacks_one and lines[-1].text[0] == '"' and _NUMBERED.fullmatch(sample[0].text):
        header.insert(0, "")  # R quotes its titles and row numbers, and writes no title over those
    count = len(trimmed(header))
    for column, (title, cell) in enumerate(zip(header, rows[0], strict=False), 1):
        if count > 1 and column in (1, count) and title.strip() and not cell.strip():  # this is no margin
            raise ExactError(f"{path}, line {sample[0].line}, column {column}: the cell is empty; fill it in")
    return delimiter, header, rows


def _doubt(
    head: list[_Row], first: _Row, delimiter: str, header: list[str], rows: list[list[str]], is_whole: bool
) -> str | None:
    """What the first rows leave open. `is_whole` is false where one column is picked by its title."""
    if delimiter == " " and any(is_indented_past_a_column(row.text, first.text) for row in head[-3:]):
        return untitled_column("the first column")
    margin = _margin(rows)
    rows, header = [row[margin:] for row in rows], header[margin:]
    is_stated = head and _STATED.fullmatch(head[0].text)
    question = doubt(rows, header, None if is_stated else delimiter)
    return question or (index_doubt(rows, header) if is_whole else None)


def _margin(rows: list[list[str]]) -> int:
    """How many columns at the left are blank."""
    margin = 0
    while all(len(cells) > margin + 1 and not cells[margin].strip() for cells in rows):
        margin += 1
    return margin


def _refuse_empty_rows(path: Path, text: str, start: int, end: int, delimiter: str) -> None:
    """A line of delimiters alone is how pandas writes a row of missing values."""
    blank = f"[{_BLANK}]*"
    empty = re.compile(rf"^(?={blank}$).*{re.escape(delimiter)}", re.M)
    if delimiter != " " and (found := empty.search(text, start, end)):
        place = line_at(path, text, found.start())
        raise ExactError(f"{place}: every cell of this row is empty; fill it in, or delete the line")


def _delimiter(lines: list[str]) -> str:
    """A space stands for any run of blanks. A comma comes last, because it may be the decimal mark."""
    sample = re.sub(r'"[^"\n]*"', "q", "\n".join(line.strip(" \t") for line in lines))
    if re.search(r",\t|\t,", sample):
        return ","
    found = next((mark for mark in ";|\t," if mark in sample), " ")
    return " " if found == "\t" and re.search(r"\d +[-+.\d]", sample) and "," not in sample else found


def _split(path: Path, row: _Row, delimiter: str) -> list[str]:
    if '"' not in row.text and delimiter == " ":
        return row.text.replace("Unnamed: ", "Unnamed:").split()
    if '"' not in row.text:
        return row.text.split(delimiter)
    try:
        line = row.text.strip() if delimiter == " " else row.text
        return next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
    except csv.Error as error:
        raise ExactError(f"{path}, line {row.line}: {error}; mend that line") from None


def _by_cell(
    path: Path, rows: list[_Row], delimiter: str, header: list[str], name: str | None, format: Format | None
) -> Any:
    table = [trimmed(_split(path, row, delimiter)) or [""] for row in rows]
    skipped = _margin(table)
    index, may_name = index_width(header[skipped:]), bool(header) or len(table) > 1
    if index and all(len(cells) > skipped + index for cells in table):
        skipped += index
    elif may_name and all(len(cells) > skipped + 1 and is_word(cells[skipped]) for cells in table):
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
    may_be_labelled = bool(header) and len(table) > 1
    while may_be_labelled and len(columns) > 1 and all(is_word(cells[columns[-1]]) for cells in table):
        columns = columns[:-1]

    def locate(i: int) -> str:
        return f"{path}, line {rows[i // len(columns)].line}, column {columns[i % len(columns)] + 1}"

    flat = [cell for cells in table for cell in cells[columns.start : columns.stop]]
    return from_cells(with_points(flat, locate), locate, format).reshape((len(rows), len(columns)))
