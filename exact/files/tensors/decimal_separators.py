"""Decimal commas and thousands separators. The whole table must settle which mark is which."""

import re
from collections.abc import Callable

from exact.errors import ExactError

_GAPS = "\xa0\u202f'’"
_SEPARATORS = re.compile(f"[,{_GAPS}]")
_SETTLING = re.compile(r"\d,\d|\d\.(?!\d{3}(?![\deE]))|(?<![\d.])0?\.\d|\d{4}\.")
"""A comma in a number, or a point that cannot part thousands."""


def with_points(cells: list[str], locate: Callable[[int], str]) -> list[str]:
    """The cells with a decimal point and no grouping. 1,234 alone could be either, and is refused."""
    if not _SEPARATORS.search("".join(cells)):
        return cells
    cells = [cell.strip() for cell in cells]
    digits = [cell for cell in cells if re.fullmatch(rf"[-+−]?[\d.,{_GAPS}]+([eEdD][-+]?\d+)?", cell)]
    point, comma = (all(map(form.fullmatch, digits)) for form in (DECIMAL_POINT, DECIMAL_COMMA))
    marked = next((i for i, cell in enumerate(cells) if "," in cell), None)
    if point == comma and marked is not None:
        raise ExactError(
            f"{locate(marked)}: the table does not settle whether the comma in {cells[marked][:40]!r} parts "
            "thousands or is a decimal mark; save the numbers with decimal points and no thousands separators"
        )
    decimal, group = ".," if point or marked is None else ",."
    plain, table = _pattern(decimal, group), str.maketrans(decimal, ".", group + _GAPS)
    return [cell.translate(table) if plain.fullmatch(cell) else cell for cell in cells]


def refuse_thousands_points(text: str, place: str) -> None:
    """Semicolons part the cells where the decimal mark is a comma, so there 1.200 may be 1200."""
    if "." in text and re.search(r"\d\.\d", text) and not _SETTLING.search(text):
        raise ExactError(
            f"{place}: three digits follow every point, so it could part thousands or be a decimal mark; "
            "save with commas between the cells, and no thousands separators"
        )


def _pattern(decimal: str, group: str) -> re.Pattern[str]:
    return re.compile(
        rf"[-+−]?(?:\d*|[1-9]\d{{0,2}}(?:[{group}{_GAPS}]\d{{3}})+)(?:[{decimal}]\d*)?(?:[eEdD][-+]?\d+)?"
    )


DECIMAL_POINT, DECIMAL_COMMA = _pattern(".", ","), _pattern(",", ".")
