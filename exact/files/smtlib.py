"""SMT-LIB text as VNN-LIB uses it: forms in parentheses, linear terms, and formulas multiplied out."""

import re
from collections.abc import Sequence
from fractions import Fraction
from itertools import chain, pairwise, product
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

from exact.arguments import checked_path
from exact.errors import ExactError, LimitError
from exact.files.paths import check_present, reading
from exact.files.tensors.texts import decoded
from exact.rational import parse

MOST_CHARACTERS, MOST_DEPTH = 2**25, 100
MOST_CONJUNCTIONS, MOST_NUMBERS = 2**15, 2**22
"""Once `and` is multiplied out over `or`. The numbers are the boxes' limits and the conditions' weights."""

_TOKEN = re.compile(r'[()]|;.*|"[^"]*"|[^\s();\[]*\[[^\]()]*\]|[^\s();]+')
_RELATIONS = {"<=": ["<="], "<": ["<"], ">=": [">="], ">": [">"], "=": ["<=", ">="], "==": ["<=", ">="]}
_OPPOSITE = {"<=": ">", "<": ">=", ">=": "<", ">": "<="}

Variable = tuple[str, int]
"""X or Y, and the flat position."""
Linear = dict[Variable | None, Fraction]
"""The coefficients, with the constant under None."""


class Form(list[Any]):
    """Words and forms between parentheses."""

    def __init__(self, place: str) -> None:
        self.place = place

    def fail(self, message: str, kind: type[ExactError] = ExactError) -> NoReturn:
        raise kind(f"{self.place}: {message}")


class Condition(NamedTuple):
    """Σ terms ≤ limit, or < if strict."""

    terms: tuple[tuple[Variable, Fraction], ...]
    limit: Fraction
    strict: bool

    @property
    def on_input(self) -> bool:
        return self.terms[0][0][0] == "X"


class Formula(NamedTuple):
    """All of `common`, and all of any one option."""

    common: list[Condition]
    options: list[tuple[Condition, ...]]


def read_forms(path: str | PathLike[str], words: Sequence[str] = ()) -> Form:
    """Only `words` may stand outside the parentheses."""
    check_present(checked_path(path))
    with reading(path):
        text = decoded(Path(path))
    stack = [Form(str(path))]
    if len(text) > MOST_CHARACTERS:
        stack[0].fail(f"past the limit of {MOST_CHARACTERS:,} characters; split the property", LimitError)
    for number, line in enumerate(text.split("\n"), start=1):
        place = f"{path}, line {number}"
        for token in _TOKEN.findall(line):
            if token == "(":
                stack[-1].append(form := Form(place))
                stack.append(form)
                if len(stack) > MOST_DEPTH + 1:
                    form.fail(f"past the limit of {MOST_DEPTH} nested parentheses; flatten them", LimitError)
            elif token == ")":
                stack.pop()
                if not stack:
                    raise ExactError(f"{place}: this ')' closes nothing; remove it")
            elif token[0] != ";":
                if len(stack) == 1 and token not in words:
                    raise ExactError(
                        f"{place}: {token!r:.40} stands outside any parentheses; begin a comment with ;"
                    )
                stack[-1].append(token)
    if len(stack) > 1:
        stack[1].fail("this '(' is never closed; add the ')', or fetch the file again if it was cut short")
    return stack[0]


class Scope:
    """Reads terms and formulas over the variables declared so far."""

    def __init__(self) -> None:
        self.variables: dict[str, Variable] = {}

    def formula(self, item: Any, place: Form, negated: bool = False) -> Formula:
        place = item if isinstance(item, Form) else place
        every, some = (any_of, all_of) if negated else (all_of, any_of)
        match item:
            case "true" | "false":
                return (every if item == "true" else some)([], place)
            case ["not", inner]:
                return self.formula(inner, place, not negated)
            case ["and" | "or" as word, _, *_]:
                parts = [self.formula(inner, place, negated) for inner in item[1:]]
                return (every if word == "and" else some)(parts, place)
            case ["!=" | "distinct", left, right]:
                return self._compared("=", [left, right], place, not negated)
            case [str(relation), _, _, *_] if relation in _RELATIONS:
                return self._compared(relation, item[1:], place, negated)
        place.fail("cannot read this condition; use and, or, not, and comparisons such as (<= X_0 0.5)")

    def _compared(self, relation: str, items: Sequence[Any], place: Form, negated: bool) -> Formula:
        parts = []
        for left, right in pairwise(self.linear(item, place) for item in items):
            for own in _RELATIONS[relation]:
                own = _OPPOSITE[own] if negated else own
                small, large = (left, right) if own[0] == "<" else (right, left)
                parts.append(_at_most_zero(_sum([small], [large]), len(own) == 1, place))
        return parts[0] if len(parts) == 1 else (any_of if negated else all_of)(parts, place)

    def linear(self, item: Any, place: Form) -> Linear:
        if isinstance(item, str):
            if variable := self.variables.get("".join(item.split())):
                return {variable: Fraction(1)}
            if item[0].isalpha():
                place.fail(f"{item!r:.40} is no declared variable and no finite number; declare it first")
            try:
                return {None: parse(item)}
            except ExactError as error:
                place.fail(str(error), type(error))
        operator, parts = item[:1], [self.linear(part, item) for part in item[1:]]
        if not parts or operator not in (["+"], ["-"], ["*"], ["/"]):
            item.fail("cannot read this term; use numbers, variables, +, -, * and /")
        if operator == ["+"]:
            return _sum(parts, [])
        if operator == ["-"]:
            return _sum(parts[:1], parts[1:]) if parts[1:] else _sum([], parts)
        first, *factors = sorted(parts, key=_is_constant) if operator == ["*"] else parts
        for factor in factors:
            if not _is_constant(factor) or (operator == ["/"] and not factor[None]):
                item.fail("this term is not linear; multiply by numbers, and divide by those other than 0")
            scale = factor[None] if operator == ["*"] else 1 / factor[None]
            first = {key: value * scale for key, value in first.items()}
            if max(max(abs(v.numerator), v.denominator) for v in first.values()).bit_length() > 2**16:
                item.fail("this product is past the limit of 65,536 bits; round it", LimitError)
        return first


def _is_constant(term: Linear) -> bool:
    return list(term) == [None]


def _sum(added: Sequence[Linear], subtracted: Sequence[Linear]) -> Linear:
    total: Linear = {}
    for sign, terms in ((1, added), (-1, subtracted)):
        for key, value in chain.from_iterable(term.items() for term in terms):
            signed = value if sign > 0 else -value
            total[key] = total[key] + signed if key in total else signed
    return total


def _at_most_zero(term: Linear, strict: bool, place: Form) -> Formula:
    terms = tuple((key, value) for key, value in term.items() if key and value)
    limit = -term.get(None, Fraction(0))
    if not terms:
        return Formula([], [()] * (limit > 0 or not (limit or strict)))
    if len(terms) > 1 and any(kind == "X" for (kind, _), _ in terms):
        place.fail(
            "an input is compared with another variable; limit each input by numbers, so that they make a box"
        )
    return Formula([Condition(terms, limit, strict)], [()])


def all_of(parts: Sequence[Formula], place: Form) -> Formula:
    choices = [part.options for part in parts if part.options != [()]]
    count = 1 if all(choices) else 0
    for options in choices:
        check_size(count := count * len(options), 0, place)
    conditions = sum(count // max(len(options), 1) * sum(map(len, options)) for options in choices)
    check_size(count, conditions, place)
    common = [condition for part in parts for condition in part.common]
    return Formula(common, [tuple(chain.from_iterable(picked)) for picked in product(*choices)])


def any_of(parts: Sequence[Formula], place: Form) -> Formula:
    sizes = [len(part.common) + len(option) for part in parts for option in part.options]
    check_size(len(sizes), sum(sizes), place)
    return Formula([], [(*part.common, *option) for part in parts for option in part.options])


def check_size(conjunctions: int, numbers: int, place: Form) -> None:
    if conjunctions > MOST_CONJUNCTIONS or numbers > MOST_NUMBERS:
        place.fail(
            f"multiplied out, the disjunctions pass the limit of {MOST_CONJUNCTIONS:,} conjunctions or "
            f"{MOST_NUMBERS:,} numbers; split the property into several files",
            LimitError,
        )
