"""Rounding error against size, beside its bounds."""

import math

import numpy as np

from exact.report.numbers import count, measure
from exact.report.page import Block, Chart, Facts, Page, Section, Series, Table, Text
from exact.verify.sweep import Bound, Sweep

_MEANINGS = {
    "worst case": "No error can exceed it, in any order of addition.",
    "probabilistic": "It bounds the root mean square if rounding errors have mean zero. That is a theorem "
    "for stochastic rounding, and only a model for rounding to nearest.",
}


def view(record: Sweep) -> Page:
    names, sizes, rms = [str(floats) for floats in record.recipes], record.sizes, record.rms
    ends = dict.fromkeys([int(rms[:, -1].argmin()), int(rms[:, -1].argmax())])
    span = " to ".join(f"{_error(rms[i, -1])} under {names[i]}" for i in ends)
    said = [f"At size {sizes[-1]:,} the relative error is {'from ' * (len(ends) > 1)}{span}."]
    for bound in record.bounds:
        for i in bound.recipes if bound.kind == "probabilistic" else ():
            if (over := rms[i] > bound.values).any() and not record.recipes[i].stochastic:
                said.append(
                    f"At size {sizes[over.argmax()]:,}, {names[i]} exceeds the probabilistic bound, "
                    "as a sum does that stagnates or leaves its range."
                )
    scale = "the sum of the terms' magnitudes" if record.of_terms else "each output's largest exact value"
    inputs = f"{record.inputs}, rounded to each format; {count(record.errors.shape[-1], 'trial')} a size"
    shown = sorted({round(i) for i in np.linspace(0, len(sizes) - 1, 4)})
    rows = [[name, *map(_error, (*rms[i, shown], record.errors[i].max()))] for i, name in enumerate(names)]
    series = [Series(name, sizes, own.tolist()) for name, own in zip(names, rms, strict=True)]
    series += [Series(_label(bound), sizes, bound.values.tolist(), dashed=True) for bound in record.bounds]
    blocks: list[Block] = [
        Facts([("Inputs", inputs), ("Error", f"relative to {scale}; the root mean square over the trials")]),
        Chart("lines", "Error against size", "size n", "relative error", series, log_y=True, log_x=True),
        Table(["Recipe", *(f"n = {sizes[i]:,}" for i in shown), "Worst trial"], rows),
    ]
    if record.bounds:
        meanings = [
            (_label(bound), f"{_MEANINGS[bound.kind]} For: {'; '.join(names[i] for i in bound.recipes)}.")
            for bound in record.bounds
        ]
        scope = Text("Each bound assumes no underflow or overflow, and is drawn while it is below 1.")
        blocks.append(Section("Bounds", [Facts(meanings), scope]))
    return Page(f"Rounding error of {record.function}", " ".join(said), blocks)


def _label(bound: Bound) -> str:
    return f"{bound.kind}, ≈ {'√' * (bound.kind == 'probabilistic')}n·2^{round(math.log2(bound.unit))}"


def _error(value: float) -> str:
    return measure(value) if math.isfinite(value) else "not finite"
