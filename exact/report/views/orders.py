"""An order study. Every figure is labelled: proved, found by search, or sampled."""

import math
from fractions import Fraction

import numpy as np

from exact.floats import Floats, Order
from exact.report import numbers
from exact.report.page import Block, Chart, Facts, Page, Section, Series, Table, Text
from exact.report.summation import picture
from exact.verify.orders.records import (
    STATUSES,
    Decision,
    Extremes,
    Line,
    NetExtremes,
    Reached,
    Stability,
    Trace,
)

SHOWN, ORDER_WIDTH = 12, 60
_SIGNS = {-1: "negative", 0: "zero", 1: "positive"}


def view(record: Extremes | NetExtremes | Stability | Trace | Decision | Reached) -> Page:
    match record:
        case Stability():
            return view(record.study)
        case Extremes():
            return _sum(record)
        case NetExtremes():
            return _net(record)
        case Trace():
            return Page("Trace", _trace_summary(record), _trace(record))
        case Decision():
            return Page("Decision", f"The {record.question} {_decision(record)}.")
        case Reached():
            return Page("Order", f"{_value(record.value)} comes from {_way(record)}.")


def _value(value: float | Fraction | None) -> str:
    if value is None:
        return "not finite"
    return numbers.number(value) if isinstance(value, Fraction) else repr(float(value)).removesuffix(".0")


def _short(order: Order | Floats) -> str:
    return text if len(text := str(order)) <= ORDER_WIDTH else text[: ORDER_WIDTH - 1] + "…"


def _way(reached: Reached) -> str:
    return "orders chosen neuron by neuron" if reached.orders else f"order {_short(reached.order)}"


def _range(lower: float, upper: float) -> str:
    return "none: NaN may occur" if math.isnan(lower) else f"[{_value(lower)}, {_value(upper)}]"


def _decision(decision: Decision) -> str:
    def answer(value: int | None) -> str:
        return "NaN" if value is None else _SIGNS[value] if decision.question == "sign" else str(value)

    if decision.status == "stable":
        return f"is {answer(decision.exact)} under every order (proved)"
    if decision.status == "tie":
        return "is an exact tie" + (": the exact value is zero" if decision.question == "sign" else "")
    if decision.exact is None:
        return "is unknown: the exact answer is not finite, or too close to call"
    if decision.witness is None:
        return "is unknown: no order tried flips it, but that is not proved for all"
    cause = " (a tie made by rounding)" if decision.rounded_tie and decision.question == "argmax" else ""
    found = f"{answer(decision.found)}{cause}"
    return f"flips: exactly it is {answer(decision.exact)}, but {_way(decision.witness)} gives {found}"


def _sum(study: Extremes) -> Page:
    low, high, format = _value(study.least.value), _value(study.greatest.value), study.given.recipe.accumulate
    subject = f"the {format} sum of {numbers.count(study.terms, 'term')}"
    if study.given.recipe.output != format:
        subject += f", cast to {study.given.recipe.output},"
    results = f"gives {low}" if low == high else f"gives from {low} to {high}"
    results += ", or NaN" * bool(study.nan and low != "nan")
    headline = f"Over all orders, {subject} {results} (proved)."
    if not study.proved:
        headline = f"In the orders that a search found, {subject} {results}; others may go farther."
    kind = "true extreme" if study.proved else "found by search"
    roles = {"Least": kind, "Greatest": kind, "NaN": "reached", "Recipe": "its own order"}
    found = zip(roles, (study.least, study.greatest, study.nan, study.given), strict=True)
    reached = [(name, result) for name, result in found if result]
    facts = [("Recipe", _short(study.given.recipe)), ("Exact", _value(study.exact))]
    if study.stored != study.exact:
        facts.append(("Exact, once stored", _value(study.stored)))
    facts.append(("Enclosure (proved)", _range(*study.enclosure)))
    drawn = study.sampled[np.isfinite(study.sampled)]
    if study.sampled.size:
        spread = f"{_range(drawn.min(), drawn.max())} from " if drawn.size else ""
        lost = f", and {study.sampled.size - drawn.size} not finite" * (drawn.size < study.sampled.size)
        facts.append(("Spread (sampled)", f"{spread}{numbers.count(drawn.size, 'random tree')}{lost}"))
    rows = [(name, _value(r.value), roles[name], _short(r.order)) for name, r in reached]
    blocks: list[Block] = [Facts(facts), Table(("Result", "Value", "What it is", "Order"), rows)]
    if drawn.size and study.stored is not None and abs(study.stored) < 2**1023:
        errors = np.sort(drawn - float(study.stored)).tolist()
        share = [(i + 1) / len(errors) for i in range(len(errors))]
        marks = [(name, r.value - float(study.stored)) for name, r in reached if math.isfinite(r.value)]
        series = [Series("random trees", errors, share)]
        axes = "result − exact", "share of sampled orders at or below"
        blocks.append(Chart("points", "Sampled orders and extremes", *axes, series, marks=marks))
    if study.trace:
        blocks.append(Section("Trace", [Text(_trace_summary(study.trace)), *_trace(study.trace)]))
    named = Table(("Order", "Value"), [(name, _value(value)) for name, value in study.named.items()])
    blocks.append(Section("Named orders", [named], detail=True))
    ends = {"the least": study.least, "the greatest": study.greatest, "NaN": study.nan}
    trees = [
        picture(f"The order that gives {name}", r.order, study.terms, r.recipe.fma)
        for name, r in ends.items()
        if r
    ]
    blocks.append(Section("Trees", trees, detail=True))
    return Page("Order study", f"{headline} The sign {_decision(study.sign)}.", blocks)


def _trace_summary(trace: Trace) -> str:
    text = (
        f"Order {_short(trace.recipe.order)} gives {_value(trace.value)}, "
        f"and loses bits in {trace.inexact:,} of its {numbers.count(trace.steps, 'step')}."
    )
    if line := trace.overflow:
        change = f"{_value(line.exact)} becomes {_value(line.value)}"
        text += f" Step {line.step} is the first to overflow: {change}."
    return text


def _trace(trace: Trace) -> list[Block]:
    def row(line: Line) -> tuple[str, ...]:
        sign = " − " if line.op == "subtract" else " + "
        work = sign.join([*line.operands[:4], "…"] if line.operands[4:] else line.operands)
        notes = ["overflow"] * (line == trace.overflow) + ["absorbs an operand"] * line.absorbed
        notes += [f"{line.cancelled} bits cancel"] * (line.cancelled > 3)
        error = "" if line.error is None else numbers.measure(line.error, signed=True)
        work = work if line.operands[1:] else f"{work} to {line.format}"
        return str(line.step), work, _value(line.value), error, str(line.lost), ", ".join(notes)

    caption = numbers.selection("worst", len(trace.lines), trace.steps)
    header = "Step", "Rounds", "Result", "Error", "Bits lost", "Note"
    blocks: list[Block] = [Table(header, [row(line) for line in trace.lines], caption)]
    if trace.inexact and trace.steps > SHOWN:
        series = [Series("error", *zip(*trace.drift, strict=True))]
        blocks.append(Chart("lines", "The errors so far", "step", "sum of errors", series))
    return blocks


def _net(study: NetExtremes) -> Page:
    counts = dict(zip(STATUSES, np.bincount(study.statuses, minlength=4).tolist(), strict=True))
    words = {"stable": "stable under every order (proved)", "flips": "can flip", "tie": "exactly tied"}
    tally = ", ".join(f"{count:,} {words.get(status, status)}" for status, count in counts.items() if count)
    headline = f"Of {numbers.count(len(study.statuses), f'{study.question} decision')}: {tally}."
    if len(study.statuses) == 1:
        headline = f"The {study.question} {_decision(study.decision())}."
    least, greatest, exact = (a.ravel() for a in (study.least.value, study.greatest.value, study.exact))
    (lower, upper), (low, high) = ([a.ravel() for a in pair] for pair in (study.enclosure, study.sampled))
    with np.errstate(invalid="ignore", over="ignore"):
        widths = [np.where(a == b, 0, b - a) for a, b in ((low, high), (least, greatest), (lower, upper))]
    widest = np.argsort(-np.nan_to_num(widths[1], nan=np.inf), kind="stable")[:SHOWN].tolist()

    def place(i: int) -> str:
        return str([int(k) for k in np.unravel_index(i, study.exact.shape)])

    kind = "true extremes" if study.proved else "found by search"
    ends = _value(least[widest[0]]), _value(greatest[widest[0]])
    if widths[1][widest[0]] == 0:
        headline += f" No order {'' if study.proved else 'tried '}changes any output."
    else:
        headline += f" Output {place(widest[0])} varies most, from {ends[0]} to {ends[1]} ({kind})."
    names = [f"{study.samples} random trees (sampled)", kind, "enclosure (proved)"]
    facts = [("Recipe", _short(study.recipe)), ("Outputs", numbers.shape(study.exact.shape))]
    if not study.proved:
        facts.append(("Directed search", f"on {numbers.count(len(study.searched), 'input')}"))
    spans = {i: ["none" if np.isnan(w[i]) else numbers.measure(w[i]) for w in widths] for i in widest}
    rows = [(place(i), numbers.measure(exact[i], 9), *spans[i]) for i in widest]
    caption = f"The width of each output's range. {numbers.selection('widest', len(rows), exact.size)}"
    blocks: list[Block] = [Facts(facts), Table(("Output", "Exact", *names), rows, caption.strip())]
    series = [
        Series(name, [place(i) for i in shown], w[shown].tolist())
        for name, w in zip(names, widths, strict=True)
        if (shown := [i for i in widest if 0 < w[i] < np.inf])
    ]
    if series:
        blocks.append(Chart("bars", "How far order moves each output", "output", "width", series, log_y=True))
    if (doubtful := np.flatnonzero(study.statuses)).size and len(study.statuses) > 1:
        first = doubtful[np.argsort(study.statuses[doubtful], kind="stable")][:SHOWN].tolist()
        lines = [(str(i), _decision(study.decision(i))) for i in first]
        header = "Decision", f"The {study.question}…"
        caption = numbers.selection("first", SHOWN, doubtful.size)
        blocks.append(Section("Not proved stable", [Table(header, lines, caption)]))
    sampled = {i: _range(low[i], high[i]) if study.samples else "" for i in widest}
    found = {i: (_range(least[i], greatest[i]), _range(lower[i], upper[i])) for i in widest}
    ranges = [(place(i), sampled[i], *found[i]) for i in widest]
    blocks.append(Section("Ranges", [Table(("Output", *names), ranges)], detail=True))
    return Page("Order study", headline, blocks)
