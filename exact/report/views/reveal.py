"""A revealed kernel, and two of them compared."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from exact.report import numbers
from exact.report.page import Block, Code, Facts, Heatmap, Page, Section, Table, Text
from exact.report.summation import picture
from exact.verify.reveal.records import Parting, RecipeComparison, Revealed

SHOWN, TEXT_WIDTH, MAP_SIDE = 8, 600, 128
_UNTESTED = (
    "Not tested: a product too large or too small for float32 to hold. Only such a product could show "
    "whether it is fused, as the recipe has it, or first rounded to float32."
)


def view(record: Revealed | RecipeComparison) -> Page:
    return _revealed(record) if isinstance(record, Revealed) else _comparison(record)


def _revealed(record: Revealed) -> Page:
    title, (batch, rows, terms) = f"Kernel {record.kernel}", record.sizes
    sizes = f"batch {batch:,}, {numbers.count(rows, 'output')} of {numbers.count(terms, 'term')}"
    facts = [("Probed at", f"{record.format}, {sizes}"), ("Calls", f"{record.calls:,}")]
    if record.recipe is None:
        advice = Text("No recipe is offered. `exact check` can still say whether its results are rounding.")
        return Page(title, f"{record.kernel} is not a fixed tree: {record.evidence}.", [Facts(facts), advice])
    variants = sorted(record.variants, key=lambda variant: -variant.outputs)
    headline = (
        f"A recipe with {numbers.count(len(variants), 'order')} reproduces {record.kernel} bit for bit: "
        f"it matched all {numbers.count(record.confirmed, 'result')} from the given and from fresh inputs."
    )
    text = str(record.recipe)
    cut = f"…\n({len(text):,} characters; --save RECIPE.json keeps them all)" * (len(text) > TEXT_WIDTH)
    counts = [
        (str(i), f"{v.outputs:,}", f"{v.fused:,}", f"{v.wide:,}") for i, v in enumerate(variants[:SHOWN])
    ]
    caption = numbers.selection("commonest", SHOWN, len(variants))
    header = "Order", "Outputs", "Fused products", "Wider steps"
    blocks: list[Block] = [Facts(facts), Table(header, counts, caption), Code(text[:TEXT_WIDTH] + cut)]
    if record.format == "bfloat16" and any(variant.fused for variant in variants):
        blocks.append(Text(_UNTESTED))
    if (table := record.recipe.order.table) is not None:
        number = {variant.order: i for i, variant in enumerate(variants)}
        own = np.array([number[order] for order in record.recipe.order.choices])[table]
        # Orders change at the edges, so a large table keeps both ends of each axis.
        ends = (
            np.r_[: MAP_SIDE // 2, n - MAP_SIDE // 2 : n] if n > MAP_SIDE else np.arange(n) for n in own.shape
        )
        name = "Each output's order" + " (the middle is left out)" * (max(own.shape) > MAP_SIDE)
        heatmap = Heatmap(name, "output", "batch row", "order", own[np.ix_(*ends)].tolist())
        blocks.append(Section("Outputs", [heatmap], detail=True))
    trees = [picture(f"Order {i}", variant.order, terms) for i, variant in enumerate(variants[:SHOWN])]
    blocks.append(Section("Trees", trees, detail=True))
    return Page(title, headline, blocks)


def _comparison(record: RecipeComparison) -> Page:
    names = [kernel.kernel for kernel in record.kernels]
    names = names if len(set(names)) == 2 else ["the first", "the second"]
    share = f"{record.differing:,} of" if 0 < record.differing < record.outputs else "all"
    where = f" on {share} {record.outputs:,} outputs" * (record.outputs > 1)
    kind = "the same" if record.same else "different"
    headline = f"The recipes of {' and '.join(names)} take {kind} steps{where}."
    if results := next((parting.results for parting in record.partings if parting.results), None):
        headline += " On one small input they give {!r} and {!r}.".format(*results)
    elif not record.same:
        headline += " No input was found on which their results differ."
    blocks: list[Block] = []
    for i, parting in enumerate(record.partings):
        more = f" and {parting.outputs - 1:,} more" if parting.outputs > 1 else ""
        blocks.append(Section(f"Output {list(parting.output)}{more}", _parting(parting, names), detail=i > 1))
    blocks += [Section(kernel.kernel, _revealed(kernel).blocks, detail=True) for kernel in record.kernels]
    return Page("Two kernels", headline, blocks)


def _parting(parting: Parting, names: list[str]) -> list[Block]:
    blocks: list[Block] = [Facts(list(zip(names, parting.steps, strict=True)))]
    if parting.x is not None and parting.w is not None and parting.results:
        results = [
            (f"{name} gives", f"{v!r} ({numbers.hex_float(v)})")
            for name, v in zip(names, parting.results, strict=True)
        ]
        blocks += [
            Text("An input that shows it:"),
            Facts([("x", _sparse("x", parting.x)), ("w", _sparse("w", parting.w)), *results]),
        ]
    return blocks


def _sparse(name: str, row: NDArray[Any]) -> str:
    values = row.astype(np.float64)
    usual = 1.0 if name == "w" else -0.0 if np.signbit(values).all() and not values.any() else 0.0
    others = [f"{name}[{i}] = {numbers.hex_float(values[i])}" for i in np.flatnonzero(values != usual)]
    return ", ".join([*others, f"{'elsewhere' if others else 'all'} {usual:g}"])
