"""Finds the tables that could be read in two ways, where something in them suggests the other reading."""

import re
from itertools import pairwise

from exact.files.tensors.cells import is_word
from exact.files.tensors.decimal_separators import DECIMAL_COMMA

SAMPLE = 50
"""How many of the first rows are looked at."""

UNNAMED = re.compile(r"Unnamed: ?\d+(\.\d+)?")
"""What pandas calls a column that it read with no title."""
_OLD_INDEX = re.compile(r"Unnamed: ?0(\.\d+)?")
_INDEX_TITLE = re.compile(
    r"(\w+[_ ])?(index|idx|id)|level_\d|row([_ ]?(nr|no|num\w*|id))?|sample|n[or]\.?", re.I
)
_R_INDEX_TITLE = re.compile(r"X(\.\d)?|\.\.\.1")
_DECIMAL = re.compile("[.,e]")


def doubt(rows: list[list[str]], header: list[str], delimiter: str | None) -> str | None:
    """The two readings of these first rows of data, and the remedy. A stated delimiter is None."""
    numbers = [trimmed(row)[is_word(rows[0][0]) :] for row in rows]
    titles, width = len(trimmed(header)), len(numbers[0])
    is_titled = titles >= width and (delimiter != " " or titles <= len(rows[0]) or width == 1)
    if not is_titled and _may_be_titles(*numbers):
        return (
            "these whole numbers could be data, or titles such as pandas' column numbers; "
            f"delete the line if they are titles, and write {numbers[0][0].strip()}.0 if they are data"
        )
    if delimiter == "," and len(header) < 2 and _may_be_one_column([",".join(row) for row in rows], header):
        return (
            "the commas could part two columns or be decimal marks; "
            "for one column put sep=; on the first line, and for two put sep=, there"
        )
    if width == titles + 1 > 1 and len(rows) > 1 and counts([row[0] for row in rows], 0, 1):
        return untitled_column("the first column")
    if delimiter != " " and 1 < titles < width:  # words parted by spaces may be a sentence
        return (
            f"it has {width} cells under {titles} titles; give each column one title, "
            "and write numbers with decimal points"
        )
    is_long = len(rows) > (2 if _has_decimals(numbers) else 4)
    if not is_titled and width > 1 and is_long and counts([row[0] for row in rows], 0):
        return untitled_column("the first column")
    return None


def untitled_column(which: str) -> str:
    return (
        f"{which} has no title, and could be row numbers or data; "
        "save without row numbers, or give each column a title"
    )


def index_width(header: list[str]) -> int:
    """How many columns pandas or R put before the data: one for each time that the table was saved."""
    titles = [title.strip('" ') for title in trimmed(header)]
    is_index = (_OLD_INDEX.fullmatch(title) or (i, title) == (0, "") for i, title in enumerate(titles))
    return next((i for i, found in enumerate(is_index) if not found), 0)


def index_doubt(rows: list[list[str]], header: list[str]) -> str | None:
    """A column past those of `index_width` whose title suggests that it numbers the rows."""
    first = index_width(header)
    for i, (title, *cells) in enumerate(zip(trimmed(header), *rows, strict=False)):
        title = title.strip('" ')
        if i < first or is_word(cells[0]) or len(rows[0]) == 1:
            continue
        if UNNAMED.fullmatch(title) or (i == first > 0 and not title):
            return untitled_column(f"column {i + 1}")
        is_telling = _INDEX_TITLE.fullmatch(title) or (first and _R_INDEX_TITLE.fullmatch(title))
        if i == first and is_telling and (whole := _whole(cells)) and len(set(whole)) == len(whole):
            return (
                f"the column {title!r} could be row numbers or data; "
                f"delete it if it numbers the rows, and write {whole[0]}.0 if it is data"
            )
    return None


def is_indented_past_a_column(header: str, row: str) -> bool:
    """Whether the titles stand over every column but the first, as pandas prints them."""
    cells = list(re.finditer(r"\S+", row))
    if len(cells) < 2 or is_word(cells[0][0]) or "\t" in header:
        return False
    indent = len(header) - len(header.lstrip())
    reaches_the_last = len(header.rstrip()) > cells[-1].start() or len(header.split()) + 1 == len(cells)
    return indent > cells[0].end() and reaches_the_last


def _may_be_titles(top: list[str], *rest: list[str]) -> bool:
    """Whole numbers that count from 0, are years, or are written unlike the rows under them."""
    if not rest or not (titles := _whole(top)):
        return False
    below = [cell for row in rest for cell in row]
    if counts(top + below, titles[0]):  # the rows go on counting
        return False
    if counts(top, 0):
        return len(rest) > 1 or [cell.strip() for cell in below] != ["1", "0"]  # the exchange matrix
    steps = {b - a for a, b in pairwise(titles)}
    rises = bool(steps) and min(steps) > 0
    if rises and titles[0] >= 1900 and titles[-1] <= 2100:
        return True
    if len(titles) > 2 and rises and len(steps) == 1:
        return _has_decimals(list(rest))
    return len(set(titles)) == len(titles) > 2 and all(map(_DECIMAL.search, below))


def _has_decimals(rows: list[list[str]]) -> bool:
    return any(all(map(_DECIMAL.search, column)) for column in zip(*rows, strict=False))


def _whole(cells: list[str]) -> list[int]:
    """Nothing, unless every cell is a whole number."""
    texts = [cell.strip('" ') for cell in cells]
    return list(map(int, texts)) if all(re.fullmatch(r"\d{1,9}", text) for text in texts) else []


def _may_be_one_column(lines: list[str], header: list[str]) -> bool:
    """Each line is a number with a decimal comma, and something suggests that it was meant so."""
    telling = r"^-0,|,0\d" + r"|,\d[\dE]" * (len(lines) > 1) + "|," * bool(header)
    return all(map(DECIMAL_COMMA.fullmatch, lines)) and any(re.search(telling, line) for line in lines)


def trimmed(cells: list[str]) -> list[str]:
    """Without the blank cells at the end."""
    end = len(cells)
    while end and not cells[end - 1].strip():
        end -= 1
    return cells[:end]


def counts(cells: list[str], *starts: int) -> bool:
    return any(all(cell.strip('" ') == str(i) for i, cell in enumerate(cells, start)) for start in starts)
