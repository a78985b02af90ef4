"""What a collapse merged, what it left and why, and what rounding it for a file cost."""

from exact.errors import listed
from exact.report import numbers
from exact.report.page import Block, Facts, Page, Section, Table, Text
from exact.verify.flattening import Corner, Cost, Flattening

MOST_ROWS, MOST_NAMES = 20, 6
_IRRATIONAL = (
    "Some weights are irrational, and are held as enclosures. A .json file keeps the network that they came "
    "from, and collapses it again when it is loaded."
)


def view(record: Flattening) -> Page:
    sizes = (
        (label, f"{numbers.count(extent.nodes, 'step')}, {numbers.count(extent.numbers, 'number')}")
        for label, extent in (("Before", record.before), ("After", record.after))
    )
    blocks: list[Block] = [Facts(list(sizes)), *map(_cost, record.costs)]
    if record.merged:
        rows = [(layer, listed(steps, MOST_NAMES)) for layer, steps in record.merged.items()]
        caption = numbers.selection("first", MOST_ROWS, len(rows))
        blocks.append(Section("Collapsed", [Table(("Layer", "Stands for"), rows[:MOST_ROWS], caption)]))
    if record.left:
        rows = [(listed(steps, MOST_NAMES), reason) for reason, steps in record.left.items()]
        blocks.append(Section("Left as it was", [Table(("Steps", "Why"), rows)]))
    if record.corner:
        blocks.append(_corner(record.corner))
    if record.irrational:
        blocks.append(Text(_IRRATIONAL))
    return Page("Flatten", _headline(record), blocks)


def _headline(record: Flattening) -> str:
    if not record.merged:
        return "Nothing collapses: no two affine steps can be merged."
    steps = numbers.count(len({step for steps in record.merged.values() for step in steps}), "step")
    whole = "The whole network is affine: its " if not record.left else ""
    how = f"computed in {record.floats}" if record.floats else "exactly the same function"
    return f"{whole}{steps} collapse into {numbers.count(len(record.merged), 'layer')}, {how}."


def _cost(cost: Cost) -> Section:
    facts = [("Weights changed", f"{cost.changed:,} of {cost.numbers:,}")]
    if cost.changed:
        facts.append(("Worst weight", f"{numbers.measure(cost.worst_ulps)} ulps off"))
    if cost.vanished:
        facts.append(("Lost to zero", numbers.count(cost.vanished, "weight")))
    effect = "not measured; give inputs (--inputs FILE)"
    if cost.inputs:
        effect = (
            f"{numbers.measure(cost.change)} on {numbers.count(cost.inputs, 'input')}, "
            f"where the largest output is {numbers.measure(cost.largest)}"
        )
    facts.append(("Worst exact output change", effect))
    if cost.flips:
        facts.append(("Labels changed", f"{cost.flips:,}"))
    return Section(f"Rounded once to {cost.format}, for {cost.file}", [Facts(facts)])


def _corner(corner: Corner) -> Section:
    height, width = corner.weights.shape
    bias = ["0"] * height if corner.bias is None else numbers.cells(corner.bias, 6)
    rows = [(str(i), *numbers.cells(corner.weights[i], 6), bias[i]) for i in range(height)]
    header = ("Output", *(f"w{i}" for i in range(width)), "Constant")
    is_cut = corner.shape != (height, width)
    caption = f"The first {height}×{width} of {numbers.shape(corner.shape)}." if is_cut else ""
    return Section(f"The weights of {corner.layer}", [Table(header, rows, caption)])
