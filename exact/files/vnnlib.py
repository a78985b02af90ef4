"""VNN-LIB properties (versions 1 and 2) and VNN-COMP's counterexamples, each number at its written value.

A file describes the unsafe case. Its assertions become a union of boxes, each with a union of conjunctions.
"""

import math
import re
from collections.abc import Iterator, Sequence
from fractions import Fraction
from itertools import chain, product
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from flint import fmpq

from exact.errors import LimitError
from exact.files.paths import reading
from exact.files.smtlib import MOST_NUMBERS, Condition, Form, Formula, Scope, all_of, check_size, read_forms
from exact.files.tensors.archives import ARCHIVES
from exact.files.tensors.texts import decoded
from exact.nets.properties import Case, Conjunction, UnsafeSet
from exact.rational import Array, array
from exact.symbolic.polynomials import Row, contradictory

_NUMBERED = re.compile(r"([XY])_(0|[1-9][0-9]{0,8})")
_TENSOR = re.compile(r"([^\[]*)\[\s*((?:[0-9]{1,9}\s*,\s*)*[0-9]{1,9})?\s*\]")
_ANSWERS = ("sat", "violated", "unsat", "holds", "timeout", "unknown")
_ANSWER = re.compile(rf"\s*(?:[(;]|(?:{'|'.join(_ANSWERS)})\b)")
_BINARY = (".npy", ".pb", *ARCHIVES)
_IGNORED = ("set-logic", "set-info", "set-option", "check-sat", "get-model", "exit", "vnnlib-version")


def read_vnnlib(path: str | PathLike[str]) -> UnsafeSet:
    top, reader, asserted = read_forms(path), _Reader(), []
    for form in top:
        match form:
            case ["assert", claim]:
                asserted.append(reader.formula(claim, form))
            case ["declare-const", str(name), "Real"] | ["declare-fun", str(name), [], "Real"]:
                reader.declare(name, form)
            case ["declare-network", str(), *parts] if not reader.variables:
                reader.declare_network(parts, form)
            case _ if not form or form[0] not in _IGNORED:
                form.fail(
                    "cannot read this; write (declare-const X_0 Real), one declare-network, or (assert …)"
                )
    inputs, outputs = reader.count("X", top), reader.count("Y", top)
    cases = list(_cases(all_of(asserted, top), inputs, outputs, top))
    return UnsafeSet(cases, inputs, outputs, Path(path).name)


def read_counterexample(path: str | PathLike[str]) -> Array:
    """The inputs of `sat ((X_0 0.5) (X_1 -1) (Y_0 2))`. The outputs that it claims are not needed."""
    top, values = read_forms(path, _ANSWERS), dict[int, Fraction]()
    if top and top[0] in _ANSWERS[2:]:
        top.fail(f"the answer is {top[0]}, so there is no counterexample; give a file that begins with sat")
    forms = [form for form in top if isinstance(form, Form)]
    for pair in chain.from_iterable(form if form and isinstance(form[0], Form) else [form] for form in forms):
        place = pair if isinstance(pair, Form) else top
        if pair is not place or len(pair) != 2 or not (name := _NUMBERED.fullmatch(str(pair[0]))):
            place.fail("cannot read this; write each value like (X_0 0.5)")
        if name[1] == "X":
            if int(name[2]) in values:
                place.fail(f"{name[0]} is given twice; give one counterexample")
            values[int(name[2])] = Scope().linear(pair[1], place)[None]
    if (missing := min(set(range(len(values) + 1)) - set(values))) < len(values) or not values:
        top.fail(f"X_{missing} has no value; give every input, like ((X_0 0.5) (X_1 -1))")
    return array([values[i] for i in range(len(values))])


def is_answer(path: Path) -> bool:
    """Whether a file begins as a verifier's answer does, and not as a tensor."""
    with reading(path):
        is_text = path.is_file() and path.suffix.lower() not in _BINARY
        return is_text and bool(_ANSWER.match(decoded(path)))


class _Reader(Scope):
    def declare(self, name: str, form: Form) -> None:
        if not (found := _NUMBERED.fullmatch(name)) or name in self.variables:
            form.fail(
                f"cannot declare {name!r:.40}; name the inputs X_0, X_1, … and the outputs Y_0, …, once each"
            )
        self.variables[name] = found[1], int(found[2])

    def declare_network(self, parts: Sequence[Any], form: Form) -> None:
        """Version 2: one input tensor, and output tensors that lie end to end."""
        counts = {"X": 0, "Y": 0}
        for part in parts:
            kind = {"declare-input": "X", "declare-output": "Y"}.get(str(part[:1] and part[0]))
            declared = kind and len(part) > 2 and str(part[1]) + "".join(map(str, part[3:4] or ["[]"]))
            found = _TENSOR.fullmatch(declared) if declared else None
            if not kind or not found or (kind == "X" and counts["X"]):
                form.fail(
                    "give one (declare-input X real [5]), then each (declare-output Y real [5]), and no more"
                )
            shape = [int(size) for size in re.findall("[0-9]+", found[2] or "")]
            if sum(counts.values()) + math.prod(shape) > MOST_NUMBERS:
                form.fail(f"past the limit of {MOST_NUMBERS:,} variables; use a smaller network", LimitError)
            for index in product(*map(range, shape)):
                name = f"{found[1]}[{','.join(map(str, index))}]".removesuffix("[]")
                if name in self.variables:
                    form.fail(f"{found[1]:.40} is declared twice; rename one")
                self.variables[name], counts[kind] = (kind, counts[kind]), counts[kind] + 1

    def count(self, kind: str, top: Form) -> int:
        numbers = {number for own, number in self.variables.values() if own == kind}
        if (missing := min(set(range(len(numbers) + 1)) - numbers)) < len(numbers) or not numbers:
            top.fail(
                f"{kind}_{missing} is not declared; give a VNN-LIB file that declares each input and output"
            )
        return len(numbers)


def _cases(whole: Formula, inputs: int, outputs: int, top: Form) -> Iterator[Case]:
    limits, asked = ([c for c in whole.common if c.on_input == side] for side in (True, False))
    by_box: dict[tuple[Condition, ...], list[tuple[Condition, ...]]] = {}
    for option in whole.options:
        own_limits, own_asked = (tuple(c for c in option if c.on_input == side) for side in (True, False))
        by_box.setdefault(own_limits, []).append(own_asked)
    rows = sum(len(asked) + len(own) for options in by_box.values() for own in options)
    check_size(0, len(by_box) * max(2 * inputs, len(limits)) + rows * outputs, top)
    if by_box and not rows:
        top.fail("no assertion is about an output; assert the outputs that are unsafe")
    boxes = [(box, options) for own, options in by_box.items() if (box := _box([*limits, *own], inputs, top))]
    if not boxes:
        top.fail(
            "no input meets the assertions, so there is nothing to prove; check each lower and upper limit"
        )
    if all(_contradictory([*asked, *own]) for _, options in boxes for own in options):
        top.fail("the assertions on the outputs contradict each other, so any network passes; check each one")
    for (lower, upper, excluded), options in boxes:
        yield Case(lower, upper, tuple(_conjunction([*asked, *own], outputs) for own in options), excluded)


def _contradictory(conditions: Sequence[Condition]) -> bool:
    rows = list[Row]()
    for terms, limit, strict in conditions:
        slack = [((), limit), *(((i,), -weight) for (_, i), weight in terms)]
        rows.append(({m: fmpq(c.numerator, c.denominator) for m, c in slack if c}, strict))
    return contradictory(rows)


def _box(conditions: Sequence[Condition], inputs: int, top: Form) -> tuple[Array, Array, Any] | None:
    """None if it is empty."""
    ends: tuple[dict[int, tuple[Fraction, bool]], ...] = ({}, {})  # the least of −x and of x
    for (((_, i), weight),), limit, strict in conditions:
        end = limit / abs(weight), not strict
        ends[weight > 0][i] = min(end, ends[weight > 0].get(i, end))
    for side, name in enumerate(("lower", "upper")):
        if missing := set(range(inputs)) - set(ends[side]):
            top.fail(f"input {min(missing)} has no {name} limit; give each input both")
    negated, upper = (array([own[i][0] for i in range(inputs)]) for own in ends)
    excluded = np.array([[not own[i][1] for i in range(inputs)] for own in ends])
    return (-negated, upper, excluded) if ((upper + negated).sign() >= excluded.any(0)).all() else None


def _conjunction(conditions: Sequence[Condition], outputs: int) -> Conjunction:
    weights = np.full((len(conditions), outputs), 0.0, object)
    for row, condition in zip(weights, conditions, strict=True):
        for (_, i), weight in condition.terms:
            row[i] = float(weight) if abs(weight) == 1 else weight  # floats alone make a cheaper array
    limits, strict = [c.limit for c in conditions], [c.strict for c in conditions]
    return Conjunction(array(weights), array(limits), np.array(strict, bool))
