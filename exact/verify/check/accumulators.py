"""Faults of the accumulator. Their results depend on the order too, so many are tried on a few sums."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from exact.floats import Floats
from exact.floats.cores import CORES
from exact.formats import Format
from exact.verify.bounds.interval import Doubles, doubles, rounded
from exact.verify.check.causes import Guess
from exact.verify.check.faults import narrower
from exact.verify.check.terms import Terms
from exact.verify.residuals import Places, distinct, rms, same, spacing

ACCUMULATOR, PARTIALS = "narrow accumulator", "narrow split-k partial sums"
NARROW_SUMS = ("bfloat16", "float16", "float32")
ORDERS = (
    *("reversed", "pairwise", "halving"),
    *(f"lanes:{count}{combine}" for combine in ("", "(halving)") for count in (4, 8, 16, 2, 32)),
    *(f"blocks:{size}" for size in (16, 32, 64, 128)),
    *(f"split:{count}" for count in (2, 4)),
)
SIZES = tuple(2**power for power in range(1, 13))

Predictor = Callable[[Terms], Iterator[Guess]]


def predictors(terms: Terms, observed: Doubles) -> Iterator[Predictor]:
    """Likeliest first, and only those whose errors could be of the observed size."""
    floats, n = terms.floats, terms.length
    formats = narrower(NARROW_SUMS, floats.accumulate)
    for format in formats:
        yield from (partial(_accumulated, format, "sequential", fma) for fma in (False, True))
    formats = [format for format in formats if _size(terms, observed, format) is not None]
    for format in formats:
        yield from (partial(_split, format, np.array(starts), label) for starts, label in _splits(n).items())
        yield from (partial(_interleaved, format, count) for count in SIZES[:6] if count < n)
        yield from (partial(_running_total, format, size) for size in SIZES if size < n)
    for format in [format for format in formats if _ends_in(terms, observed, format)]:
        yield partial(_neighbours, format)
        yield from (partial(_accumulated, format, order, fma) for fma in (False, True) for order in ORDERS)

    slight = np.abs(terms.gaps(observed)) <= 8 * (n + 2) * floats.accumulate.unit_roundoff * terms.size
    if slight.all() and floats.rounding == "nearest-even" and n > 1:
        wide = floats.accumulate
        for core in [name for name, core in CORES.items() if terms.container.name in core.blocks]:
            detail = f"A tensor core cuts the low bits of the terms; declare it with tensor_core={core!r}"
            if wide.name == "float32":
                yield partial(_replayed, "tensor core", detail, Floats(terms.container, wide, wide, core))
        for fma in False, True:
            cut = Floats(terms.container, wide, wide, fma=fma, rounding="toward-zero")
            yield partial(_replayed, "truncating accumulator", "Each addition is cut toward zero", cut)


def _replayed(name: str, detail: str, recipe: Floats, terms: Terms) -> Iterator[Guess]:
    for bias in ("first", "last")[: 1 + (terms.bias is not None)]:
        own = replace(recipe, bias=bias)
        yield Guess(name, f"{detail}. The recipe is {own}", terms.run(own), 3)


def _with_bias(
    name: str, detail: str, format: Format, bare: Doubles, terms: Terms, cost: float
) -> Iterator[Guess]:
    narrow = [bare]
    if terms.bias is not None:
        yield Guess(name, detail, bare + terms.bias, cost)
        narrow = [rounded(bare + bias, format) for bias in (rounded(terms.bias, format), terms.bias)]
    output, mode = terms.floats.output, terms.floats.cast_mode
    # These often land on a tie of a coarser output, which left uncast would fit either neighbour.
    decided = output.precision < format.precision and mode != "stochastic"
    for total in narrow:
        yield Guess(name, detail, rounded(total, output, mode) if decided else total, cost)


def _accumulated(format: Format, order: str, fma: bool, terms: Terms) -> Iterator[Guess]:
    detail, cost = (
        f"The sum is accumulated in {format}, in the order {order}",
        2 + 3 * (order != "sequential"),
    )
    narrow_too = order == "sequential" and not format.holds(terms.container)
    for inputs in [terms.container, *[format] * narrow_too]:
        recipe = Floats(inputs, format, format, order, fma)
        yield from _with_bias(ACCUMULATOR, detail, format, terms.run(recipe, bias=False), terms, cost)
        if terms.bias is not None:
            yield Guess(ACCUMULATOR, detail, terms.run(recipe), cost)


def _neighbours(format: Format, terms: Terms) -> Iterator[Guess]:
    """The tree that adds neighbours, level by level, is the pairwise sum padded to a power of two."""
    padded = np.pad(terms.products, [(0, 0), (0, (1 << (terms.length - 1).bit_length()) - terms.length)])
    bare = doubles(Floats(format, order="pairwise").sum(padded))
    yield from _with_bias(
        ACCUMULATOR, f"The sum is accumulated in {format}, in a tree", format, bare, terms, 5
    )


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
    found: dict[tuple[int, ...], str] = {}
    for count in [count for count in (2, 4, 8, 3, 16, 32, 64, 5, 6, 7, *range(9, 16), 24) if count < n]:
        whole, extra = divmod(n, count)
        cuts = (
            [i * whole + min(i, extra) for i in range(count)],
            range(0, n, -(-n // count)),
            [i * whole for i in range(count)],
            [i * n // count for i in range(count)],
        )
        found |= {tuple(starts): f"{len(starts)} parts" for starts in cuts}
    return found | {tuple(range(0, n, size)): f"parts of {size} terms" for size in SIZES[1:] if 2 * size < n}


def _split(format: Format, starts: Places, label: str, terms: Terms) -> Iterator[Guess]:
    return _narrow_parts(format, np.add.reduceat(terms.products, starts, 1), label, terms)


def _interleaved(format: Format, count: int, terms: Terms) -> Iterator[Guess]:
    return _narrow_parts(format, terms.lanes(count), f"{count} interleaved parts", terms)


def _narrow_parts(format: Format, parts: Doubles, label: str, terms: Terms) -> Iterator[Guess]:
    detail = f"The sum is split into {label}, and each is rounded to {format}"
    cost = 2 + 2 * (parts.shape[1] > 2)
    variants = [(parts, terms)]
    if terms.bias is not None:  # the first part may start from the bias
        variants += [(np.column_stack([parts[:, 0] + terms.bias, parts[:, 1:]]), replace(terms, bias=None))]
    for sums, rest in variants:
        cast = rounded(sums, format)
        for bare in cast.sum(1), doubles(Floats(format).sum(cast)):
            yield from _with_bias(PARTIALS, detail, format, bare, rest, cost)


def _norms(terms: Terms) -> Doubles:
    """About the size of the partial sums."""
    return np.asarray(np.hypot(rms(terms.products) * np.sqrt(terms.length), terms.total))


def _size(terms: Terms, observed: Doubles, format: Format) -> float | None:
    """The usual error in units of u·‖terms‖, unless no sum in this format would have one of that size."""
    unit = _norms(terms) * format.unit_roundoff
    plain = terms.run(Floats(terms.container, format, format))
    error, most = (
        float(np.median(np.nan_to_num(np.abs(v - terms.total) / unit, nan=np.inf))) for v in (observed, plain)
    )
    return error if (error > 0.02 or len(observed) < 4) and error <= 3 * most + 3 else None


def _ends_in(terms: Terms, observed: Doubles, format: Format) -> bool:
    """Whether the results could be values of the format, with or without the bias added to them."""
    after = rounded(rounded(observed - terms.addend, format) + terms.addend, terms.floats.output)
    return bool(np.mean(same(rounded(observed, format), observed) | same(after, observed)) > 0.8)


def by_size(terms: Terms, observed: Doubles) -> dict[str, str]:
    """When no order matches: narrow sums, if the errors have their size and the results their grain."""
    if distinct(terms.total).sum() < 4 or not np.isfinite(observed).all() or not terms.length:
        return {}
    sizes = {
        format: _size(terms, observed, format) for format in narrower(NARROW_SUMS, terms.floats.accumulate)
    }
    found = [(size, format) for format, size in sizes.items() if size and _has_grain(terms, observed, format)]
    if not found:
        return {}
    size, format = min(found, key=lambda item: abs(np.log(item[0])))
    # A few roundings err by about u·‖terms‖/2 in all. One for every term errs by more.
    names = [ACCUMULATOR, PARTIALS][: 1 if size > 3 else 2][:: 1 if size > 0.8 else -1]
    if not _ends_in(terms, observed, format):
        names = [PARTIALS]
    detail = f"No order tried gives these bits, but the errors are like those of sums rounded to {format}."
    return dict.fromkeys(names, detail)


def _has_grain(terms: Terms, observed: Doubles, format: Format) -> bool:
    """A sum of narrow values is a multiple of their spacing, even where it cancels to something small."""
    norms = _norms(terms)
    if format.holds(terms.floats.output):
        small = np.abs(observed) < norms / 8
        if terms.bias is not None or small.sum() < 8:  # the cast hides the grain, so only rule out a scaling
            error = (observed - terms.total) / norms
            trend = np.dot(error, terms.total / norms) / np.square(terms.total / norms).sum()
            left = rms(error - trend * terms.total / norms)
            return bool(left > min(0.6 * rms(error), rms(spacing(observed, terms.floats.output) / norms) / 2))
        return bool(np.mean(observed[small] % (2 * spacing(observed[small], format)) == 0) > 0.75)
    grain, blur = spacing(norms, format) / 64, spacing(observed, terms.floats.output)
    fits = same(rounded(observed, format), observed)
    for values in observed, observed - terms.addend:
        fits |= (np.abs(values - np.round(values / grain) * grain) <= blur / 2) & (blur < grain / 4)
    return bool(fits.mean() > 0.6)
