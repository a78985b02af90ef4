"""The verdict on integers, truth values or labels: they are equal, unless rounding can change them."""

from fractions import Fraction
from typing import Any

import numpy as np
from numpy.typing import NDArray

from exact.arithmetic import place_of_greatest
from exact.floats import Floats
from exact.formats import Format
from exact.nets.batches import batch_size, rows_of
from exact.nets.net import Net
from exact.rational.reading import is_float
from exact.verify.check import findings
from exact.verify.check.arguments import arrays_of
from exact.verify.check.codes import possible
from exact.verify.check.decisions import TURNED, Decider, is_between, outcomes, proved
from exact.verify.check.findings import Conclusion
from exact.verify.check.imitation import is_algebraic
from exact.verify.check.records import Check, Element, Tolerance
from exact.verify.check.summary import brief_record
from exact.verify.reference import Reference, narrowest
from exact.verify.residuals import Mask

EQUAL = "it equals the exact result"
DIFFERS = "it differs from the exact result where rounding cannot change that"
UNSEEN = "it differs from the exact result, as that of no imitated kernel does"
EMPTY = "it is empty, as the exact result is"


def measure_discrete(net: Net, x: object, observed: NDArray[Any], floats: Floats) -> Check:
    plain, sorts = Reference(), observed.dtype.kind in "iu" and _sorts_given_values(net, x, floats)
    decider = Decider.following(net.graph, observed) if sorts else Decider(net.graph)
    whole = decider.run(net, x, plain)
    seen, reference = observed.ravel(), whole.ravel()
    off, conclusion = seen != reference, Conclusion("rounding", EQUAL)
    choices = possible(net, x, floats) if off.any() else None
    if sorts and off.any():
        conclusion = Conclusion("wrong", DIFFERS)
    elif choices is not None and (outside := (seen != choices).all(0)).any():
        off, conclusion = outside, Conclusion("wrong", DIFFERS)
    elif choices is not None and _is_sharp(choices, plain, floats):
        conclusion = findings.ROUNDING.with_cause(*TURNED)
    elif off.any():
        results = reference[None]
        if decider.names and proved(net, x, floats) is None:
            results = outcomes(net, x, floats, decider.taken, whole, seen)[1]
        unexplained = (seen != results).all(0)
        off = unexplained if unexplained.any() else off
        conclusion = _conclude(seen, results, unexplained)
        if unexplained.any() and is_algebraic(plain.used) and _is_settled(net, x, floats, off):
            conclusion = Conclusion("wrong", DIFFERS)
    return record_of(conclusion, floats, observed, reference, off)


def _sorts_given_values(net: Net, x: object, floats: Floats) -> bool:
    """Whether it is one sort of inputs that nothing rounds, so that only the order of equal ones is free."""
    steps = [node for node in net.graph.nodes if node.op != "Identity"]
    if [node.op for node in steps] != ["TopK"] or not isinstance(given := arrays_of(x)[0], np.ndarray):
        return False
    unrounded = not is_float(given.dtype) or narrowest(floats).holds(Format.of(given.dtype))
    return unrounded and len(net.graph.inputs) == 1 and steps[0].inputs[0] not in net.graph.constants


def _is_sharp(choices: NDArray[Any], plain: Reference, floats: Floats) -> bool:
    """Whether a bound is only a few of float32's roundings wide, so that all within it is rounding."""
    precision = min(format.precision for format in (narrowest(floats), *map(Format.of, plain.dtypes)))
    short = is_algebraic(plain.used) and plain.used.isdisjoint({"dot", "sum"})
    return short and precision >= 24 and bool(np.ptp(choices.astype(np.float64), 0).max() <= 1)


def record_of(
    conclusion: Conclusion, floats: Floats, observed: NDArray[Any], reference: NDArray[Any], off: Mask
) -> Check:
    """It shows the first output that is off. `reference` and `off` are flat."""
    place, notes = int(off.argmax()), list[str]()
    seen, exact = observed.ravel()[place].item(), reference[place].item()
    if isinstance(exact, str):
        if off.any():
            notes.append(f"The label at place {place} is {seen!r}, and the exact one is {exact!r}.")
        seen = exact = 0
    index = place_of_greatest(off.reshape(observed.shape))
    worst = Element(index, float(seen), Fraction(exact), float(seen - exact), (float(exact),) * 2, 0.0)
    allowed = Tolerance(0.0, 0.0, not off.any(), not reference.astype(bool).any())
    return brief_record(conclusion, floats, observed.shape, worst, allowed, notes=tuple(notes), discrete=True)


def empty(shape: tuple[int, ...], floats: Floats) -> Check:
    """For an output whose shape is all that there is to it."""
    nothing, allowed = Element((), 0.0, None, 0.0, (0.0, 0.0), 0.0), Tolerance(0.0, 0.0, True, False)
    return brief_record(Conclusion("rounding", EMPTY), floats, shape, nothing, allowed)


def _conclude(seen: NDArray[Any], results: NDArray[Any], unexplained: Mask) -> Conclusion:
    """For a result unlike the reference's. That is the first of `results`; honest kernels gave the rest."""
    if unexplained.any():
        counted = seen.dtype.kind != "U" and is_between(seen[unexplained], results[:, unexplained])
        return Conclusion("inconclusive", findings.OPEN) if counted else Conclusion("suspect", UNSEEN)
    alone = (seen == results).all(1).any()
    if not alone and len(seen) >= 8 and (results != results[0]).any(0).all():
        return Conclusion("inconclusive", findings.OPEN)
    return findings.ROUNDING.with_cause(*TURNED)


def _is_settled(net: Net, x: object, floats: Floats, off: Mask) -> bool:
    """Whether rounding leaves no decision open in the first row that is off."""
    batch = net.batch(x)
    if (count := batch_size(batch)) > 1 and net.separates(x):
        x = rows_of(batch, np.array([off.argmax() // (len(off) // count)]))
    return proved(net, x, floats) is not None
