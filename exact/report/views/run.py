"""A network's outputs, and the working of its neurons."""

import math
from typing import Any

import numpy as np

from exact.rational import Array
from exact.report import numbers
from exact.report.page import Block, Code, Page, Section, Table, Text
from exact.verify.run import Run, Working

SHOWN = 100


def view(record: Run) -> Page:
    blocks: list[Block] = []
    for name, values in record.outputs.items():
        blocks.append(Code("\n".join(_lines(name, values))))
        if values.size > SHOWN:
            cut = numbers.selection("first", SHOWN, values.size)
            blocks.append(Text(f"{cut} Save as .json or .csv for all of them."))
    blocks += map(_working, record.working)
    total = numbers.count(sum(values.size for values in record.outputs.values()), "output")
    if record.floats is not None:
        headline = f"{total}, bit for bit as {record.floats} computes them."
    elif record.rounded is not None:
        headline = f"{total}, each rounded once to {record.rounded} from its exact value."
    elif any(hasattr(values, "lower") for values in record.outputs.values()):
        headline = f"{total}. Those marked ≈ are enclosed in rigorous bounds, which settle the digits shown."
    else:
        headline = f"{total}, exact."
    return Page("Outputs", headline, blocks)


def _lines(name: str, values: Any) -> list[str]:
    first = values.reshape(math.prod(values.shape))[:SHOWN]
    if isinstance(first, Array):
        pairs = zip(first.to_text(), numbers.cells(first), strict=True)
        texts = [whole if whole == short else f"{short} = {whole}" for whole, short in pairs]
    elif isinstance(first, np.ndarray) and first.dtype.kind in "biuU":
        texts = [str(value) for value in first.tolist()]
    elif isinstance(first, np.ndarray):
        texts = [f"{numbers.floating(value)}  {numbers.hex_float(value)}" for value in first]
    else:
        texts = numbers.cells(first)
    places = zip(np.ndindex(values.shape), texts, strict=False)
    return [f"{name}{list(index)}  {text}" for index, text in places]


def _working(neuron: Working) -> Section:
    columns = map(numbers.cells, (neuron.weights, neuron.inputs, neuron.products))
    rows = [
        (f"w[{neuron.first_weight + i}]", weight, f"x[{i}]", value, product)
        for i, (weight, value, product) in enumerate(zip(*columns, strict=True))
    ]
    bias, value = (numbers.cells(part)[0] for part in (neuron.bias, neuron.value))
    rows += [(f"w[{neuron.bias_at}]", bias, "bias", "", bias), ("", "", "sum", "", value)]
    table = Table(("Flat index", "Weight", "Reads", "Input", "Product"), rows)
    return Section(f"Layer {neuron.layer}, neuron {neuron.neuron}", [table])
