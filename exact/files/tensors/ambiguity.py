"""Finds the tables that could be read in two ways, where something in it suggests the other reading."""

import re
from itertools import pairwise

from exact.files.tensors.cells import is_word
from exact.files.tensors.decimal_separators import DECIMAL_COMMA

SAMPLE = 50
"""How many of the first rows are looked at."""


def doubt(rows: list[list[str]], header: list[str], delimiter: str | None) -> str | None:
    """The two readings of these first rows of data, and the remedy. A stated delimiter is None."""
    numbers = [trimmed(row)[is_word(rows[0][0]) :] for row in rows]
    if not header and _may_be_titles(*numbers):
        return (
            "these whole numbers could be data, or titles such as pandas' column numbers; "
            f"delete the line if they are titles, and write {numbers[0][0].strip()}.0 if they are data"
        )
    if delimiter == "," and len(header) < 2 and _may_be_one_column([",".join(row) for row in rows], header):
        return (
            "the commas could part two columns or be decimal marks; "
            "for one column put sep=; on the first line, and for two put sep=, there"
        )
    titles, width = len(trimmed(header)), len(numbers[0])
    if width == titles + 1 > 1 and len(rows) > 1 and counts([row[0] for row in rows], 0, 1):
        return (
            "the first column has no title, and could be row numbers or data; "
            "save without row numbers, or give the column a title"
        )
    if delimiter != " " and 1 < titles < width:  # words parted by spaces may be a sentence
        return (
            f"it has {width} cells under {titles} titles; give each column one title, "
            "and write numbers with decimal points"
        )
    return None


def _may_be_titles(top: list[str], *rest: list[str]) -> bool:
    """Whole numbers in even steps, above rows that are written differently."""
    if not rest or not top or not all(re.fullmatch(r"\d{1,9}", cell.strip()) for cell in top):
        return False
    decimals = any(all(re.search("[.,e]", cell) for cell in column) for column in zip(*rest, strict=False))
    if counts(top, 0):
        return len(rest) + len(top) > 2 if decimals else len(top) > 3 and not _is_run(rest[0])
    return decimals and len(top) > 2 and _is_run(top) and int(top[0]) < int(top[1])


def _is_run(cells: list[str]) -> bool:
    whole = all(re.fullmatch(r"\d{1,9}", cell.strip()) for cell in cells)
    return whole and len({int(b) - int(a) for a, b in pairwise(cells)}) == 1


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
