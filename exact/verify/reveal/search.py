"""From a kernel to a confirmed recipe.

Outputs that seem to add alike form a group and share the probing, one query to a line. That is a guess, so
each group's recipe is then tried on all of its outputs, and those that disagree are grouped and probed anew.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from exact.floats import Floats, Order
from exact.floats.cores import CORES
from exact.formats import Format
from exact.verify.reveal import random_calls
from exact.verify.reveal.black_box import BlackBox, Slot
from exact.verify.reveal.errors import NotATreeError
from exact.verify.reveal.preflight import formats_of, starts_from_zero
from exact.verify.reveal.recipes import order_of
from exact.verify.reveal.records import Revealed, Variant
from exact.verify.reveal.shape import find_shape
from exact.verify.reveal.steps import Program, find_steps, tie

_NOT_TREES = ("exact", "kahan", "ascending", "descending")


@dataclass(frozen=True, eq=False)
class _Job:
    outputs: random_calls.Group
    lines: NDArray[np.intp]
    slots: list[Slot]
    """Where the queries are read. With one slot, no guess about other outputs is involved."""


def find_recipe(box: BlackBox, name: str, seed: int) -> Revealed:
    random = np.random.default_rng(seed)
    sizes = (*box.shape, box.terms)
    base = None
    try:
        base = formats_of(box, random)
        variants, table = _find_orders(box, base, random)
        orders = [variant.order for variant in variants]
        recipe = replace(base, order=Order.per_output(orders, table) if orders[1:] else orders[0])
        confirmed = _confirm(box, recipe, random)
    except NotATreeError as error:
        evidence = error.evidence + (_known_method(box, base, random) if base else "")
        return Revealed(name, box.dtype.name, sizes, box.calls, evidence=evidence)
    return Revealed(name, box.dtype.name, sizes, box.calls, recipe, variants, confirmed)


def _find_orders(
    box: BlackBox, base: Floats, random: np.random.Generator
) -> tuple[tuple[Variant, ...], NDArray[np.intp]]:
    """The different orders, and for each [batch, out] the position of its own."""
    zero = starts_from_zero(box)
    groups = random_calls.group_outputs(box, random)
    jobs = [_job(box, part) for group in groups for part in random_calls.split(group, zero.astype(np.uint64))]
    found: dict[Order, tuple[int, Program]] = {}
    table = np.zeros(zero.size, np.intp)
    while jobs:
        later = []
        for wave in _waves(jobs):
            guesses, guessed = [], []
            for job, program in zip(wave, _probe(box, wave, base.format), strict=True):
                if isinstance(program, Program):
                    order = order_of(program, base, bool(zero[job.outputs[0]]))
                    guesses.append((job.lines, program.shape, replace(base, order=order)))
                    guessed.append((job, program, order))
                else:
                    later.append(_unpooled(job, program))
            if not guesses:
                continue
            hashes, predicted = random_calls.tailored(box, guesses, random)
            for (job, program, order), expected in zip(guessed, predicted, strict=True):
                agree = hashes[job.outputs] == expected
                if agree.any():
                    table[job.outputs[agree]] = found.setdefault(order, (len(found), program))[0]
                rest = random_calls.split(job.outputs[~agree], hashes)
                if agree.any() or rest[1:]:
                    later += [_job(box, group) for group in rest]
                else:
                    error = NotATreeError("the tree that answers every probe fails on other inputs")
                    later.append(_unpooled(job, error))
        jobs = later
    counts = np.bincount(table)
    variants = tuple(
        Variant(order, int(counts[i]), len(program.fused), len(program.wide | program.cast))
        for order, (i, program) in found.items()
    )
    return variants, box.by_line(table.reshape(len(box.lines), -1))


def _job(box: BlackBox, outputs: random_calls.Group) -> _Job:
    line, place = np.divmod(outputs, len(box.common))
    first = np.flatnonzero(np.diff(line, prepend=-1))
    return _Job(outputs, line[first], list(zip(line[first].tolist(), place[first].tolist(), strict=True)))


def _unpooled(job: _Job, error: NotATreeError) -> _Job:
    """A failure may come from pooling outputs that differ. It is final only for a single output."""
    if len(job.slots) == 1:
        raise error
    return replace(job, slots=job.slots[:1])


def _waves(jobs: list[_Job]) -> Iterator[list[_Job]]:
    """Jobs that share no line are probed by the same calls."""
    while jobs:
        wave, waiting, taken = list[_Job](), list[_Job](), set[int]()
        for job in jobs:
            if taken.isdisjoint(lines := job.lines.tolist()):
                wave.append(job)
                taken.update(lines)
            else:
                waiting.append(job)
        yield wave
        jobs = waiting


def _probe(box: BlackBox, wave: list[_Job], format: Format) -> list[Program | NotATreeError]:
    probes = [(job.slots, find_shape(box.terms, len(job.slots), format)) for job in wave]
    shapes = box.ask(probes, 1, 0 if box.narrow else 1)
    tasks = [
        (job.slots, find_steps(shape, len(job.slots), format, box.sums))
        for job, shape in zip(wave, shapes, strict=True)
        if not isinstance(shape, NotATreeError)
    ]
    programs = iter(box.ask(tasks, 1 if box.sums else tie(format.precision)[0], 0))
    return [shape if isinstance(shape, NotATreeError) else next(programs) for shape in shapes]


def _confirm(box: BlackBox, recipe: Floats, random: np.random.Generator) -> int:
    """The number of outputs that the whole recipe reproduced, which is all that were tried."""
    count = 0
    for inputs in random_calls.fresh(box, random):
        wrong = random_calls.differences(recipe.dot(box.x, box.w), box.call())
        if wrong.any():
            raise NotATreeError(
                f"the tree that answers every probe misses {wrong.sum()} of {wrong.size} outputs on {inputs}"
            )
        count += wrong.size
    return count


def _known_method(box: BlackBox, base: Floats, random: np.random.Generator) -> str:
    """Names a known method that is not a fixed tree, if it gives the kernel's bits."""
    recipes = [replace(base, order=Order(name), fma=fma) for name in _NOT_TREES for fma in (False, True)]
    if box.narrow and not box.sums:
        cores = [core for core in CORES if core != "v100" or box.dtype == np.float16]
        recipes += [Floats(base.format, "float32", base.output, core) for core in cores]
    for _ in random_calls.fresh(box, random):
        y, x, w = box.call()[:4, :4], box.x[:4], box.w[:4]
        recipes = [recipe for recipe in recipes if not random_calls.differences(recipe.dot(x, w), y).any()]
        if not recipes:
            return ""
    return f" (the recipe {recipes[0]} matched it on every sample tried)"
