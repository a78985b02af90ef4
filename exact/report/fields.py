"""The page of a record that has no view of its own, such as one part of a result: its fields, shortened."""

import dataclasses
import math
from collections.abc import Iterable, Iterator
from fractions import Fraction
from itertools import islice
from typing import Any

import numpy as np

from exact.records import Record
from exact.report import numbers
from exact.report.page import Facts, Page

ITEMS, DEPTH = 8, 2
"""How many elements of a field are shown, and how many levels of records within records."""


def view(record: Record) -> Page:
    return Page(type(record).__name__, "One part of a result.", [Facts(list(_facts(record, "", DEPTH)))])


def _facts(record: Any, prefix: str, depth: int) -> Iterator[tuple[str, str]]:
    for field in dataclasses.fields(record):
        value = getattr(record, field.name)
        if _is_plain_record(value) and depth:
            yield from _facts(value, f"{prefix}{field.name}.", depth - 1)
        else:
            yield prefix + field.name, _text(value)


def _is_plain_record(value: object) -> bool:
    """Some records are numbers, and write themselves."""
    return isinstance(value, Record) and type(value).__str__ is Record.__str__


def _text(value: Any) -> str:
    if isinstance(value, bool | np.bool_ | str):
        return str(value)
    if isinstance(value, int | Fraction):
        return numbers.number(value)
    if _is_plain_record(value):
        return f"<{type(value).__name__}>"
    if isinstance(value, dict):
        return "{" + _some((f"{key}: {_text(item)}" for key, item in value.items()), len(value)) + "}"
    if isinstance(value, tuple | list):
        return f"({_some(map(_text, value), len(value))})"
    if isinstance(value, np.ndarray) or hasattr(value, "arrange"):
        first = value.reshape(-1)[:ITEMS]
        cells = map(_text, first) if isinstance(first, np.ndarray) else numbers.cells(first)
        text = _some(cells, math.prod(value.shape))
        return f"[{text}], of shape {numbers.shape(value.shape)}" if value.shape else text
    return str(value)


def _some(texts: Iterable[str], count: int) -> str:
    return ", ".join(islice(texts, ITEMS)) + f" and {count - ITEMS:,} more" * (count > ITEMS)
