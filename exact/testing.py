"""Assertions for test suites. Only a result that holds passes: unknown, suspect and inconclusive fail.

Each returns its result. A failure's message is the result's whole summary, with what to do next.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, Any, TypeVar

from exact.errors import ExactError
from exact.records import Record
from exact.symbolic import Proof, Theorem

if TYPE_CHECKING:
    from exact.verify.check import Check
    from exact.verify.diff.records import Diff

R = TypeVar("R", bound=Record)

__tracebackhide__ = True

listeners: list[Callable[[Record], object]] = []
"""Each is told of every result that is asserted. `pytest --exact-report` listens here."""


def assert_holds(result: R) -> R:
    """For any result: a check, a diff, a proof, or all the theorems of a file."""
    if not isinstance(result, Record):
        raise ExactError(
            f"a {type(result).__name__} is not a result; give what exact.check or exact.prove returns"
        )
    return _conclude(result, result.outcome == "holds")


def assert_rounding(net: Any, x: Any, observed: Any, *args: Any, **options: Any) -> "Check":
    """`observed` is what the network computes on x, up to rounding. Takes the options of `exact.check`.

    Given `atol` or `rtol`, it also fails if that tolerance would accept an output of zeros. To check a
    model layer by layer, use `assert_holds(exact.check(model, x))`.
    """
    from exact.verify.check import check

    result: Check = check(net, x, observed, *args, **options)
    if result.outcome == "holds" and (given := getattr(result, "given", None)) and given.passes_zeros:
        note = f"Zeros would pass atol={given.atol:g}, rtol={given.rtol:g}. Leave it out: none is needed."
        return _conclude(result, False, note)
    return assert_holds(result)


def assert_equivalent(a: Any, b: Any, **options: Any) -> Proof:
    """Two networks are the same function over the reals. Takes the options of `exact.equivalent`."""
    from exact.verify.equivalence import equivalent

    proof = equivalent(a, b, **options)
    note = "If the second was computed or saved in floats, it cannot be exactly equal: use assert_rewrite."
    return _conclude(proof, bool(proof), note if proof.status == "refuted" else "")


def assert_rewrite(before: Any, after: Any, inputs: Any = None, **options: Any) -> "Diff":
    """`after` is the exact fold of `before`, up to weight rounding. Takes the options of `exact.diff`."""
    from exact.verify.diff import diff

    return assert_holds(diff(before, after, inputs, **options))


def assert_proved(left: Any, *args: Any, **options: Any) -> Proof:
    """Takes the arguments of `exact.prove`; or a theorem and its arguments; or a Proof."""
    from exact.verify.theorems import prove

    if isinstance(left, Proof):
        proof = left
    else:
        proof = left(*args, **options) if isinstance(left, Theorem) else prove(left, *args, **options)
    note = "This theorem expects to be refuted: use assert_holds." if proof.expected == "refuted" else ""
    return _conclude(proof, bool(proof), note)


def _conclude(result: R, passes: bool, note: str = "") -> R:
    for listener in listeners:
        listener(result)
    if passes:
        return result
    from exact.report import page_of, text

    # pytest's one-line summary shows the first line, so what is wrong goes there.
    page = page_of(result)
    parts = [page.headline, text.render(replace(page, headline="")), note]
    if result.outcome == "holds":
        parts = [note, str(result)]
    if result.outcome == "undecided":
        parts.append("Undecided counts as a failure.")
    raise AssertionError("\n\n".join(filter(None, parts)))
