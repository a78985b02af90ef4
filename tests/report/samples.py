"""A page with every kind of block, and a record with every kind of field."""

import functools
import math
import sys
from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np

from exact.records import Record
from exact.report.page import (
    Branch,
    Chart,
    Code,
    Facts,
    Formula,
    Grid,
    Grids,
    Heatmap,
    Page,
    Section,
    Series,
    Table,
    Text,
    Tree,
)


def chain(n, label="+"):
    return functools.reduce(lambda a, i: Branch(label, (a, Branch(f"p{i}"))), range(1, n), Branch("p0"))


def every_block(name="dense0"):
    """`name` stands wherever a name from a user's file could."""
    rng = np.random.default_rng(0)
    layers = [name, "relu1", "encoder.layer.0.attention.output.dense", "relu3", "dense4"]
    bins = list(range(-8, 9))
    rows = [[True, False, True, False, True], [False, True, True, False]]
    pictures = [
        Chart(
            "bars", name, name, name, [Series(name, bins, [1e4 * math.exp(-b * b / 8) for b in bins])], True
        ),
        Chart(
            "lines",
            "By layer",
            "layer",
            "error",
            [Series(n, layers, rng.random(5) * 1e-7) for n in (name, "b")],
        ),
        Chart("bars", "By name", "layer", "ulps", [Series("", layers, [1, 2, 30, 4, math.inf])]),
        Chart(
            "bars",
            "Spread",
            "sum",
            "orders",
            [Series("", [1, 1 + 2**-52, 1 + 2**-50], [5, 9, 2])],
            marks=[(name, 1)],
        ),
        Chart("points", "ROC", "FP rate", "TP rate", [Series(name, [0.1, 0.6], [0.8, 0.5])], diagonal=True),
        Heatmap(name, name, name, name, rng.normal(size=(200, 300))),
        Tree(name, Branch(name, (chain(4), chain(5, "fma"), Branch(name)))),
        Grids(
            name, [Grid(name, rows, [(0, 4)], [(0, 4), (1, 0)]), Grid("after", rng.random((28, 28)) < 0.2)]
        ),
    ]
    steps = [
        Formula(
            name, name, r"W_2\left(W_1 x + b_1\right) + b_2 = (W_2 W_1) x - \sum_{i=0}^{n} \frac{a_i}{2}"
        ),
        Formula(
            "Rectify", "relu(x)", r"\operatorname{relu}(x) = \left[\begin{matrix}1&-2\\3&4\end{matrix}\right]"
        ),
        Formula("No LaTeX", name, ""),
    ]
    blocks = [
        Facts([(name, name), ("Worst", "2.8 u·Σ|w·x| at output 4")]),
        Text(name),
        Table(["Layer", name, "Exact"], [[n, "-1,024", "0.33333333333333333…"] for n in layers], name),
        Section(name, pictures),
        Page(name, name, steps, "undecided"),
        Page("A second part", "It holds."),
        Section(name, [Code(f"{name}\n  kept for the details")], detail=True),
    ]
    return Page(name, f"The worst output of {name} is 13 ulps off.", blocks, "fails")


@dataclass(frozen=True, eq=False)
class Sample(Record, subject="sample"):
    """Holds any value. `use_sample_view` gives it a view."""

    name: str
    verdict: str = "holds"
    value: object = None

    @property
    def outcome(self):
        return self.verdict


def use_sample_view(monkeypatch):
    def view(record):
        return Page(
            record.name, f"It {record.verdict}.", [Text("Summary"), Section("More", [Text("Detail")], True)]
        )

    monkeypatch.setitem(sys.modules, "exact.report.views.sample", SimpleNamespace(view=view))


HOSTILE = (
    "<script>alert(1)</script></text><img src=x> \"' &amp; | **b** _i_ `c` ``` [l](x) $\\frac$ {{7*7}} "
    "]]> \x1b[2J\x00\u202e\udc80 層\n# h"
)
"""A name that would act in one form or another, if any renderer let it."""
