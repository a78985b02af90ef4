"""A verdict: what it is and what it assumed, the worst output, the causes, and the tolerance it justifies."""

import math
from collections import Counter
from fractions import Fraction

import numpy as np

from exact.errors import listed
from exact.floats import Floats
from exact.floats.cores import CORES
from exact.rational import bounds
from exact.report import numbers
from exact.report.page import Block, Chart, Facts, Heatmap, Page, Section, Series, Table, Text
from exact.report.paging import page_of
from exact.verify.check.records import Check, Element, LayerChecks, Tolerance
from exact.verify.summaries import BINS, histogram

ROWS = 200
SCOPES = {
    "layers": "Each layer is checked on the input that it received. Code between layers is not checked.",
    "itself": "Each operator is checked on the values that it received. A model that is checked against "
    "itself has its kernels tested, and not its logic: a wrong mask or a missing residual goes unseen. "
    "To test that, give the original as the reference.",
    "reference": "Each part of the reference is checked on the inputs that the port really had there.",
    "dump": "Each value that was given is checked from those before it. Nothing after the last is checked.",
}


def view(record: Check | LayerChecks | Element | Tolerance) -> Page:
    if isinstance(record, Check):
        return _check(record)
    if isinstance(record, LayerChecks):
        return _layers(record)
    if isinstance(record, Element):
        return Page("One output", _position(record), [_element(record)])
    return Page("Tolerance", _tolerance(record))


def _check(record: Check) -> Page:
    if record.discrete or not math.prod(record.shape):
        return _unrounded(record)
    if record.screened:
        return _screened(record)
    further = f" Also assumed: {'; '.join(record.assumptions)}." if record.assumptions else ""
    blocks: list[Block] = [Text(_assumed(record.assumed) + further), *map(Text, record.notes)]
    outputs = numbers.count(math.prod(record.shape), "output")
    if record.explanations or record.verdict in ("wrong", "suspect"):
        blocks.append(_causes(record))
    blocks.append(Section(f"The worst of {outputs}", [_element(record.worst)]))
    tolerances = [("Justified here", _tolerance(record.justified))]
    tolerances += [("Yours", _tolerance(record.given))] if record.given else []
    blocks.append(Section("Tolerance, against the exact result", [Facts(tolerances)]))
    if pictures := _pictures(record):
        blocks.insert(-1, Section("The errors", pictures))
    if record.other is not None and record.distance and record.other.distance:
        pairs = ("observed", record, record.distance), ("other", record.other, record.other.distance)
        rows = [
            (name, r.verdict, numbers.measure(d.greatest), numbers.measure(d.rms), f"{d.closer_at:,}")
            for name, r, d in pairs
        ]
        table = Table(("Result", "Verdict", "Greatest error", "RMS error", "Closer at"), rows)
        second = page_of(record.other)
        blocks += [
            Section("The two results", [table]),
            Section("The other result", [Text(second.headline), *second.blocks]),
        ]
    return Page("Bug or rounding?", _headline(record), blocks)


def _unrounded(record: Check) -> Page:
    """An output that has no errors to measure: it is discrete, or empty."""
    worst, headline = record.worst, f"{record.verdict.capitalize()}: {record.reason}."
    if worst.ulps:
        place = _position(worst)
        headline += f" The output {place} is {worst.observed:.0f}, and the exact one is {worst.exact}."
    blocks: list[Block] = [Text(_assumed(record.assumed)), *map(Text, record.notes)]
    blocks += [_causes(record)] if record.explanations else []
    if record.other is not None:
        headline += f" The verdict on the other result is {record.other.verdict}."
        blocks.append(Section("The other result", [Text(page_of(record.other).headline)]))
    return Page("Bug or rounding?", headline, blocks)


def _screened(record: Check) -> Page:
    quick = "It is so near the float64 result that no exact value, bound or cause was worked out."
    blocks: list[Block] = [Text(_assumed(record.assumed)), *map(Text, (*record.notes, quick))]
    return Page("Bug or rounding?", _headline(record), blocks)


def _headline(record: Check) -> str:
    worst, output = record.worst, record.assumed.output
    error = f"is {worst.observed}"
    if math.isfinite(worst.observed) and math.isfinite(worst.ulps):
        ulps, size = f"{numbers.measure(abs(worst.ulps))} ulps", _error(worst)
        error = f"is off by {ulps}" if size is None else f"is off by {numbers.measure(abs(size))} ({ulps})"
    verdict = record.verdict.capitalize()
    if record.container:
        fits = f"Every value fits {output}, though saved as {record.container}."
        verdict = f"{fits} As {output}, the verdict is {record.verdict}"
    parts = [f"{verdict}: {record.reason}.", f"The worst output, {_position(worst)}, {error}."]
    if record.verdict in ("wrong", "suspect") and not record.causes:
        parts.append("No known cause fits.")
    elif named := record.causes_without_recipes:
        parts.append(f"Cause: {named[0]}." if len(named) == 1 else f"Candidates: {', '.join(named)}.")
    if record.given and record.given.passes_zeros:
        parts.append("Zeros would pass the given tolerance.")
    if record.other is not None:
        closer = "Neither result is" if record.closer == "neither" else f"The {record.closer} result is"
        parts.append(f"The verdict on the other result is {record.other.verdict}. {closer} closer to exact.")
    return " ".join(parts)


def _assumed(floats: Floats) -> str:
    core = next((f" on {core} tensor cores" for core in CORES if core in floats.order.text), "")
    modes = dict.fromkeys([floats.rounding, floats.cast_mode])
    return (
        f"Assumed: {floats.format} inputs and weights, sums in {floats.accumulate}{core}, "
        f"{floats.output} results, {' and '.join(modes)} rounding; any order, with or without FMA."
    )


def _position(element: Element) -> str:
    return f"[{', '.join(map(str, element.index))}]"


def _error(element: Element) -> Fraction | None:
    """Observed − exact, or None if either has no finite value."""
    if element.exact is None or not math.isfinite(element.observed):
        return None
    exact = element.exact if isinstance(element.exact, Fraction) else bounds(element.exact)[0].item()
    return Fraction(element.observed) - exact


def _element(element: Element) -> Facts:
    exact = "none" if element.exact is None else numbers.single(element.exact)
    items = [
        ("Index", _position(element)),
        ("Observed", numbers.floating(element.observed)),
        ("Exact", exact),
    ]
    if element.stored is not None:
        items.append(("Exact, for the rounded operands", numbers.number(element.stored)))
    figures = [f"{numbers.measure(element.ulps, signed=True)} ulps"]
    if (error := _error(element)) is not None:
        figures.insert(0, numbers.measure(error, signed=True))
    if element.scaled is not None:
        figures.append(f"{numbers.measure(element.scaled)} u·Σ|w·x|")
    bound = "rounding can give from {} to {}".format(*map(numbers.floating, element.bound))
    items += [
        ("Error", "; ".join(figures)),
        ("Bound", "none: NaN is possible" if math.isnan(element.bound[0]) else bound),
        ("Suspect if", f"the error exceeds {numbers.measure(element.reach)} before the final cast"),
    ]
    return Facts(items)


def _causes(record: Check) -> Section:
    if not record.explanations:
        advice = "Check that the weights, the layout and the declared formats are the kernel's own."
        return Section("Cause", [Text(f"No known cause fits the evidence. {advice}")])
    title = "Cause" if len(record.causes) == 1 else "Causes that fit, best first"
    return Section(title, [Facts(list(record.explanations.items()))])


def _tolerance(tolerance: Tolerance) -> str:
    observed = "The result passes" if tolerance.passes_observed else "The result fails"
    zeros = "Zeros would pass" if tolerance.passes_zeros else "Zeros would fail"
    return f"atol={tolerance.atol:g}, rtol={tolerance.rtol:g}. {observed} it. {zeros} it."


def _pictures(record: Check) -> list[Block]:
    pictures: list[Block] = []
    if len(ulps := record.ulps[np.isfinite(record.ulps)]) >= 16:
        series = Series("outputs", BINS, histogram(ulps))
        pictures.append(Chart("bars", f"Errors of {len(ulps)} sampled outputs", "ulps", "outputs", [series]))
    if record.errors.size >= 16:
        grid = math.prod(record.shape[:-1]), record.shape[-1]
        title, unit = "The greatest error in each part of the output", "× what is usual for rounding"
        pictures.append(Heatmap(title, "last axis", "other axes", unit, record.errors.tolist(), grid))
    return pictures


def _layers(record: LayerChecks) -> Page:
    tally = Counter(check.verdict for check in record.layers.values())
    counts = ", ".join(f"{count} {verdict}" for verdict, count in tally.most_common())
    headline = f"{record.verdict.capitalize()}: no layer could be checked."
    if record.layers:
        checked = numbers.count(len(record.layers), "layer")
        headline = f"{record.verdict.capitalize()}: {checked} checked"
        headline += "." if set(tally) == {record.verdict} else f" ({counts})."
    blocks: list[Block] = []
    doubtful = (name for name, check in record.layers.items() if check.verdict != "rounding")
    if (name := record.first or next(doubtful, None)) is not None:
        page = page_of(record.layers[name])
        own = page.headline.removeprefix(f"{record.verdict.capitalize()}: ")  # said already
        headline += f" The first that is {'off' if record.first else 'undecided'} is {name}."
        headline += f" {own[:1].upper()}{own[1:]}"
        blocks.append(Section(f"{name} ({record.kinds[name]})", page.blocks))
    elif record.layers:
        blocks += map(Text, dict.fromkeys(_assumed(check.assumed) for check in record.layers.values()))
    idle = {name: why for name, why in record.skipped.items() if name not in record.unchecked}
    if record.unchecked:
        headline += f" {len(record.unchecked):,} could not be checked: {listed(list(record.unchecked), 3)}."
    headline += f" {len(idle):,} skipped." if idle else ""
    if record.against == "itself" and record.verdict == "rounding":
        headline += " This tests the model's kernels, and not its logic."
    blocks.append(Text(SCOPES[record.against]))

    shown = set(sorted(record.layers, key=lambda name: record.layers[name].verdict == "rounding")[:ROWS])
    rows = [
        (
            name,
            record.kinds[name],
            c.verdict,
            numbers.measure(abs(c.worst.ulps)),
            "" if c.worst.scaled is None else numbers.measure(c.worst.scaled),
            "" if c.verdict == "rounding" else ", ".join(c.causes),
        )
        for name, c in record.layers.items()
        if name in shown
    ]
    caption = numbers.selection("worst", ROWS, len(record.layers))
    if rows:
        table = Table(("Layer", "Kind", "Verdict", "Worst, ulps", "u·Σ|w·x|", "Causes"), rows, caption)
        blocks.append(Section("Layers", [table], detail=len(rows) > 24))
    for title, reasons in ("Unchecked, so the result does not hold", record.unchecked), ("Skipped", idle):
        blocks += [_reasons(title, reasons)] if reasons else []
    return Page("Bug or rounding, layer by layer", headline, blocks)


def _reasons(title: str, reasons: dict[str, str]) -> Section:
    by_reason: dict[str, list[str]] = {}
    for name, why in reasons.items():
        by_reason.setdefault(why, []).append(name)
    lines = [Text(f"{listed(names, 12)}: {why}.") for why, names in by_reason.items()]
    return Section(title, lines[:ROWS])
