"""`compare`: a network's exact outputs beside what float recipes compute. `exact report` shows the result."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import reduce
from typing import Any

from exact.capture.sources import with_inputs
from exact.errors import ExactError
from exact.floats import Floats
from exact.nets.batches import batch_size, rows_of
from exact.nets.net import Net, by_name, outputs_of
from exact.verify.flattening import flattening
from exact.verify.inputs import draw_inputs
from exact.verify.jobs import run_jobs
from exact.verify.network.details import details
from exact.verify.network.recheck import recheck
from exact.verify.network.records import Comparison, Errors, worst_of
from exact.verify.network.runs import Chunk, ExactRuns, Prepared, measure, merge, prepare, stored_inputs

RECIPES = (
    "float64",
    "float32",
    "float32,order=pairwise",
    "float32,order=lanes:8,fma,bias=last",
    "float16,accumulate=float32",
    "bfloat16,accumulate=float32",
)


def compare(
    net: object,
    x: object = None,
    floats: "Floats | str | Sequence[Floats | str] | None" = None,
    *,
    count: int | None = None,
    seed: int = 0,
    name: str = "network",
    scheduler: Any = None,
) -> Comparison:
    """Runs one input or a batch exactly and under each recipe, and summarises the errors.

    Without x, `count` inputs are drawn with `seed`. With a Dask `scheduler` or client, chunks of the batch
    run there, and the result is the same. It fails if one of `floats` loses an output to NaN or infinity.
    """
    net, x = with_inputs(net, x)
    given = RECIPES if floats is None else [floats] if isinstance(floats, Floats | str) else floats
    recipes = [Floats.of(each).restarted() for each in given]
    if not recipes:
        raise ExactError("floats is empty; give at least one recipe")
    batch = by_name(net.graph.inputs, net.batch(draw_inputs(net, count, seed) if x is None else x))
    total = batch_size(batch)
    if not total:
        raise ExactError("the batch is empty; give at least one input")

    collapse = flattening(net)
    collapses = bool(collapse.merged)
    prepared = prepare(net, recipes, collapses)
    few = max(1, min(16, 20_000 // max(_input_size(batch), 1))) if net.separates(batch) else total
    first = ExactRuns(prepared, rows_of(batch, slice(few)), Net.trace)
    if total <= few:
        errors = tuple(measure(prepared, Chunk(batch, 0, total), first))
    else:
        # A recipe that draws random numbers, or whose order differs by row, must see the whole batch.
        whole = any(recipe.positional for recipe in recipes)
        chunks = [Chunk(batch, 0, total)] if whole else _chunks(net, batch, total)
        errors = tuple(
            reduce(lambda a, b: list(map(merge, a, b)), run_jobs(measure, prepared, chunks, scheduler))
        )
    outputs, layers, closer = details(prepared, first)
    return Comparison(
        name,
        dict(Counter(node.op for node in net.graph.nodes)),
        collapse.before.numbers,
        tuple(sorted({dtype for dtype in net.graph.dtypes.values() if "float" in dtype})),
        total,
        seed if x is None else None,
        outputs,
        errors,
        layers,
        closer,
        *_recheck(prepared, batch, errors),
        collapse,
        _collapse_proof() if collapses else None,
        named=floats is not None,
    )


def _input_size(batch: dict[str, Any]) -> int:
    return sum(math.prod(value.shape[1:]) for value in batch.values())


def _chunks(net: Net, batch: dict[str, Any], total: int) -> Iterator[Chunk]:
    start = 0
    for x in net.chunks(batch):
        yield Chunk(x, start, total)
        start += batch_size(x)


def _recheck(prepared: Prepared, batch: dict[str, Any], errors: tuple[Errors, ...]) -> tuple[Any, bool]:
    worst, net = worst_of(errors), prepared.net
    element, index, span = worst.own.worst, worst.own.worst.index, slice(None)
    if net.separates(batch):
        per_input = len(outputs_of(net, rows_of(batch, slice(1)), Floats("float64"))[element.output])
        row, within = divmod(index[0], per_input)
        span, index = slice(row, row + 1), (within, *index[1:])
    if worst.arithmetic is None:
        return recheck(net, rows_of(batch, span), element, index)
    # Stochastic rounding goes by position, so there the batch is stored before the row is picked.
    before, after = (slice(None), span) if worst.floats.positional else (span, slice(None))
    x = stored_inputs(rows_of(batch, before), net.graph.discrete, worst.floats)
    return recheck(
        prepared.variants[errors.index(worst)].stored or net, rows_of(x or batch, after), element, index
    )


def _collapse_proof() -> Any:
    from exact.verify.theorems import run_theorems

    return run_theorems("collapse_all_sizes").proofs[0]
