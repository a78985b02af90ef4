"""Sizes in shapes: a number, a product such as "h*d", or a sum of multiples such as "2*n + m"."""

import math
import re
from collections.abc import Iterable, Mapping
from typing import Any, TypeAlias

Size: TypeAlias = int | str
Shapes: TypeAlias = Mapping[str, tuple[Any, ...]]


def terms_of(size: Size) -> list[list[str]]:
    """The factors of each term."""
    return [[factor.strip() for factor in term.split("*")] for term in str(size).split("+")]


def is_named(size: str) -> bool:
    terms = terms_of(size)
    names = [n for term in terms for n in term if not re.fullmatch("[1-9][0-9]{0,5}", n)]
    multiples = len(terms) == 1 or all(n not in names for term in terms for n in term[:-1])
    return bool(names) and multiples and all(map(str.isidentifier, names))


def factors_in(shapes: Iterable[Iterable[Size]]) -> list[str]:
    """Each name and number, once."""
    return list(
        dict.fromkeys(n for shape in shapes for size in shape for term in terms_of(size) for n in term)
    )


def names_in(shapes: Shapes) -> list[str]:
    return [n for n in factors_in(shapes.values()) if not n.isdecimal()]


def shapes_at(shapes: Shapes, sizes: Mapping[str, Size]) -> dict[str, tuple[Any, ...]]:
    """With some names replaced."""

    def replaced(size: Size) -> Size:
        terms = [[str(sizes.get(n, n)) for n in term] for term in terms_of(size)]
        if all(n.isdecimal() for term in terms for n in term):
            return sum(math.prod(map(int, term)) for term in terms)
        return " + ".join(map("*".join, terms))

    return {name: tuple(map(replaced, shape)) for name, shape in shapes.items()}
