"""Edits of one pointwise step: its constant, its result, an operand, or its function."""

import math
from collections import deque
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from exact.arithmetic import Doubles
from exact.formats import Format
from exact.functions import FUNCTIONS
from exact.functions.table import CUBIC
from exact.verify.bounds.interval import rounded
from exact.verify.edits import thresholds
from exact.verify.edits.edit import Edit, Fitted
from exact.verify.edits.noise import has_complement, is_count
from exact.verify.edits.slopes import finite
from exact.verify.edits.sum_edits import NARROW_INPUTS, format_cost, inputs_cause, narrower
from exact.verify.edits.tape import ROUNDING, Call, Change, Tape, ancestors

_GELU, _SIGMOID = FUNCTIONS["gelu"].float64, FUNCTIONS["sigmoid"].float64
_TANH_FORM = "GELU is computed in its tanh form, where the model has the erf form"
_ERF_FORM = "GELU is computed in its erf form, where the model has the tanh form"
_QUICK_FORM = "GELU is computed as x·sigmoid(1.702x)"
_ROOT = math.sqrt(2 / math.pi)


def _erf_by_tanh(z: Doubles) -> Doubles:
    """What the tanh form of GELU puts in place of erf(x/√2)."""
    x = z * math.sqrt(2)
    return np.tanh(_ROOT * (x + float(CUBIC) * x**3))


def _tanh_by_erf(z: Doubles) -> Doubles:
    """The reverse: z is √(2/π)·(x + c·x³), which has one real root."""
    radius = 2 / math.sqrt(3 * CUBIC)
    x = radius * np.sinh(np.arcsinh(3 * z / _ROOT / radius) / 3)
    return FUNCTIONS["erf"].float64(x / math.sqrt(2))


GELUS: dict[str, list[tuple[str, Callable[[Doubles], Doubles]]]] = {
    "gelu": [(_TANH_FORM, FUNCTIONS["gelu_tanh"].float64), (_QUICK_FORM, lambda x: x * _SIGMOID(1.702 * x))],
    "gelu_tanh": [(_ERF_FORM, _GELU), (_QUICK_FORM, lambda x: x * _SIGMOID(1.702 * x))],
    "erf": [(_TANH_FORM, _erf_by_tanh), (_QUICK_FORM, lambda z: np.tanh(0.851 * math.sqrt(2) * z))],
    "tanh": [(_ERF_FORM, _tanh_by_erf)],
}
RELATED = (
    ("exp", "exp2", "expm1"),
    ("log", "log2", "log10", "log1p"),
    ("sin", "cos"),
    ("tanh", "sigmoid"),
    ("floor", "ceil", "round", "trunc"),
)
NOUNS = {
    "dot": "product", "sum": "sum", "prefix_sums": "running sum", "add": "addition", "square": "square",
    "multiply": "multiplication", "divide": "division", "power": "power", "maximum": "clamp",
    "negate": "negation", "cast": "cast", "select": "mask", "greatest": "maximum",
}  # fmt: skip


def _edit(tape: Tape, i: int, name: str, detail: str, cost: float, change: Change, **traits: Any) -> Edit:
    """One of a family: the same edit wherever the same expression ran, and wherever it reads the same."""
    step = tape.steps[i]
    node = step.node or next(tape.steps[j].node for j in tape.readers[i] or [i])
    words = name, detail, cost, step.op
    families = words, (words, node.source if node else None), *traits.pop("families", ())
    return Edit(name, detail, cost, (node,), {i: change}, families=families, **traits)


def _noun(tape: Tape, i: int) -> str:
    step = tape.steps[i]
    return step.function or NOUNS.get(step.op, "value")


def _result(tape: Tape, i: int) -> str:
    """How a message names a step's result."""
    if not tape.given[i]:
        return f"The result of the {_noun(tape, i)}"
    name = tape.steps[tape.source(i)].option
    return f"The input {name}" if name in tape.inputs else f"The constant {name}".rstrip()


def nearest_input(tape: Tape, i: int) -> str:
    """The name of the input that is fewest computing steps before this one, or ""."""
    waiting, seen = deque([i]), {i}
    while waiting:
        step = tape.steps[tape.source(waiting.popleft())]
        if step.op == "leaf" and step.option in tape.inputs:
            return str(step.option)
        waiting.extend(j for j in step.operands if j not in seen)
        seen.update(step.operands)
    return ""


def _next_steps(tape: Tape, i: int) -> Iterator[int]:
    """Those that compute with its result."""
    for j in tape.readers[i]:
        yield from _next_steps(tape, j) if tape.steps[j].op in ("move", "cast") else (j,)


def _is_number(tape: Tape, i: int) -> bool:
    return tape.values[i].size == 1 and not tape.varies[i] and math.isfinite(tape.values[i].item())


def _is_epsilon(tape: Tape, i: int, number: float) -> bool:
    after = {tape.steps[j].op for j in _next_steps(tape, i)}
    guards = tape.steps[i].op in ("add", "maximum") and not after.isdisjoint({"apply", "power", "divide"})
    return guards and 0 < number < 0.02


def _pair(new: float, old: float) -> str:
    """With enough digits to tell them apart."""
    close = max(abs(new - old) / abs(old), 1e-12) if old else 1
    digits = max(4, 2 - math.floor(math.log10(close)))
    return f"{new:.{digits}g}, not {old:.{digits}g}"


def other_constants(tape: Tape, i: int) -> Iterator[Edit]:
    step = tape.steps[i]
    if step.op not in ("add", "multiply", "divide", "power", "maximum") or _is_number(tape, i):
        return
    for place, j in enumerate(step.operands):
        if _is_number(tape, j) and (step.op not in ("multiply", "divide") or tape.values[j].item() != 1):
            yield _other_constant(tape, i, place)


def _other_constant(tape: Tape, i: int, place: int) -> Edit:
    step, given = tape.steps[i], tape.values[tape.steps[i].operands[place]].item()
    own, divides = abs(given), step.op == "divide" and place == 1
    other = tape.steps[tape.source(step.operands[1 - place])]
    roles = {"maximum": "bound", "power": ("base", "exponent")[place]}
    name, role = "other constant", roles.get(step.op, "constant")
    if _is_epsilon(tape, i, own):
        name, role = "other epsilon", "epsilon"
    elif is_count(tape, i, step.operands[place]):
        name, role = "other count", "count"
    elif step.op == "multiply" and other.function == "tanh":
        role = "cap"
    elif step.op == "multiply" or divides:
        name, role = "other scale", "scale"
    # β and 1 − β are one number.
    flipped = own < 0.5 and has_complement(own, tape.numbers)
    start = 1 - own if flipped else own

    def value(number: float) -> float:
        return 1 - number if flipped else number

    def words(number: float) -> str:
        new = np.float64(value(number))
        if divides and role == "scale":
            return (
                f"The scale acts as {_pair(1 / new, 1 / np.float64(own))} (a division by {_pair(new, own)})"
            )
        return f"The {role} acts as {_pair(new, own)}"

    def change(call: Call) -> Doubles:
        return call.given(place, math.copysign(1, given) * value(call.number))

    is_base = step.op == "power" and place == 0
    others = tuple(own * factor for factor in (0.01, 0.1, 0.5, 2, 5, 10, 50, 100)) if is_base else ()
    fitted = Fitted(start, own or 1.0, words, others)
    cost = 5 + 0.1 * divides + 0.2 * flipped
    line = str(step.node.source) if step.node else ""
    families = ("number", f"{start:.12g}"), ("number", f"{start:.12g}", line)
    return _edit(tape, i, name, f"{role} {own}", cost, change, fitted=fitted, families=families)


def other_counts(tape: Tape, i: int) -> Iterator[Edit]:
    step = tape.steps[i]
    if step.op != "divide" or not is_count(tape, i, step.operands[1]):
        return
    (terms,) = tape.steps[tape.source(step.operands[0])].operands
    count, n = tape.values[step.operands[1]].item(), tape.values[terms].shape[-1]
    squares = tape.steps[tape.source(terms)].op == "square"
    for other in sorted({n - 1, n, n + 1, 1 << (n - 1).bit_length()} - {count, 0}):
        name, detail, cost = "other count", f"The sum is divided by {other}, not {count:g}", 3
        if squares and (count, other) == (n, n - 1):
            name, detail, cost = "unbiased variance", "The variance is divided by n − 1, not n", 1
        elif squares and (count, other) == (n - 1, n):
            name, detail, cost = "biased variance", "The variance is divided by n, not n − 1", 1
        yield _edit(tape, i, name, detail, cost, partial(Call.given, place=1, operand=other))


def misplaced_epsilons(tape: Tape, i: int) -> Iterator[Edit]:
    step = tape.steps[i]
    for place, j in enumerate(step.operands if step.op == "add" else ()):
        if not _is_number(tape, j) or not _is_epsilon(tape, i, tape.values[j].item()):
            continue
        following = (tape.steps[k] for k in _next_steps(tape, i))
        roots = any(each.function == "sqrt" or each.op == "power" for each in following)

        def change(call: Call, place: int = place, roots: bool = roots) -> Doubles:
            x, epsilon = call.operands[1 - place], call.operands[place]
            return np.asarray(np.square(np.sqrt(x) + epsilon) if roots else np.sqrt(np.square(x) + epsilon))

        detail = f"The epsilon is added {'after' if roots else 'before'} the square root"
        yield _edit(tape, i, "misplaced epsilon", detail, 3, change)


def _is_value(tape: Tape, i: int) -> bool:
    return (tape.given[i] or tape.steps[i].op in ROUNDING) and not _is_number(tape, i)


def changed_values(tape: Tape, i: int) -> Iterator[Edit]:
    if not _is_value(tape, i) or tape.steps[i].op == "cast":
        return
    what, edit = _result(tape, i), partial(_edit, tape, i)
    scale = Fitted(1, 1, lambda number: f"{what} is scaled by {_pair(number, 1).partition(',')[0]}")
    yield edit("scaled value", what, 8, lambda call: call.value * call.number, fitted=scale)
    usual = float(np.median(np.abs(finite(tape.values[i].flat[:256])))) or 1.0
    shift = Fitted(0, usual, lambda number: f"{what} is shifted by {number:.4g}")
    yield edit("shifted value", what, 9, lambda call: call.value + call.number, fitted=shift)
    yield edit("flipped sign", f"{what} has the other sign", 4, lambda call: -call.value, subtle=False)


def _operand(place: int, call: Call) -> Doubles:
    return call.operands[place]


def _weight(tape: Tape, i: int) -> float:
    """The constant that a value was last multiplied by."""
    step = tape.steps[tape.source(i)]
    factors = [tape.values[j].item() for j in step.operands if step.op == "multiply" and _is_number(tape, j)]
    return float(math.prod(factors))


def _reweighted(place: int, weight: float, call: Call) -> Doubles:
    return call.operands[place] / weight


def _twice(place: int, call: Call) -> Doubles:
    return call.given(1 - place, call.value)


def missing_steps(tape: Tape, i: int) -> Iterator[Edit]:
    step, shape = tape.steps[i], tape.values[i].shape
    edit = partial(_edit, tape, i)
    if step.op in ("apply", "square") and not _is_number(tape, i):
        yield edit("missing step", f"The {_noun(tape, i)} is left out", 2, partial(_operand, 0))
    if step.op not in ("add", "multiply", "divide", "maximum", "select") or _is_number(tape, i):
        return
    for place in (1,) if step.op == "divide" else (0, 1):
        gone, kept = step.operands[place], step.operands[1 - place]
        if tape.values[kept].shape != shape or (step.op == "add" and tape.bias_place(i) == place):
            continue
        without, twice = partial(_operand, 1 - place), partial(_twice, place)
        number = tape.values[gone].item() if _is_number(tape, gone) else None
        amount = f"from {nearest_input(tape, gone) or 'the constants'}" if number is None else f"{number:.6g}"
        if number is not None and _is_epsilon(tape, i, number):
            yield edit("other epsilon", f"The epsilon of {number:g} is left out", 2, without, drops=True)
        elif step.op == "add":
            source = tape.source(gone)
            residual = tape.values[gone].shape == shape and source in ancestors(tape.steps, kept, source)
            term = "The residual" if residual else f"The term {amount}"
            name = "missing residual" if residual else "missing term"
            yield edit(name, f"{term} is left out", 2 + place / 8, without, drops=True)
            if 0 < (weight := _weight(tape, kept)) < 1:  # as in a mixture
                detail = f"{term} is left out, and the other has the weight 1, not {weight:.6g}"
                yield edit(name, detail, 3.5, partial(_reweighted, 1 - place, weight), subtle=False)
            yield edit("doubled term", f"{term} is doubled", 3 + place / 8, twice)
        elif step.op in ("multiply", "divide"):
            detail = f"The {_noun(tape, i)} by {'the value ' * (number is None)}{amount}"
            yield edit("missing step", f"{detail} is left out", 2.5 + place / 8, without, drops=True)
            if number is None:  # a constant's fitted value says more
                yield edit("doubled step", f"{detail} is done twice", 4 + place / 8, twice, subtle=False)
        elif step.op == "maximum":
            yield edit("missing step", "The clamp or maximum is left out", 2.5 + place / 8, without)


def other_functions(tape: Tape, i: int) -> Iterator[Edit]:
    if (step := tape.steps[i]).op != "apply":
        return
    edit, ratios = partial(_edit, tape, i), [number / CUBIC for number in tape.numbers]
    cubic = any(abs(ratio - 1) < 1e-3 or abs(ratio - _ROOT) < 1e-3 for ratio in ratios)
    forms = GELUS.get(step.option, []) if step.option != "tanh" or cubic else []
    for cost, (detail, function) in enumerate(forms):
        detail += ": another function, not rounding"
        yield edit("other GELU", detail, cost, partial(_applied, function))
    for name in [name for group in RELATED if step.option in group for name in group if name != step.option]:
        change = partial(_applied, FUNCTIONS[name].float64)
        yield edit("other function", f"The {step.option} is computed as {name}", 3, change, subtle=False)


def _applied(function: Callable[[Doubles], Doubles], call: Call) -> Doubles:
    return function(call.operands[0])


def _rounded(format: Format, mode: str, call: Call) -> Doubles:
    return rounded(call.value, format, mode)


def can_hide(tape: Tape, i: int, format: Format) -> bool:
    """Whether rounding to the format here is of the size of honest errors, and is not one of them.

    A rounding that the reference has further on may honestly come earlier, as in flash attention.
    """
    return tape.least_precision - thresholds.HIDING <= format.precision < tape.precision_after[i]


def narrow_values(tape: Tape, i: int) -> Iterator[Edit]:
    step, what = tape.steps[i], _result(tape, i)
    if step.op == "cast" and not step.format.holds(tape.steps[tape.source(i)].format) and not tape.is_last(i):
        detail = f"The cast to {step.format} cuts toward zero (truncation) where it should round to nearest"
        change = partial(_rounded, step.format, "toward-zero")
        yield _edit(tape, i, "truncating cast", detail, 2, change, rounds=True)
    if not (tape.given[i] or step.op in ROUNDING - {"cast"}) or tape.is_last(i):
        return
    own = tape.steps[tape.source(i)].format if tape.given[i] else step.format
    kind = "intermediate" if tape.varies[i] else "constant"
    # A scalar in fp8 would only be a coarse stand-in for a fitted number.
    for format in narrower(NARROW_INPUTS[: 4 if _is_number(tape, i) else None], own):
        unusual = (not tape.given[i]) + (not step.stored) / 4 + _is_number(tape, i)
        cost = 2 + format_cost(format, own) + unusual
        change, subtle = partial(_rounded, format, "nearest-even"), can_hide(tape, i, format)
        name = inputs_cause(format) if tape.varies[i] and tape.given[i] else f"{format} {kind}"
        detail = f"{what} is rounded to {format}"
        families = (name,) * (step.stored or tape.given[i])
        yield _edit(tape, i, name, detail, cost, change, rounds=True, subtle=subtle, families=families)
