"""Guarantees over a box: the verdict, the input that decides it, and a picture of what was settled."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from exact.floats import Floats
from exact.report import numbers
from exact.report.page import Block, Chart, Facts, Heatmap, Page, Section, Series, Text
from exact.report.paging import page_of
from exact.verify.certify.records import BoxReport, Certificate, Coverage, Deviation, Replay
from exact.verify.orders.records import Reached

_LONGEST_ORDER = 200


def view(record: Certificate | Replay | Deviation | BoxReport) -> Page:
    if isinstance(record, BoxReport):
        return _report(record)
    if isinstance(record, Deviation):
        return _deviation(record)
    if isinstance(record, Replay):
        return Page("Counterexample", _replayed(record), _run(record))
    blocks: list[Block] = [Facts([("Property", record.claim), _work(record.boxes, record.seconds)])]
    if record.replay is not None:
        blocks.append(Section("Counterexample", _run(record.replay)))
    elif record.coverage is not None:
        blocks.append(Section("What was settled", _pictures(record.coverage), detail=True))
    return Page("Certificate", _verdict(record), [*blocks, *_assumed(record.assumptions)])


def _report(record: BoxReport) -> Page:
    """What was demanded is a page, and so a test case; the rest only informs."""
    sampled, blocks, headlines = page_of(record.sampled), list[Block](), []
    guarantees: list[Certificate | Deviation] = [*record.certificates, *record.errors]
    for each in guarantees:
        page = page_of(each)
        demanded = record.required if isinstance(each, Certificate) else each.at_most is not None
        claim = "The property" if demanded else "The decision"
        title = f"{'Largest error' if isinstance(each, Deviation) else claim} in {each.floats}"
        if isinstance(each, Certificate) and not demanded and each.replay is not None:
            page = replace(page, headline=f"The decision is not the same on the whole box. {page.headline}")
        section = Section(title, [Text(page.headline), *page.blocks])
        blocks.append(replace(page, title=title) if demanded else section)
        headlines.append(page.headline if demanded or isinstance(each, Deviation) else "")
    samples = "inputs drawn from the box" if record.drawn else "the inputs given"
    blocks.append(replace(sampled, title=f"On {samples}"))
    failing = f"On {samples}: {sampled.headline}" * (sampled.outcome != "holds")
    return Page(sampled.title, " ".join(filter(None, [*headlines, failing])), blocks)


def _verdict(record: Certificate) -> str:
    floats = f" in {_every_order(record.floats)}" if record.floats else ""
    if record.status == "proved":
        return f"Proved: the property holds on the whole box, over the reals{floats and ' and'}{floats}."
    reals = " It holds over the reals." * (record.over_reals == "proved")
    if record.replay is None:
        why = f", as {record.stopped}" if record.stopped else ""
        known = f"The property is proved{floats} on {numbers.share(record.settled)} of the box"
        return f"Unknown{why}. {known}, and no counterexample was found.{reals}"
    found = f"an input in the box gives {record.replay.reason}"
    if record.way is None:
        return f"Refuted: over the reals, {found}."
    reals = reals or " Over the reals that input is safe."
    return f"Refuted in floats: in one {record.way.recipe.format} order, {found}.{reals}"


def _replayed(record: Replay) -> str:
    if record.status == "spurious":
        return f"Spurious: {record.reason}. That says nothing about the property itself."
    if record.way is None:
        return f"Real: over the reals this input gives {record.reason}."
    order = f"one {record.way.recipe.format} order"
    return f"Float-only: this input is safe over the reals, but {order} gives {record.reason}."


def _deviation(record: Deviation) -> Page:
    what = f"the error in {_every_order(record.floats)}" if record.floats else "the networks' difference"
    found = numbers.outward(record.found, math.floor)
    headline = f"On the whole box, {what} is at most {numbers.outward(record.bound, math.ceil)}."
    if math.isinf(record.bound):
        headline = f"No bound on {what} was proved: a value may overflow or be undefined."
    finite = math.isfinite(record.found)
    headline += f" One input reaches {found}." if finite else " On one input it is not finite."
    if record.at_most is not None:
        verdict = {"proved": "Proved within", "refuted": "Not within", "unknown": "Unknown whether within"}
        headline = f"{verdict[record.status]} {numbers.number(record.at_most)}. {headline}"
    facts = [("Box", record.box), _work(record.boxes, record.seconds)]
    if record.stopped:
        facts.append(("Stopped as", f"{record.stopped}; the bound could tighten further"))
    worst = [("Input", _flat(record.input)), ("Output", f"Y_{record.output}")]
    worst += _way(record.way) if record.way else []
    blocks: list[Block] = [Facts(facts), Section("The worst input found", [Facts(worst)])]
    if len(steps := [step for step in record.history if math.isfinite(step[1])]) > 2:
        boxes, bounds = zip(*steps, strict=True)
        series = [Series("proved bound", boxes, bounds), Series("found", boxes, [record.found] * len(steps))]
        title = "The bound as the box is split"
        blocks.append(Chart("lines", title, "boxes", "absolute value", series, log_y=True))
    if record.coverage is not None and record.boxes > 1:
        blocks.append(_effort(record.coverage))
    title = "Largest error" if record.floats else "Largest difference"
    return Page(title, headline, [*blocks, *_assumed(record.assumptions)])


def _run(record: Replay) -> list[Block]:
    facts = [("Input", _flat(record.input)), ("Exact outputs", _flat(record.outputs))]
    if record.way is not None:
        facts += [("In floats", _flat(record.float_outputs)), *_way(record.way)]
    return [*[Text(record.note)] * bool(record.note), Facts(facts)]


def _way(way: Reached) -> list[tuple[str, str]]:
    facts = [("Recipe", str(way.recipe))]
    if way.orders:
        orders = "; ".join(map(str, way.orders))
        if len(orders) > _LONGEST_ORDER:
            orders = "one for each neuron; saved JSON has them"
        facts.append(("Order of each product", orders))
    return facts


def _pictures(coverage: Coverage) -> list[Block]:
    blocks: list[Block] = [_effort(coverage)]
    # Shares are summed in floats, so a cell that is settled may fall a little short of 1.
    if (left := np.nan_to_num(100 - 100 * coverage.settled).round(3)).any():
        blocks.insert(0, Heatmap("The part left open", *_axes(coverage), "percent", left.tolist()))
    gaps = Text("The property has several boxes, and the cells between them are blank.")
    return blocks + [gaps] * bool(np.isnan(coverage.settled).any())


def _effort(coverage: Coverage) -> Heatmap:
    title = "Where the box was split finest"
    return Heatmap(title, *_axes(coverage), "boxes in a cell", coverage.boxes.tolist())


def _axes(coverage: Coverage) -> tuple[str, str]:
    across, down = (
        f"X_{i}: {len(coverage.boxes)} steps from {numbers.measure(low)} to {numbers.measure(high)}"
        for i, (low, high) in zip(coverage.inputs, coverage.ranges.tolist(), strict=True)
    )
    return across, down


def _assumed(assumptions: tuple[str, ...]) -> list[Block]:
    return [Section("Assumptions", [Text(text) for text in assumptions])] * bool(assumptions)


def _work(boxes: int, seconds: float) -> tuple[str, str]:
    return "Work", f"{numbers.count(boxes, 'box', 'boxes')} in {numbers.measure(seconds, 2)} s"


def _every_order(floats: Floats) -> str:
    own = "".join(
        f", {words} {format}"
        for words, format in (("summed in", floats.accumulate), ("stored as", floats.output))
        if format != floats.format
    )
    return f"{floats.format}{own}{',' * bool(own)} under every order of addition"


def _flat(values: Any) -> str:
    return numbers.listing(values.reshape(-1))
