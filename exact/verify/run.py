"""`run`: a network's outputs as a record, with the working of its dense neurons on request."""

import operator
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from exact.capture.sources import with_inputs
from exact.errors import ExactError, LimitError
from exact.floats import Floats
from exact.nets.net import Net, outputs_of
from exact.nets.operators.operands import is_discrete
from exact.rational import rationals
from exact.records import Record
from exact.verify.jobs import run_jobs
from exact.verify.repeatable import repeatable

MOST_PRODUCTS = 20_000


@dataclass(frozen=True, eq=False)
class Working(Record, subject="run"):
    """One neuron on the first input: value = bias + Σ products. The numbers are exact."""

    layer: int
    neuron: int
    first_weight: int
    """Where its run of weights starts in the flat layout."""
    bias_at: int
    weights: Any
    inputs: Any
    products: Any
    bias: Any
    value: Any


@dataclass(frozen=True, eq=False)
class Run(Record, subject="run"):
    outputs: dict[str, Any]
    """By name, with a first axis over the inputs."""
    floats: Floats | None
    rounded: str | None
    working: tuple[Working, ...]


@repeatable
def run(
    net: object,
    x: object,
    floats: Floats | str | None = None,
    *,
    round: str | None = None,
    working: bool | Sequence[tuple[int, int]] = False,
    scheduler: Any = None,
) -> Run:
    """The exact outputs; or those of a recipe; or the exact ones rounded once to the format `round`.

    `working` is True for every dense neuron, or (layer, neuron) pairs counted from 0.
    """
    if floats is not None and (round is not None or working):
        raise ExactError("a recipe has neither exact working nor a single rounding; ask for one or the other")
    net, x = with_inputs(net, x)
    floats = None if floats is None else recipes_of([floats])[0]
    shown = _working(net, x, working) if working else ()
    chunks = [net.batch(x)] if floats is not None and floats.positional else net.chunks(x)
    parts = list(run_jobs(_outputs, (net, floats, round), chunks, scheduler))
    outputs = {}
    for name in net.graph.outputs:
        pieces = [part[name] for part in parts]
        join: Any = np.concatenate if isinstance(pieces[0], np.ndarray) else rationals.join
        outputs[name] = pieces[0] if len(pieces) == 1 else join(pieces, 0)
    return Run(outputs, floats, round, shown)


def recipes_of(floats: Floats | str | Sequence[Floats | str]) -> tuple[Floats, ...]:
    """One recipe or several, for whole networks, each at the start of its random draws."""
    given = [floats] if isinstance(floats, str) or not isinstance(floats, Iterable) else floats
    if not (recipes := tuple(Floats.of(each, quantizing=True, layered=True).restarted() for each in given)):
        raise ExactError("floats is empty; give at least one recipe")
    return recipes


def _outputs(job: tuple[Net, Floats | None, str | None], x: Any) -> dict[str, Any]:
    net, floats, format = job
    named = outputs_of(net, x, floats and floats.restarted())
    return {name: v if format is None or is_discrete(v) else v.round(format) for name, v in named.items()}


def _working(net: Net, x: object, wanted: bool | Sequence[tuple[int, int]]) -> tuple[Working, ...]:
    layers, nodes = net.layers, [node for node in net.graph.nodes if node.op == "Dense"]
    sizes = [layer.weights.shape for layer in layers]
    if not layers:
        raise ExactError("the model has no dense layer, so there is no working to show; leave it out")
    if isinstance(wanted, bool):
        wanted = [(i, j) for i, (count, _) in enumerate(sizes) for j in range(count)]
    try:
        wanted = [(operator.index(i), operator.index(j)) for i, j in wanted]
    except (TypeError, ValueError):
        raise ExactError(f"working is {wanted!r:.80}; give True, or pairs such as [(0, 3)]") from None
    for i, j in wanted:
        if not (0 <= i < len(sizes) and 0 <= j < sizes[i][0]):
            counts = ", ".join(str(count) for count, _ in sizes)
            raise ExactError(f"there is no neuron {i}:{j}; the dense layers have {counts}, counted from 0")
    if (total := sum(sizes[i][1] for i, _ in wanted)) > MOST_PRODUCTS:
        raise LimitError(
            f"the working has {total:,} products, past the limit of {MOST_PRODUCTS:,}; "
            "pick neurons, as in --neuron 0:3"
        )
    values = net.trace(next(net.chunks(x, rows=1)))
    found = []
    for i, j in wanted:
        (count, length), start = sizes[i], sum(m * (n + 1) for m, n in sizes[:i])
        inputs, value = (values[name].reshape(-1) for name in (nodes[i].inputs[0], nodes[i].outputs[0]))
        weights, inputs = layers[i].weights[j], inputs[:length]
        numbers = weights, inputs, rationals.multiply(weights, inputs), layers[i].bias[j], value[j]
        found.append(Working(i, j, start + j * length, start + count * length + j, *numbers))
    return tuple(found)
