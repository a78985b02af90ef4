"""A network's report: the worst case first, then each recipe, pictures, the collapse and its proof."""

import math
from collections.abc import Iterator

from exact.report import numbers
from exact.report.numbers import count, measure
from exact.report.page import Block, Chart, Facts, Heatmap, Page, Section, Series, Table, Text
from exact.report.paging import page_of
from exact.report.views.results import folded
from exact.verify.network.records import EDGES, Comparison, Detail, Element, Errors, Summary, Tour

UNIT = "u·Σ|w·x|"


def view(record: Comparison | Tour) -> Page:
    if isinstance(record, Tour):
        pages = [page_of(part) for part in record.parts]
        pages[1:] = map(folded, pages[1:])
        verdict = "Everything here holds." if record.outcome == "holds" else "Something here does not hold."
        parts = "a network run exactly and in floats, a Hopfield memory step by step, and the theorems"
        return Page("A tour of exact-nn", f"Three examples, computed just now: {parts}. {verdict}", pages)
    gap = record.recipes[0].gap
    parted = gap is not None and gap.size > 0
    blocks: list[Block] = [_facts(record), _arithmetic(record), *_remarks(record)]
    blocks.append(Section("Where the errors are", list(_pictures(record)), detail=True))
    if storage := list(_storage(record)):
        blocks.append(Section("Storing the numbers", storage))
    blocks.append(Section("Exact outputs", list(_outputs(record)), detail=True))
    blocks.append(Section("The collapse", list(_collapse(record)), detail=not parted))
    headline = _headline(record)
    if gap is not None and parted and record.confirmed:
        headline += (
            " Collapsing its layers keeps the function, yet moves "
            f"{_place(record, gap.output, gap.index)} by {measure(gap.size)} ({count(gap.steps, 'ulp')}) "
            f"under {record.recipes[0].floats}."
        )
    return Page(f"Report on {record.name}", headline, blocks)


def _headline(record: Comparison) -> str:
    errors = record.worst
    worst, place = errors.own.worst, _place(record, errors.own.worst.output, errors.own.worst.index)
    if not record.confirmed:
        return f"Do not trust this report: two exact routes disagree at {place}, a fault in exact-nn."
    if record.failed:
        losses = (
            f"{e.total.lost:,} of {count(e.total.count, 'output')} under {e.floats}" for e in record.failed
        )
        return (
            f"Does not hold: NaN or infinity where the exact value fits the format, for {'; '.join(losses)}."
        )
    if not math.isfinite(worst.observed):
        lost = count(errors.own.not_finite, "output")
        return f"{errors.floats} leaves {lost} without a finite value: {place} is {worst.observed}."
    if not worst.units:
        return "No arithmetic error: each recipe gives the exact result for what it stores."
    return (
        f"The worst arithmetic error is {measure(abs(worst.units))} {UNIT} "
        f"({measure(abs(worst.ulps))} ulps), under {errors.floats}, at {place}."
    )


def _place(record: Comparison, output: str, index: tuple[int, ...]) -> str:
    if len(record.outputs) == 1 and len(index) == 2 and record.worst.mapped[0] == record.inputs:
        return f"output {index[1]}" + f" of input {index[0]}" * (record.inputs > 1)
    return f"{output}{list(index)}"


def _facts(record: Comparison) -> Facts:
    worst = record.worst.own.worst
    operators = ", ".join(f"{n} {op}" for op, n in record.operators.items())
    drawn = "" if record.seed is None else f", drawn uniformly with seed {record.seed}"
    route = "plain Fractions" if record.recheck == "Fractions" else "plain ball arithmetic"
    stored = " for the numbers as stored" * (record.worst.storage is not None)
    verdict = "confirmed" if record.confirmed else "CONTRADICTED"
    return Facts(
        [
            ("Network", f"{operators}; {count(record.weights, 'weight')}"),
            ("Inputs", f"{record.inputs:,}{drawn}"),
            ("Worst element", f"computed as {numbers.floating(worst.observed)}"),
            ("Its exact value", f"{numbers.cells(worst.exact)[0]}{stored}, {verdict} in {route}"),
        ]
    )


def _arithmetic(record: Comparison) -> Table:
    rows = []
    for errors in record.recipes:
        own = errors.own
        correct = numbers.share(own.correct, own.count) + f" ({own.undecided:,} undecided)" * bool(
            own.undecided
        )
        drift = measure(own.drift, 2, signed=True)
        rows.append((str(errors.floats), *_worst(own.worst), measure(own.most_ulps), drift, correct))
    return Table(
        ("Recipe", "Worst", "Ulps there", "Most ulps", "Drift", "Correctly rounded"),
        rows,
        "Errors of the arithmetic, against the exact result for the numbers as each recipe stores them. "
        f"Worst and drift (the signed mean) are in {UNIT}: the unit roundoff times the size of the terms. "
        "Ulps run high wherever terms cancel.",
    )


def _worst(element: Element) -> tuple[str, str]:
    if not math.isfinite(element.observed):
        return "not finite", str(element.observed)
    return measure(abs(element.units)), measure(element.ulps, signed=True)


def _storage(record: Comparison) -> Iterator[Block]:
    def row(errors: Errors, storage: Summary | None) -> tuple[str, ...]:
        own = ("overflows", "") if storage is None else _worst(storage.worst)
        return str(errors.floats), *own, *_worst(errors.total.worst)

    if rows := [row(e, e.storage) for e in record.recipes if e.storage is not None or e.arithmetic is None]:
        caption = (
            f"Errors of storing the weights and inputs in the format, and of both causes together, in {UNIT}."
        )
        caption += " The other recipes store them without loss." * (len(rows) < len(record.recipes))
        if any(errors.arithmetic is None for errors in record.recipes):
            caption += " Where storing overflows, the first table holds both causes."
        yield Table(
            ("Recipe", "Storing, worst", "Ulps there", "Together, worst", "Ulps there"), rows, caption
        )


def _remarks(record: Comparison) -> Iterator[Block]:
    if len(record.types) > 1:
        yield Text(
            f"The model mixes {' and '.join(record.types)}. A recipe replaces the format of most of its "
            "weights, and a value that the model casts to another format is rounded to that one."
        )
    flips = [f"{count(e.flipped, 'input')} under {e.floats}" for e in record.recipes if e.flipped]
    if flips:
        yield Text(f"Another output comes out largest for {'; '.join(flips)}.")
    if changes := [f"{count(e.changed, 'label')} under {e.floats}" for e in record.recipes if e.changed]:
        yield Text(f"Rounding changes {'; '.join(changes)}.")


def _pictures(record: Comparison) -> Iterator[Block]:
    bins = [f"≤{edge:g}" for edge in EDGES] + ["more"]
    shares = [
        Series(str(e.floats), bins, [100 * n / e.own.count for n in e.own.histogram]) for e in record.recipes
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
            "done in the recipe, the two part by this much. A step is one ulp between neighbouring floats.",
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
    shown = range(len(detail.steps_apart))
    exact = [
        numbers.cells(values[j])[0] if hasattr(values, "lower") else numbers.fraction(values[j].item())
        for j in shown
    ]
    bits = [
        (
            str(j),
            exact[j],
            *(numbers.hex_float(route.observed[j]) for route in routes),
            str(detail.steps_apart[j]),
        )
        for j in shown
    ]
    yield Table(
        ("Output", "Exact", "Layer by layer", "Collapsed", "Steps apart"),
        bits,
        f"The first input under {record.recipes[0].floats}.",
    )
    figures = [route.from_written for route in routes] + [route.from_stored for route in routes]
    table = Table(
        (
            "Output",
            "Layers, from exact",
            "Collapsed, from exact",
            "Layers, from stored",
            "Collapsed, from stored",
        ),
        [(str(j), *(f"{column[j]:+,.1f}" for column in figures)) for j in shown],
        "The same outputs in ulps: from the exact result, and from the exact result for the stored numbers.",
    )
    yield Section("In ulps", [table], detail=True)
