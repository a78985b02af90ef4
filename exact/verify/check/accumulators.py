"""Faults of the accumulator. Their results depend on the order too, so many orders are tried on a few sums."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import product

import numpy as np

from exact.floats import Floats
from exact.floats.cores import CORES
from exact.formats import Format
from exact.verify.bounds.interval import Doubles, doubles, rounded
from exact.verify.check.causes import Guess
from exact.verify.check.faults import narrower
from exact.verify.check.findings import Mask, distinct, rms, same, spacing
from exact.verify.check.terms import Terms

ACCUMULATOR, PARTIALS = "narrow accumulator", "narrow split-k partial sums"
NARROW_SUMS = ("bfloat16", "float16", "float32")
ORDERS = (
    *("sequential", "reversed", "pairwise", "halving"),
    *(
        f"lanes:{count}{combine}"
        for count in (2, 4, 8, 16, 32)
        for combine in ("", "(pairwise)", "(halving)")
    ),
    *(f"split:{count}" for count in (2, 3, 4, 8)),
    *(f"blocks:{size}" for size in (8, 16, 32, 64, 128, 256)),
)
SIZES = tuple(2**power for power in range(2, 13))

Predictor = Callable[[Terms], Iterator[Guess]]


def predictors(terms: Terms) -> Iterator[Predictor]:
    floats, n = terms.floats, terms.length
    for format in narrower(NARROW_SUMS, floats.accumulate):
        for order, fma in product(ORDERS, (False, True)):
            yield partial(_accumulated, Floats(terms.container, format, format, order, fma))
        for size in [size for size in SIZES if size < n]:
            yield partial(_running_total, format, size)
        for starts, label in _splits(n).items():
            yield partial(_split, format, np.array(starts), label)
    if floats.rounding == "nearest-even":
        for order, fma in product(("sequential", "pairwise"), (False, True)):
            cut = Floats(
                terms.container, floats.accumulate, floats.accumulate, order, fma, rounding="toward-zero"
            )
            yield partial(_replayed, "truncating accumulator", "Each addition is cut toward zero", cut)
    if floats.accumulate.name == "float32":
        for core in [name for name, core in CORES.items() if terms.container.name in core.blocks]:
            detail = f"An undeclared tensor core cuts the low bits of the terms; declare it with tensor_core={core!r}"
            yield partial(
                _replayed, "tensor core", detail, Floats(terms.container, "float32", "float32", core)
            )


def _replayed(name: str, detail: str, recipe: Floats, terms: Terms) -> Iterator[Guess]:
    for bias in ("first", "last")[: 1 + (terms.bias is not None)]:
        own = replace(recipe, bias=bias)
        yield Guess(name, f"{detail}, as in the recipe {own}", terms.run(own), 3)


def _with_bias(
    name: str, detail: str, format: Format, bare: Doubles, terms: Terms, cost: float
) -> Iterator[Guess]:
    yield Guess(name, detail, bare + terms.addend, cost)
    if terms.bias is not None:
        for addend in terms.bias, rounded(terms.bias, format):
            yield Guess(name, detail, rounded(bare + addend, format), cost)


def _accumulated(recipe: Floats, terms: Terms) -> Iterator[Guess]:
    format, cost = recipe.accumulate, 2 + 3 * (recipe.order.text != "sequential")
    detail = f"The sum is accumulated in {format}, in the order {recipe.order}"
    for inputs in dict.fromkeys([recipe.format, format if recipe.format.holds(format) else recipe.format]):
        own = replace(recipe, format=inputs)
        yield from _with_bias(ACCUMULATOR, detail, format, terms.run(own, bias=False), terms, cost)
        if terms.bias is not None:
            yield Guess(ACCUMULATOR, detail, terms.run(own), cost)


def _running_total(format: Format, size: int, terms: Terms) -> Iterator[Guess]:
    """Blocks are summed at full width, as on a tensor core, but the total that they join is narrow."""
    blocks = np.add.reduceat(terms.products, np.arange(0, terms.length, size), 1)[:, None]
    recipe, ones = Floats("float64", format, format, fma=True), np.ones((1, blocks.shape[2] + 1))
    detail = f"The running total is rounded to {format} after every {size} terms"

    def total(start: Doubles) -> Doubles:
        return doubles(recipe.dot(np.concatenate([start[:, None, None], blocks], 2), ones)).ravel()

    yield from _with_bias(ACCUMULATOR, detail, format, total(np.zeros(len(blocks))), terms, 5)
    if terms.bias is not None:
        yield Guess(ACCUMULATOR, detail, total(terms.bias), 5)


def _splits(n: int) -> dict[tuple[int, ...], str]:
    """Where the parts start, for each usual way of cutting a sum."""
    found = {}
    for count in [count for count in (*range(2, 17), 24, 32, 64) if count < n]:
        whole, extra = divmod(n, count)
        cuts = (
            [i * whole + min(i, extra) for i in range(count)],
            range(0, n, -(-n // count)),
            [i * whole for i in range(count)],
            [i * n // count for i in range(count)],
        )
        found |= {tuple(starts): f"{len(starts)} parts" for starts in cuts}
    return {tuple(range(0, n, size)): f"parts of {size} terms" for size in SIZES if size < n} | found


def _split(format: Format, starts: Doubles, label: str, terms: Terms) -> Iterator[Guess]:
    parts = np.add.reduceat(terms.products, starts, 1)
    detail, cost = (
        f"The sum is split into {label}, and each is rounded to {format}",
        2 + 2 * (len(starts) > 2),
    )
    variants = [(parts, terms)]
    if terms.bias is not None:  # the first part may start from the bias
        variants += [(np.column_stack([parts[:, 0] + terms.bias, parts[:, 1:]]), replace(terms, bias=None))]
    for sums, rest in variants:
        cast = rounded(sums, format)
        for bare in cast.sum(1), doubles(Floats(format).sum(cast)):
            yield from _with_bias(PARTIALS, detail, format, bare, rest, cost)


def by_size(terms: Terms, observed: Doubles, off: Mask) -> dict[str, str]:
    """When no order matches: narrow sums, if the errors are of their size and the results lie on their grid."""
    some, observed = terms[off], observed[off]
    if distinct(some.total).sum() < 8 or not np.isfinite(observed).all():
        return {}
    found = []
    norm = np.hypot(rms(some.products) * np.sqrt(some.length), some.total)
    for format in narrower(NARROW_SUMS, terms.floats.accumulate):
        error = np.median(np.abs(observed - some.total) / norm) / format.unit_roundoff
        most = np.median(np.abs(some.run(Floats(some.container, format, format)) - some.total) / norm)
        if 0.05 < error < 3 * most / format.unit_roundoff + 3 and _on_grid(some, observed, norm, format):
            # A few roundings err by about u·‖terms‖ in all. One for every term errs by more.
            names = (ACCUMULATOR, PARTIALS) if error > 0.6 else (PARTIALS, ACCUMULATOR)
            found.append((abs(np.log(error)), format, names[: 1 if error > 3 else 2]))
    if not found:
        return {}
    _, format, names = min(found, key=lambda item: item[0])
    detail = f"No order tried gives these bits, but the errors have the size and the grain of sums rounded to {format}."
    return dict.fromkeys(names, detail)


def _on_grid(terms: Terms, observed: Doubles, norm: Doubles, format: Format) -> bool:
    """A sum of narrow values is a multiple of their spacing, even where it cancels to something small."""
    if format.holds(terms.floats.output):
        small = np.abs(observed) < norm / 8
        if terms.bias is not None or small.sum() < 8:  # the cast hides the grain, so only ask for no trend
            error = (observed - terms.total) / norm
            return bool(np.std(error) > np.abs(np.mean(error * np.sign(terms.total))) / 8)
        return bool(np.mean(observed[small] % (2 * spacing(observed[small], format)) == 0) > 0.75)
    grain, blur = spacing(norm, format) / 64, spacing(observed, terms.floats.output)
    fits = same(rounded(observed, format), observed)
    for values in observed, observed - terms.addend:
        fits |= (np.abs(values - np.round(values / grain) * grain) <= blur / 2) & (blur < grain / 4)
    return bool(fits.mean() > 0.6)
