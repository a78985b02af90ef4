"""The measurement of one matrix product or convolution.

Every output is screened against a float64 reference. Those that stand out, and a random sample, are then
taken term by term: the rigorous bound decides `wrong`, and honest orders on the same terms decide `suspect`.
"""

import math
from dataclasses import replace
from fractions import Fraction
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import NDArray

from exact.arithmetic import Doubles, Value, arrange
from exact.floats import Floats
from exact.formats import Format
from exact.nets.graph import Node
from exact.nets.net import Net
from exact.quantization import Quantized
from exact.rational import Enclosure, array, rationals
from exact.threads import spans
from exact.verify import residuals
from exact.verify.bounds import Honest
from exact.verify.bounds.interval import Interval, doubles, floats_of
from exact.verify.bounds.recipe import TF32
from exact.verify.check.declaration import fits
from exact.verify.check.findings import Conclusion, Finding, Worst
from exact.verify.check.products import TWICE, Conversion, Operands, Reading, Totals, fed_input, pick, survey
from exact.verify.check.sample import Sample
from exact.verify.check.terms import HonestErrors, Terms
from exact.verify.check.verdicts import conclude
from exact.verify.edits.factors import Factor, as_matrix
from exact.verify.residuals import Places, cast_error, drawn, greatest, share, spacing

USUAL = 2.0
"""An error below USUAL·u·max(Σ|terms|, √n·|sum|) is below both the bound and 7σ: it needs no more looks."""
SAMPLE, SAMPLED_TERMS = 128, 2**21
CONFIRMED_WORK = 2**25
"""Up to this many products, a recipe is replayed on every output before it is named."""
MULTIPLIED_OUT = (
    "zero points multiplied out",
    "The errors are those of Σx·q − Σx·z, whose two sums cancel. Many quantized kernels work so.",
)


def measure_sums(
    net: Net, node: Node, x: object, observed: NDArray[Any], floats: Floats, integers: bool = False
) -> Finding:
    """With `integers`, plain operands count as quantized ones with a scale of 1."""
    conversion = floats.format, floats.cast_mode
    reading: Reading = conversion, conversion, (floats.accumulate, floats.cast_mode)
    sums, scores, places, random = _screen(net, x, observed, floats, reading)
    operands = pick(net, x, sums.place[places])
    if (better := _best_reading(operands, doubles(observed[places]), random, floats, reading)) != reading:
        sums, scores, places, random = _screen(net, x, observed, floats, reading := better)
        operands = pick(net, x, sums.place[places])

    def replays(recipe: Floats) -> bool:
        return bool(residuals.same(doubles(net.forward(x, recipe)).ravel(), doubles(observed)).all())

    filters = net.graph.constants.get(node.inputs[1]) if node.op == "Conv" else None
    strides = (taps,) if (taps := math.prod(getattr(filters, "shape", ())[2:])) > 1 else ()
    stacked = _stacked(operands.x, operands.w, operands.bias)
    terms = Terms.of(operands, reading, floats)
    sample = Sample(
        terms,
        operands,
        doubles(observed[places]),
        random,
        _bound(stacked, floats),
        HonestErrors.of(terms, strides),
        strides,
        observed.size,
        replays if observed.size * sums.terms <= CONFIRMED_WORK else None,
        _factors(net, node, x, sums.place[places], terms, integers),
    )
    sample, conclusion = _concluded(sample)

    i = int(np.lexsort([scores[places], sample.shares, sample.spoiled, sample.outside])[-1])
    given = _exact([None if v is None else arrange(v, lambda a: a[i]) for v in stacked])
    changed = _is_changed(operands, floats.format)
    stored = _exact([terms.x[i : i + 1], terms.w[i : i + 1], terms.addend[i : i + 1]]) if changed else None
    bound, reach = (float(sample.bound.lower[i]), float(sample.bound.upper[i])), sample.honest.reach
    stored = stored if isinstance(stored, Fraction) and stored != given else None
    worst = Worst(int(places[i]), given, bound, float(reach[i]), float(terms.size[i]), stored)

    # The outputs that were not examined are taken to stray, for their size, as far as those that were.
    atol = float(np.nanmax(share(reach, terms.size), initial=0, where=terms.size > 0) * sums.size.max())
    atol = max(float(reach.max()), atol if len(places) < observed.size else 0)
    if terms.bias is not None and not floats.output.holds(floats.accumulate):
        atol += floats.output.unit_roundoff * float(np.abs(operands.biases).max())
    ulps = ((sample.observed - terms.total) / spacing(terms.total, floats.output))[random]
    note = f"The operands do not all fit {floats.format}; the result fits best with {_describe(reading)}."
    notes = (note,) if changed and floats.format.precision < 24 else ()
    return Finding(conclusion, worst, sums.total, scores, atol, ulps, notes)


def _stacked(*operands: Value) -> list[Value]:
    """So that `dot` takes each sum by itself."""
    return [
        v if v is None else arrange(v, lambda a: a.reshape(len(a), 1, a.size // len(a))) for v in operands
    ]


def _bound(stacked: list[Value], floats: Floats) -> Interval:
    honest = Honest(floats)
    return honest.lower(honest.dot(*stacked)).map(np.ravel)


def _factors(
    net: Net, node: Node, x: Any, places: Places, terms: Terms, integers: bool
) -> tuple[Factor, ...]:
    """A stored matrix, and an input that goes straight to it, are given whole. Others are the sums' rows."""
    factors = [Factor(values, np.arange(len(places))) for values in (terms.x, terms.w)]
    if node.op == "Dense":
        weights, name = net.graph.constants[node.inputs[1]], fed_input(net, node)
        rows, columns = np.divmod(places, weights.shape[0])
        factors[1] = Factor(weights, columns)
        given = x.get(name) if isinstance(x, dict) else x
        if name and getattr(given, "shape", ())[-1:] == weights.shape[-1:]:
            factors[0] = Factor(as_matrix(given), rows)
    if integers:
        factors = [_as_codes(*each) for each in zip(factors, (terms.x, terms.w), strict=True)]
    return tuple(factors) if any(isinstance(factor.whole, Quantized) for factor in factors) else ()


def _as_codes(factor: Factor, rows: Doubles) -> Factor:
    if not isinstance(factor.whole, Quantized):
        for dtype in np.int8, np.uint8:
            if (rows.astype(dtype) == rows).all():
                return Factor(Quantized(rows.astype(dtype), 1.0), np.arange(len(rows)))
    return factor


def _concluded(sample: Sample) -> tuple[Sample, Conclusion]:
    """A kernel may take Σx·(q − z) as Σx·q − Σx·z, which has more terms, and larger ones."""
    terms, parts = sample.terms, [factor.multiplied_out() for factor in sample.factors]
    if not any(parts):
        return sample, conclude(sample)
    xs, ws = zip(*product(parts[0] or [terms.x], parts[1] or [terms.w]), strict=True)
    longer = Terms(terms.floats, np.hstack(xs), np.hstack(ws), terms.bias)
    bound = _bound(_stacked(longer.x, longer.w, sample.operands.bias), terms.floats)
    sample = replace(sample, bound=sample.bound.hull(bound))
    conclusion = conclude(sample)
    if conclusion.verdict != "suspect" or conclusion.causes:
        return sample, conclusion
    wider = replace(sample, honest=HonestErrors.of(longer))
    if wider.outside.any() or wider.anomaly():
        return sample, conclusion
    allowed = conclude(wider)
    return wider, allowed.with_cause(*MULTIPLIED_OUT) if allowed.verdict == "rounding" else allowed


def _screen(
    net: Net, x: object, observed: NDArray[Any], floats: Floats, reading: Reading
) -> tuple[Totals, NDArray[Any], Places, residuals.Mask]:
    """The sums, their scores, the places of those to examine, and which of these were drawn at random."""
    sums = survey(net, x, reading).arrange(np.ravel)
    scores, unit = np.empty(observed.size, np.float32), USUAL * floats.accumulate.unit_roundoff
    for span in spans(observed.size, 2**14):  # short enough to stay in cache
        seen, total = doubles(observed[span]), sums.total[span]
        usual = np.maximum(math.sqrt(sums.terms) * np.abs(total), sums.size[span])
        gap = np.abs(seen - total) - cast_error(seen, floats)
        scores[span] = gap / (unit * usual + floats.accumulate.smallest)
    # Outputs that overflow as they should must not crowd out those that should not.
    odd = np.flatnonzero(~np.isfinite(scores))
    scores[odd] = np.where(residuals.gaps(doubles(observed[odd]), sums.total[odd], floats) == 0, 0, np.inf)
    np.maximum(scores, 0, out=scores)

    count = min(SAMPLE, max(SAMPLED_TERMS // max(sums.terms, 1), 4))
    random = drawn(observed.size, 2 * count if observed.size <= 2 * count else count)
    flagged = np.flatnonzero(scores > 1)
    # A bias that follows the cast moves many outputs a little, and must not hide one that moved a lot.
    errors = np.abs(doubles(observed[flagged]) - sums.total[flagged])
    relative = errors / (sums.size[flagged] + floats.accumulate.smallest)
    worst = [greatest(each, count // 2) for each in (scores[flagged], relative)]
    picked = [*worst, drawn(len(flagged), count // 4)]
    notable = [scores.argmax(), sums.total.argmax(), sums.total.argmin()]
    places = np.unique(np.concatenate([random, flagged[np.concatenate(picked)], notable]))
    return sums, scores, places, np.isin(places, random)


def _is_changed(operands: Operands, format: Format) -> bool:
    """Whether rounding the operands to the format changes them."""
    given = (floats_of(v) for v in (operands.x, operands.w, operands.bias) if v is not None)
    return not all(values is not None and fits(values, format) for values in given)


def _best_reading(
    operands: Operands, observed: Doubles, random: residuals.Mask, floats: Floats, first: Reading
) -> Reading:
    """A kernel may round each operand to the format or take it as given. Both are honest."""
    if floats.format.precision >= 24 or not _is_changed(operands, floats.format):
        return first
    factors: list[Conversion] = [first[0], None]
    factors += [(TF32, mode) for mode in ("toward-zero", "nearest-away") if floats.format == TF32]
    if floats.cast_mode == "nearest-even" and _is_changed(operands, Format.of("float32")):
        factors.append((floats.format, TWICE))

    def misfit(reading: Reading) -> float:
        terms = Terms.of(operands, reading, floats)
        usual = floats.accumulate.unit_roundoff * terms.size
        return float(np.log1p(np.minimum(share(terms.gaps(observed), usual), 1e30)).sum())

    return min(product(factors, factors, [first[2], first[0]]), key=misfit)


def _describe(reading: Reading) -> str:
    states = [f"in {conversion[0]}" if conversion else "as given" for conversion in reading]
    return "the inputs {}, the weights {} and any bias {}".format(*states)


def _exact(operands: list[Value]) -> Fraction | Enclosure | None:
    if any(isinstance(v, np.ndarray) and not np.isfinite(v).all() for v in operands):
        return None
    exact = (v if v is None or hasattr(v, "arrange") else array(v) for v in operands)
    value = rationals.dot(*exact).reshape(())
    return value if isinstance(value, Enclosure) else value.item()
