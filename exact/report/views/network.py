"""A network's report: decisions and the largest errors first, then pictures, the collapse and its proof."""

import math
from collections.abc import Iterator

from exact.records import combined
from exact.report import numbers
from exact.report.numbers import count, measure
from exact.report.page import Block, Chart, Facts, Heatmap, Page, Section, Series, Table, Text
from exact.report.paging import page_of
from exact.report.views.results import folded
from exact.verify.network.records import Comparison, Detail, Element, Errors, Summary, Tally, Tour
from exact.verify.summaries import BINS

UNIT = "u·Σ|w·x|"


def view(record: Comparison | Tour) -> Page:
    if isinstance(record, Tour):
        verdict = "Everything here holds." if record.outcome == "holds" else "Something here does not hold."
        parts = "a network run exactly and in floats, a Hopfield memory step by step, and the theorems"
        first, *rest = map(page_of, record.parts)
        pages = [folded(first, title=""), *map(folded, rest)]
        return Page("A tour of exact-nn", f"Three examples, computed just now: {parts}. {verdict}", pages)
    demands = [_demand(record, name) for name in record.demands.names]
    blocks: list[Block] = [_facts(record), _overview(record), *_remarks(record), *demands]
    blocks.append(Section("Where the errors are", list(_pictures(record)), detail=True))
    blocks.append(Section("Arithmetic and storing", [_arithmetic(record), *_storage(record)], detail=True))
    blocks.append(Section("Exact outputs", list(_outputs(record)), detail=True))
    blocks.append(Section("The collapse", list(_collapse(record)), detail=True))
    return Page(f"Report on {record.name}", _headline(record, demands), blocks)


def _headline(record: Comparison, demands: list[Page]) -> str:
    if not record.confirmed:
        element = _rechecked(record)
        place = _place(record, element.output, element.index)
        return f"Do not trust this report: two exact routes disagree at {place}, a fault in exact-nn."
    sentences = []
    if lossy := [errors for errors in record.failed if record.named and errors.total.lost]:
        losses = "; ".join(f"{_some(e.total.lost, e.total.count, 'output')} under {e.floats}" for e in lossy)
        sentences.append(
            f"Does not hold: NaN or infinity where the exact value fits the format, for {losses}."
        )
    for outcome, verb in (("fails", "Limits missed"), ("undecided", "Limits undecided")):
        if titles := [page.title.lower() for page in demands if page.outcome == outcome]:
            sentences.append(f"{verb}: {'; '.join(titles)}.")
    own, riskiest = record.own, record.riskiest
    if own is not None:
        sentences.append(f"Under {own.floats}, the model's own format, {_effects(record, own)}.")
    if riskiest is not own:
        role = f", the riskiest of {len(record.recipes)} recipes" * (len(record.recipes) > 1)
        sentences.append(f"Under {riskiest.floats}{role}, {_effects(record, riskiest)}.")
    if (gap := record.recipes[0].gap) is not None and gap.size > 0:
        sentences.append(
            "Collapsing its layers keeps the function, yet moves "
            f"{_place(record, gap.output, gap.index)} by {measure(gap.size)} ({count(gap.steps, 'ulp')}) "
            f"under {record.recipes[0].floats}."
        )
    return " ".join(sentences)


def _effects(record: Comparison, errors: Errors) -> str:
    """What a recipe does to the decisions, and its largest error."""
    total, clauses = errors.total, []
    if tally := errors.tallies.get("decision"):
        noun = f"{record.demands.decide} decision"
        changes = f"{_some(tally.failed, tally.total, noun)} change{'s' * (tally.failed == 1)}"
        clauses.append((changes if tally.failed else f"no {noun} changes") + _undecided(tally.undecided))
    if errors.changed:
        clauses.append(f"rounding changes {count(errors.changed, 'label')}")
    if total.not_finite:
        clauses.insert(0, f"rounding leaves {count(total.not_finite, 'output')} without a finite value")
    elif total.largest is None:
        clauses.append(f"errors reach {measure(total.most_ulps)} ulps")
    else:
        size, ulps = measure(total.most_error or 0), measure(abs(total.largest.ulps))
        clauses.append(f"the largest error is {size} ({ulps} ulp{'s' * (ulps != '1')} there)")
    return " and ".join(clauses)


def _some(part: int, whole: int, noun: str) -> str:
    return f"{part:,} of {count(whole, noun)}"


def _undecided(number: int) -> str:
    return f" ({number:,} undecided)" * bool(number)


def _demand(record: Comparison, name: str) -> Page:
    """One limit. As a page, it is a test case of its own in JUnit."""
    asked, misses = record.demands, []
    if name == "decision":
        title, noun, verb = f"Same {asked.decide or 'label'} decisions", "decision", "Changed"
    else:
        limit = measure(asked.limits[name], 6) + " ulps" * (name == "max_ulps")
        title, noun, verb = f"Error at most {limit}", "output", "Past the limit"
    for errors in record.recipes:
        if name == "decision" and errors.changed:
            misses.append(f"{verb} under {errors.floats}: {count(errors.changed, 'label')}.")
        if (tally := errors.tallies.get(name)) and tally.first:
            some, place = _some(tally.failed, tally.total, noun), _place(record, *tally.first)
            misses.append(f"{verb} under {errors.floats}: {some}, first at {place}.")
        elif tally and tally.undecided:
            misses.append(f"Too close to call under {errors.floats}: {count(tally.undecided, noun)}.")
    met = f"Met by {'every recipe' if record.recipes[1:] else record.recipes[0].floats}."
    outcome = combined(record.outcome_of(errors, name) for errors in record.recipes)
    return Page(title, " ".join(misses) or met, (), outcome)


def _place(record: Comparison, output: str, index: tuple[int, ...]) -> str:
    if len(record.outputs) == 1 and len(index) in (1, 2) and record.worst.mapped[0] == record.inputs:
        if len(index) == 1:
            return f"input {index[0]}"
        return f"output {index[1]}" + f" of input {index[0]}" * (record.inputs > 1)
    return f"{output}{list(index)}"


def _rechecked(record: Comparison) -> Element:
    """Results of format versions 1 and 2 rechecked the worst arithmetic error."""
    return record.riskiest.total.largest or record.worst.own.worst


def _facts(record: Comparison) -> Facts:
    element, asked = _rechecked(record), record.demands
    errors = record.riskiest if record.riskiest.total.largest else record.worst
    operators = ", ".join(f"{n} {op}" for op, n in record.operators.items())
    drawn = "" if record.seed is None else f", drawn uniformly with seed {record.seed}"
    route = "plain Fractions" if record.recheck == "Fractions" else "plain ball arithmetic"
    stored = " for the numbers as stored" * (errors.total.largest is None and errors.storage is not None)
    verdict = "confirmed" if record.confirmed else "CONTRADICTED"
    rule = f"by {asked.decide}" + ", assumed" * asked.assumed if asked.decide else "not counted"
    place, computed = _place(record, element.output, element.index), numbers.floating(element.observed)
    return Facts(
        [
            ("Network", f"{operators}; {count(record.weights, 'weight')}"),
            ("Inputs", f"{record.inputs:,}{drawn}"),
            ("Decisions", rule + "; --decide takes argmax, argmin or sign" * asked.assumed),
            ("Worst element", f"{place}, computed as {computed} under {errors.floats}"),
            ("Its exact value", f"{numbers.cells(element.exact)[0]}{stored}, {verdict} in {route}"),
        ]
    )


def _overview(record: Comparison) -> Table:
    rows = []
    for errors in record.recipes:
        total, tally = errors.total, errors.tallies.get("decision", Tally(0, 0))
        changed = [f"{tally.failed:,}{_undecided(tally.undecided)}"] if record.demands.decide else []
        largest = ("", "") if total.largest is None else _figures(total.largest, total.most_error or 0)
        most = "not finite" if total.not_finite else measure(total.most_ulps)
        rows.append((str(errors.floats), *changed, *largest, most))
    decisions = [f"Decisions changed ({record.demands.decide})"] if record.demands.decide else []
    return Table(
        ("Recipe", *decisions, "Largest error", "Ulps there", "Most ulps"),
        rows,
        "Against the exact result for the weights and inputs as given. Ulps run high wherever terms cancel.",
    )


def _arithmetic(record: Comparison) -> Table:
    rows = []
    for errors in record.recipes:
        own = errors.own
        correct = numbers.share(own.correct, own.count) + _undecided(own.undecided)
        drift = measure(own.drift, 2, signed=True)
        rows.append((str(errors.floats), *_worst(own.worst), measure(own.most_ulps), drift, correct))
    return Table(
        ("Recipe", "Worst", "Ulps there", "Most ulps", "Drift", "Correctly rounded"),
        rows,
        "Errors of the arithmetic, against the exact result for the numbers as each recipe stores them. "
        f"Worst and drift (the signed mean) are in {UNIT}: the unit roundoff times the size of the terms.",
    )


def _worst(element: Element) -> tuple[str, str]:
    return _figures(element, abs(element.units))


def _figures(element: Element, size: float) -> tuple[str, str]:
    if not math.isfinite(element.observed):
        return "not finite", str(element.observed)
    return measure(size), measure(element.ulps, signed=True)


def _storage(record: Comparison) -> Iterator[Block]:
    def row(errors: Errors, storage: Summary | None) -> tuple[str, ...]:
        why = "quantizes" if errors.floats.quantizes else "by layer" if errors.floats.layers else "overflows"
        own = (why, "") if storage is None else _worst(storage.worst)
        return str(errors.floats), *own, *_worst(errors.total.worst)

    if rows := [row(e, e.storage) for e in record.recipes if e.storage is not None or e.arithmetic is None]:
        caption = f"Errors of storing the weights and inputs, and of both causes together, in {UNIT}."
        caption += " The other recipes store them without loss." * (len(rows) < len(record.recipes))
        if any(errors.arithmetic is None for errors in record.recipes):
            caption += " Where storing has no figure, the first table holds both causes."
        header = "Recipe", "Storing, worst", "Ulps there", "Together, worst", "Ulps there"
        yield Table(header, rows, caption)


def _remarks(record: Comparison) -> Iterator[Block]:
    if len(record.types) > 1:
        yield Text(
            f"The model mixes {' and '.join(record.types)}. A recipe replaces the format of most of its "
            "weights, and a value that the model casts to another format is rounded to that one."
        )
    if changes := [f"{count(e.changed, 'label')} under {e.floats}" for e in record.recipes if e.changed]:
        yield Text(f"Rounding changes {'; '.join(changes)}.")


def _pictures(record: Comparison) -> Iterator[Block]:
    shares = [
        Series(str(e.floats), BINS, [100 * n / e.own.count for n in e.own.histogram]) for e in record.recipes
    ]
    yield Chart("bars", "Arithmetic errors in ulps", "|error| in ulps", "% of outputs", shares)
    if len(record.layers) > 1:
        pairs, steps = zip(record.recipes, record.details, strict=True), list(record.layers)
        if max(map(len, steps)) > 24:  # an axis has no room for exporters' names
            steps = [f"{i + 1} {label.rpartition('(')[2][:-1]}" for i, label in enumerate(steps)]
        lines = [Series(str(errors.floats), steps, detail.by_layer) for errors, detail in pairs]
        yield Chart("lines", "Error by layer, on the first inputs", "", "error / (u · largest value)", lines)
    if (patches := record.worst.map).size > 1:
        title = f"Errors over the outputs: {record.worst.floats}"
        yield Heatmap(title, "outputs", "inputs", UNIT, patches.tolist(), record.worst.mapped)


def _outputs(record: Comparison) -> Iterator[Block]:
    for name, values in record.outputs.items():
        rows, columns = min(len(values), 3), min(values.shape[1], 12)
        discrete = getattr(getattr(values, "dtype", None), "kind", "") == "U"
        cells = [
            values[i, :columns].tolist() if discrete else numbers.cells(values[i, :columns])
            for i in range(rows)
        ]
        yield Table(
            ("Element", *(f"Input {i}" for i in range(rows))),
            [(str(j), *(column[j] for column in cells)) for j in range(columns)],
            f"The first values of {name}. The command 'exact run' gives all of them, whole.",
        )


def _collapse(record: Comparison) -> Iterator[Block]:
    flattening = page_of(record.flattening)
    yield Text(flattening.headline)
    yield Section("What collapses", flattening.blocks, detail=True)
    gaps = [(str(e.floats), e.gap) for e in record.recipes if e.gap is not None]
    if gaps:
        yield Table(
            ("Recipe", "Largest gap", "At", "Steps apart"),
            [(name, measure(g.size), _place(record, g.output, g.index), f"{g.steps:,}") for name, g in gaps],
            "Over the reals the collapsed network is the same function. In floats, with the collapse itself "
            "done in the recipe, the two differ by this much. A step is one ulp between neighbouring floats.",
        )
    yield from _bit_by_bit(record, record.details[0])
    if record.proof is not None:
        proof = page_of(record.proof)
        yield Page(proof.title, proof.headline, [Section("Steps", proof.blocks, detail=True)], proof.outcome)


def _bit_by_bit(record: Comparison, detail: Detail) -> Iterator[Block]:
    if detail.layered is None or detail.collapsed is None or not detail.steps_apart:
        return
    routes = detail.layered, detail.collapsed
    values = next(values for values in record.outputs.values() if hasattr(values, "arrange"))[0]
    bits = []
    for j, apart in enumerate(detail.steps_apart):
        exact = numbers.single(values[j] if hasattr(values, "lower") else values[j].item(), numbers.fraction)
        bits.append((str(j), exact, *(numbers.hex_float(route.observed[j]) for route in routes), str(apart)))
    yield Table(
        ("Output", "Exact", "Layer by layer", "Collapsed", "Steps apart"),
        bits,
        f"The first input under {record.recipes[0].floats}.",
    )
    figures = [route.from_written for route in routes] + [route.from_stored for route in routes]
    header = [f"{route}, from {exact}" for exact in ("exact", "stored") for route in ("Layers", "Collapsed")]
    table = Table(
        ("Output", *header),
        [(str(j), *(f"{column[j]:+,.1f}" for column in figures)) for j in range(len(bits))],
        "The same outputs in ulps: from the exact result, and from the exact result for the stored numbers.",
    )
    yield Section("In ulps", [table], detail=True)
