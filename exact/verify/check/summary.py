"""Turns a finding into a record, whose size does not grow with the outputs."""

import math
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from exact.arithmetic import Doubles
from exact.errors import ExactError
from exact.floats import Floats
from exact.formats import Format
from exact.nets.graph import Shape
from exact.nets.net import Net
from exact.rational import array, bounds, rationals
from exact.threads import spans
from exact.verify.bounds.interval import doubles
from exact.verify.check.findings import Conclusion, Finding
from exact.verify.check.records import Check, Distance, Element, Tolerance
from exact.verify.reference import Reference
from exact.verify.residuals import rms, same, spacing
from exact.verify.summaries import error_map
from exact.verify.ulps import ulps

MAP_SIZE = 32


def brief_record(
    conclusion: Conclusion, floats: Floats, shape: Shape, worst: Element, justified: Tolerance, **fields: Any
) -> Check:
    """With no sample or map of the errors."""
    fields.update(ulps=np.zeros(0), errors=np.zeros((0, 0)))
    verdict, reason, causes = conclusion.verdict, conclusion.reason, conclusion.causes
    return Check(verdict, reason, floats, shape, worst, causes, conclusion.recipe, justified, **fields)


def record(
    finding: Finding, observed: NDArray[Any], floats: Floats, given: tuple[float, float] | None
) -> Check:
    worst, conclusion, flat = finding.worst, finding.conclusion, observed.reshape(-1)
    place = slice(worst.place, worst.place + 1)
    value, reference = doubles(flat[place]), finding.reference[place]
    error = float(((value - reference) / spacing(reference, floats.output))[0])
    if worst.exact is not None:
        exact = worst.exact if hasattr(worst.exact, "arrange") else array(worst.exact)
        with suppress(ExactError):  # if an enclosure cannot be refined, the float64 figure stands
            error = float(ulps(value.reshape(()), exact, floats.output))
    unit = (worst.size or math.nan) * floats.output.unit_roundoff
    scaled = abs(error) * float(spacing(reference, floats.output)[0]) / unit if unit > 0 else None
    index = tuple(int(i) for i in np.unravel_index(worst.place, observed.shape))
    element = Element(
        index, float(value[0]), worst.exact, error, worst.bound, worst.reach, scaled, worst.stored
    )

    rtol = 2 * floats.output.unit_roundoff * (1 if floats.cast_mode.startswith("nearest") else 2)
    atol = finding.atol + floats.output.smallest
    justified = _assess(flat, finding.reference, _rounded_up(atol), _rounded_up(rtol))
    container = Format.of(observed.dtype) if observed.itemsize > floats.output.dtype.itemsize else None
    return replace(
        brief_record(conclusion, floats, observed.shape, element, justified),
        ulps=finding.ulps,
        errors=_map(finding.scores, observed.shape),
        container=container,
        notes=finding.notes,
        given=given and _assess(flat, finding.reference, *given),
        assumptions=finding.assumptions,
    )


def _rounded_up(value: float) -> float:
    """To two digits."""
    return float(f"{value * 1.05:.2g}")


def _assess(observed: NDArray[Any], reference: Doubles, atol: float, rtol: float) -> Tolerance:
    def close(span: slice) -> bool:
        seen, exact = doubles(observed[span]), reference[span]
        near = np.abs(seen - exact) <= atol + rtol * np.abs(exact)
        return bool(near.all() or (near | same(seen, exact)).all())

    largest = max(reference.max(), -reference.min())
    return Tolerance(
        atol, rtol, all(map(close, spans(len(observed), 2**14))), bool(largest <= atol + rtol * largest)
    )


def _map(scores: NDArray[Any], shape: tuple[int, ...]) -> Doubles:
    """The greatest score in each cell of a coarse grid, with the last axis across."""
    grid = scores.reshape(-1, shape[-1] if shape else 1)
    return np.asarray(np.minimum(error_map(grid, (MAP_SIZE, MAP_SIZE)), 1e30), np.float64)


def distances(net: Net, x: object, first: NDArray[Any], second: NDArray[Any]) -> tuple[Distance, Distance]:
    results = [doubles(first), doubles(second)]
    with np.errstate(all="ignore"):
        reference, rest = net.forward(x, Reference()).ravel(), np.zeros(())
        # float64 cannot measure itself.
        if min(first.itemsize, second.itemsize) == 8 and np.isfinite(reference).all():
            exact = bounds(net.forward(x))[0].reshape(-1)
            reference = doubles(exact.round("float64"))
            rest = rationals.add(exact, array(-reference)).round("float64")
        a, b = (np.where(same(r, reference), np.abs(rest), np.abs(r - reference - rest)) for r in results)
        a, b = (np.nan_to_num(errors, nan=np.inf, posinf=np.inf) for errors in (a, b))
        return _distance(a, b), _distance(b, a)


def _distance(errors: Doubles, others: Doubles) -> Distance:
    return Distance(float(errors.max()), float(rms(errors)), int((errors < others).sum()))
