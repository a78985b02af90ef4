"""What a memory retrieves: a continuous memory's steps, and the capacity for random memories."""

from exact.hopfield.continuous import Retrieval
from exact.hopfield.stability import CapacityCurve
from exact.report.numbers import count, measure, selection
from exact.report.page import Block, Chart, Facts, Heatmap, Page, Series, Table, Text

_ROWS, _LINES = 10, 4


def view(record: Retrieval | CapacityCurve) -> Page:
    return _retrieval(record) if isinstance(record, Retrieval) else _curve(record)


def _retrieval(run: Retrieval) -> Page:
    (states, neurons), steps = run.last.shape, range(run.energies.shape[1])
    headline = (
        f"After {count(steps[-1], 'step')}, one memory has over 99% of the weight in "
        f"{(run.weights > 0.99).sum():,} of {count(states, 'state')}. "
        f"The last step moved no neuron by more than {measure(run.moved.max())}."
    )
    size = f"{count(run.count, 'memory', 'memories')} of {count(neurons, 'neuron')}"
    rows = [
        [str(i), str(run.nearest[i]), *map(measure, (run.weights[i], run.moved[i], run.energies[i, -1]))]
        for i in run.weights.argsort(kind="stable")[:_ROWS]
    ]
    caption = selection("most mixed", _ROWS, states)
    lines = [Series(f"state {i}", steps, own.tolist()) for i, own in enumerate(run.energies[:_LINES])]
    blocks: list[Block] = [
        Facts([("Holds", size), ("Step", "softmax(β·memories·state)·memories"), ("β", measure(run.beta, 6))]),
        Table(["State", "Heaviest memory", "Its weight", "Last move", "Energy"], rows, caption),
    ]
    for when, state in (("start", run.first[0]), ("end", run.last[0])):
        cells = state.reshape(-1, run.shape[-1]).tolist()
        blocks.append(Heatmap(f"State 0 at the {when}", "column", "row", "", cells))
    blocks.append(Chart("lines", "Energy", "step", "energy", lines))
    return Page("Continuous Hopfield memory", headline, blocks)


def _curve(curve: CapacityCurve) -> Page:
    neurons, lines = curve.neurons, (curve.measured, curve.predicted)
    headline = (
        f"With F(x) = {curve.formula}, {count(neurons[-1], 'neuron')} hold about "
        f"{count(lines[0][-1], 'random memory', 'random memories')}. The formula allows {lines[1][-1]:,}."
    )
    rows = [[f"{n:,}" for n in row] for row in zip(neurons, *lines, strict=True)]
    series = [Series("measured", neurons, lines[0]), Series("formula", neurons, lines[1], dashed=True)]
    blocks: list[Block] = [
        Text(
            "Measured: the number of random memories at which half are strict fixed points, estimated from "
            "samples. The formula is N^(n−1) / (2·(2n−3)!!·ln N), at degree n, for many neurons N."
        ),
        Chart("lines", "Capacity", "neurons", "memories", series, log_y=True, log_x=True),
        Table(["Neurons", "Measured", "Formula"], rows),
    ]
    return Page("Hopfield capacity", headline, blocks)
