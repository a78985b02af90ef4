"""`compare`: a network's exact outputs beside what float recipes compute. `exact report` shows the result."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import reduce
from typing import Any

from exact.capture.sources import with_inputs
from exact.errors import ExactError
from exact.floats import Floats
from exact.nets.batches import batch_size, rows_of
from exact.nets.net import Net, by_name, in_tiles
from exact.verify.flattening import flattening
from exact.verify.inputs import draw_inputs
from exact.verify.jobs import run_jobs
from exact.verify.network.details import details
from exact.verify.network.recheck import recheck
from exact.verify.network.records import Comparison, Errors, Rule, riskiest_of
from exact.verify.network.runs import Chunk, Runs, measure, merge, prepare
from exact.verify.network.tallies import demands
from exact.verify.repeatable import repeatable
from exact.verify.run import recipes_of

RECIPES = (
    "float64",
    "float32",
    "float32,order=pairwise",
    "float32,order=lanes:8,fma,bias=last",
    "float16,accumulate=float32",
    "bfloat16,accumulate=float32",
)


@repeatable
def compare(
    net: object,
    x: object = None,
    floats: Floats | str | Sequence[Floats | str] | None = None,
    *,
    decide: Rule | None = None,
    same_decision: bool = False,
    max_error: object = None,
    max_ulps: object = None,
    count: int | None = None,
    seed: int = 0,
    name: str = "network",
    scheduler: Any = None,
) -> Comparison:
    """Runs one input or a batch exactly and under each recipe, and summarises the errors.

    `decide` says how a decision is read from the first float output; a row of scores is taken by argmax
    unless told. `same_decision`, `max_error` and `max_ulps` are limits: it fails if any recipe misses one.

    Without x, `count` inputs are drawn with `seed`. With a Dask `scheduler` or client, chunks of the batch
    run there, and the result is the same. It fails if one of `floats` loses an output to NaN or infinity.
    """
    net, x = with_inputs(net, x)
    recipes = recipes_of(RECIPES if floats is None else floats)
    batch = by_name(net.graph.inputs, net.batch(draw_inputs(net, count, seed) if x is None else x))
    total = batch_size(batch)
    if not total:
        raise ExactError("the batch is empty; give at least one input")

    if not any(recipe.stochastic for recipe in recipes):  # a tile must round the same way each time
        net = in_tiles(net)
    collapse = flattening(net)
    collapses = bool(collapse.merged)
    prepared = prepare(net, recipes, collapses)
    few = _traced_rows(batch, collapse.before.numbers) if net.separates(batch) else total
    first = Runs(net, Chunk(rows_of(batch, slice(few)), 0, total), Net.trace)
    shape = next((shape for name in prepared.outputs if all(shape := first.written[name].shape)), ())
    asked = demands(shape, decide, same_decision, max_error=max_error, max_ulps=max_ulps)
    if same_decision and asked.decide is None and net.graph.discrete.isdisjoint(net.graph.outputs):
        raise ExactError("the output is not one row of scores for each input; say how to decide (--decide)")
    prepared = replace(prepared, demands=asked)
    if total <= few:
        errors = tuple(measure(prepared, Chunk(batch, 0, total), first))
    else:
        # A recipe that draws random numbers, or whose order differs by row, must see the whole batch.
        whole = any(recipe.positional for recipe in recipes)
        chunks = [Chunk(batch, 0, total)] if whole else _chunks(net, batch, total)
        parts = run_jobs(measure, prepared, chunks, scheduler)
        errors = tuple(reduce(lambda a, b: list(map(merge, a, b)), parts))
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
        *_recheck(net, batch, first, riskiest_of(errors)),
        collapse,
        _collapse_proof() if collapses else None,
        named=floats is not None,
        format=_own_format(net),
        demands=asked,
    )


def _own_format(net: Net) -> str:
    """What the model declares, or else the one float type that all its weights came in."""
    stored = {getattr(value, "stored", None) for value in net.graph.constants.values()} - {None}
    return net.graph.format or (str(stored.pop()) if len(stored) == 1 else "")


def _traced_rows(batch: dict[str, Any], weights: int) -> int:
    """The inputs for which every step's values are kept. Beside large weights those take little room."""
    size = sum(math.prod(value.shape[1:]) for value in batch.values())
    return max(1, min(16, max(20_000, weights // 512) // max(size, 1)))


def _chunks(net: Net, batch: dict[str, Any], total: int) -> Iterator[Chunk]:
    start = 0
    for x in net.chunks(batch):
        yield Chunk(x, start, total)
        start += batch_size(x)


def _recheck(net: Net, batch: dict[str, Any], first: Runs, errors: Errors) -> tuple[Any, bool]:
    element = errors.total.largest or errors.total.worst
    if not net.separates(batch):
        return recheck(net, batch, element, element.index)
    per_input = len(first.written[element.output]) // batch_size(first.given)
    row, within = divmod(element.index[0], per_input)
    return recheck(net, rows_of(batch, slice(row, row + 1)), element, (within, *element.index[1:]))


def _collapse_proof() -> Any:
    from exact.verify.theorems import run_theorems

    return run_theorems("collapse_all_sizes").proofs[0]
