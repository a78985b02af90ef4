"""What the renderers share: strings that cannot act on their reader, and a few choices of layout."""

import re
import unicodedata

from exact.report.page import Block, Formula, Picture, Section, Table

MARKS = {"holds": "✓", "fails": "✗", "undecided": "?"}
VERDICTS = {"holds": "Holds", "fails": "Does not hold", "undecided": "Undecided"}

_NUMBER = re.compile(r"[≈<>≤≥±\[]? ?[-+−]?(0x[\da-f.]+p[-+]?\d+|\d[\d,./…e+\-− \]]*[%×]?|inf|nan|∞)", re.I)
_BLANKS = {"", "-", "–", "—"}


def visible(text: str) -> str:
    """Control characters, direction overrides and lone surrogates, written as escapes."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() or unicodedata.category(c) == "Zs" else ascii(c)[1:-1] for c in text)


def visible_lines(text: str) -> list[str]:
    return [visible(line.expandtabs(4)) for line in text.rstrip("\n").split("\n")]


def starts_open(section: Section) -> bool:
    """Pictures and proofs are details only to a terminal. A page shows them without a click."""
    return any(isinstance(block, Formula) or _shows_a_picture(block) for block in section.blocks)


def _shows_a_picture(block: Block) -> bool:
    if isinstance(block, Section) and not block.detail:
        return any(map(_shows_a_picture, block.blocks))
    return isinstance(block, Picture)


def numeric_columns(table: Table) -> list[bool]:
    """The columns that hold only numbers, which are set flush right and never wrapped."""
    columns = (set(column) - _BLANKS for column in zip(*rows_of(table), strict=True))
    found = [bool(column) and all(map(_NUMBER.fullmatch, column)) for column in columns]
    return found or [False] * len(table.header)


def rows_of(table: Table) -> list[list[str]]:
    """Short rows are filled with empty cells."""
    return [[*map(visible, row), *[""] * (len(table.header) - len(row))] for row in table.rows]
