"""A rewrite: the verdict, the weights that are off, and the three parts of the difference at the outputs."""

import math

from exact.report import numbers
from exact.report.page import Block, Chart, Code, Facts, Page, Section, Series, Table, Text
from exact.verify.diff.records import Diff, Split, TensorDiff
from exact.verify.equivalence.boxes import BoxDifference

_ROWS, _BARS = 12, 40
_NOTABLE_LOSS = 0.01


def view(record: Diff | BoxDifference) -> Page:
    if isinstance(record, BoxDifference):
        size = numbers.single(record.value, numbers.fraction)
        headline = f"Over the box the networks differ by at most {size}, at output {record.output}."
        return Page("Largest difference", headline, [Code(f"Reached at {numbers.listing(record.corner)}")])
    blocks: list[Block] = [Text(note) for note in record.notes]
    if record.names:
        blocks.append(Facts(list(zip(("BEFORE", "AFTER"), record.names, strict=True))))
    if record.off:
        blocks.append(Section("Weights that are off", _off(record)))
    if record.lost is not None:
        blocks.append(Section("Merged updates", _updates(record)))
    if record.split:
        blocks.append(Section("At the outputs", _split(record.split, bool(record.quantized))))
    if record.quantized:
        blocks.append(Section("Quantized tensors", [_quantized(record)]))
    if box := record.box:
        size, corner = numbers.single(box.value, numbers.fraction), numbers.listing(box.corner)
        found = [("Largest difference", size), ("At output", str(box.output)), ("Reached at", corner)]
        blocks.append(Section("Over the box", [Facts(found)]))
    if record.tensors:
        blocks.append(Section("Every tensor", _tensors(record), detail=True))
    if record.counterexample is not None:
        given = Code(numbers.listing(record.counterexample))
        blocks.append(Section("An input on which they differ", [given], detail=True))
    return Page("Rewrite", _headline(record), blocks)


def _headline(record: Diff) -> str:
    if record.verdict == "equal":
        return (
            "Equal: they are proved to be the same function. Only evaluation rounding can make them differ."
        )
    if record.verdict == "rounding":
        compared = numbers.count(sum(tensor.compared for tensor in record.tensors), "weight")
        worst = numbers.share(max((tensor.worst for tensor in record.tensors), default=0))
        rounded = {str(tensor.format) for tensor in record.tensors if tensor.format and tensor.worst}
        formats = " and ".join(sorted(rounded)) or record.format
        text = (
            f"Right algebra: AFTER is the exact fold of BEFORE to within {formats} rounding. "
            f"The worst of {compared} uses {worst} of its bound."
        )
        if record.lost is not None and record.lost >= _NOTABLE_LOSS:
            text += f" But weight rounding lost {numbers.share(record.lost)} of a merged update."
        return text
    if record.verdict == "quantization":
        tensors = numbers.count(len(record.quantized), "tensor")
        text = f"Right quantization of {tensors}; the rest matches BEFORE to within rounding."
        if (parts := record.split) and parts.weight_rounding:
            cost, size = map(numbers.measure, (parts.weight_rounding.largest, parts.largest_output))
            text += f" Outputs of up to {size} move by up to {cost}."
        return text
    if not record.off or record.verdict == "inconclusive":
        return f"{record.verdict.capitalize()}. {record.reason}"
    first, others = record.off[0], len({tensor.layer for tensor in record.off}) - 1
    return (
        f"Algebra error in {first.layer or 'a step without weights'}: "
        f"{first.off:,} of {first.compared:,} values of "
        f"{_name(first)} {'is' if first.off == 1 else 'are'} further from the exact fold of BEFORE than "
        f"{first.format or record.format} rounding can explain."
    ) + (f" So are some in {numbers.count(others, 'later layer')}." if others else "")


def _off(record: Diff) -> list[Block]:
    each = max(_ROWS // len(record.off), 1)
    rows = [
        [
            tensor.layer,
            f"{_name(tensor)}[{', '.join(map(str, weight.index))}]",
            *_apart(weight.value, weight.expected),
            numbers.measure(weight.bound),
        ]
        for tensor in record.off[:_ROWS]
        for weight in tensor.weights[:each]
    ]
    caption = numbers.selection("worst", len(rows), sum(tensor.off for tensor in record.off))
    return [Table(["Layer", "Weight", "AFTER has", "The fold gives", "Rounding allows"], rows, caption)]


def _updates(record: Diff) -> list[Block]:
    merged = sorted(((t, t.update) for t in record.tensors if t.update), key=lambda pair: -pair[1].lost)
    rows = [
        [
            tensor.layer,
            numbers.share(update.lost),
            f"{update.erased:,} of {update.changed:,}",
            f"{numbers.measure(update.applied)}× the update",
        ]
        for tensor, update in merged[:_ROWS]
    ]
    caption = f"Lost is ‖merged − exact‖ / ‖update‖. {numbers.selection('worst', _ROWS, len(merged))}".strip()
    return [Table(["Layer", "Lost", "Weights left unchanged", "AFTER holds"], rows, caption)]


def _quantized(record: Diff) -> Table:
    worst = sorted(record.quantized, key=lambda t: (t.status != "off", t.status == "right", -t.loss))[:_BARS]
    rows = [[t.name, t.element, numbers.share(t.loss), t.status, t.detail] for t in worst]
    cut = numbers.selection("worst", _BARS, len(record.quantized))
    caption = f"Lost is ‖quantized − original‖ / ‖original‖. {cut}".strip()
    return Table(["Tensor", "Codes", "Lost", "Status", "Scheme or finding"], rows, caption)


def _split(split: Split, quantized: bool) -> list[Block]:
    second = "Quantization" if quantized else "Weight rounding"
    parts = {
        "Algebra" if split.weight_rounding else f"Algebra and {second.lower()}": split.algebra,
        second: split.weight_rounding,
        "Evaluation rounding": split.evaluation_rounding,
        "AFTER − BEFORE in floats": split.total,
    }
    place = "input {}, output {}".format(*split.worst)
    rows = [
        [name, numbers.measure(part.largest), numbers.measure(part.at_worst, signed=True)]
        for name, part in parts.items()
        if part
    ]
    largest = numbers.measure(split.largest_output)
    caption = f"On {numbers.count(split.inputs, 'input')}; the largest output is {largest}."
    before, after = split.recipes
    facts = [
        ("Exact there", "BEFORE ≈{}, AFTER ≈{}".format(*_apart(*split.exact))),
        ("Floats there", "BEFORE ≈{}, AFTER ≈{}".format(*_apart(*split.floats))),
        ("Recipe", before if before == after else f"BEFORE {before}; AFTER {after}"),
    ]
    blocks: list[Block] = [Table(["Part", "Largest", f"At {place}"], rows, caption), Facts(facts)]
    causes = list(parts.items())[:3]
    sizes = {name: part.largest for name, part in causes if part and math.isfinite(part.largest)}
    if any(sizes.values()):
        series = Series("largest", list(sizes), list(sizes.values()))
        title = "Where the difference comes from"
        blocks.append(Chart("bars", title, "part", "largest at any output", [series]))
    return blocks


def _tensors(record: Diff) -> list[Block]:
    rows = [
        [
            tensor.layer,
            _name(tensor),
            str(tensor.format or record.format),
            f"{tensor.compared:,}",
            f"{tensor.off:,}",
            numbers.measure(tensor.worst),
        ]
        for tensor in record.tensors
    ]
    header = "Layer", "Tensor", "Format", "Compared", "Off", "Worst error / bound"
    blocks: list[Block] = [Table(header, rows)]
    moved = sorted((t for t in record.tensors if 0 < t.worst < math.inf), key=lambda t: -t.worst)[:_BARS]
    if len(moved) > 1:
        series = Series("worst", [_name(tensor) for tensor in moved], [tensor.worst for tensor in moved])
        title = "The worst weight of each tensor; above 1 is more than rounding"
        blocks.insert(0, Chart("bars", title, "tensor", "error / bound", [series], log_y=moved[0].worst > 10))
    return blocks


def _name(tensor: TensorDiff) -> str:
    if tensor.stored:
        return tensor.name
    return f"(computed from {tensor.name})" if tensor.name else "(a term with no stored weight)"


def _apart(a: float, b: float) -> list[str]:
    """With enough digits to show where they differ."""
    digits = next((n for n in range(6, 16) if f"{a:.{n - 2}g}" != f"{b:.{n - 2}g}"), 9 if a == b else 17)
    return [f"{a:.{digits}g}", f"{b:.{digits}g}"]
