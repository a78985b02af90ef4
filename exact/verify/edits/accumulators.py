"""Faults of the accumulator. Their results depend on the order too, so many are tried on a few sums."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import chain, zip_longest

import numpy as np

from exact.arithmetic import Doubles
from exact.floats import Floats
from exact.floats.cores import CORES
from exact.floats.order import KERNEL_ORDERS
from exact.formats import Format
from exact.verify.bounds.interval import doubles, rounded
from exact.verify.edits.sum_edits import narrower
from exact.verify.edits.sums import Guess, Predictor, Site, Sums, lanes
from exact.verify.residuals import Places, distinct, rms, same, spacing

ACCUMULATOR, PARTIALS, TENSOR_CORE = "narrow accumulator", "narrow split-k partial sums", "tensor core"
NARROW_SUMS = ("bfloat16", "float16", "float32")
SIZES = tuple(2**power for power in range(1, 13))


def narrow_sums(site: Site) -> Iterator[Predictor]:
    """Likeliest first. Where the sums are seen, only those whose errors could be of the observed size."""
    sums, seen, n = site.sums, site.seen, site.sums.length
    formats = narrower(NARROW_SUMS, sums.floats.accumulate)
    for format in formats:
        yield from (partial(_accumulated, format, "sequential", fma) for fma in (False, True))
    formats = [format for format in formats if seen is None or _size(sums, seen.values, format) is not None]
    variants = [
        [partial(_split, np.array(starts), label) for starts, label in _splits(n).items()],
        [partial(_running_total, size) for size in (*SIZES[3:], *SIZES[:3]) if size < n],
        [partial(_interleaved, count) for count in SIZES[:6] if count < n],
    ]
    # The kinds take turns, since a network has time for only the first few.
    for variant in filter(None, chain.from_iterable(zip_longest(*variants))):
        yield from (partial(variant, format) for format in formats)
    for format in [format for format in formats if seen is None or _ends_in(sums, seen.values, format)]:
        yield partial(_neighbours, format)
        for fma in False, True:
            yield from (partial(_accumulated, format, order, fma) for order in KERNEL_ORDERS)


def cut_sums(site: Site) -> Iterator[Predictor]:
    """Those that lose low bits toward zero, which errs only a little."""
    sums, wide, n = site.sums, site.sums.floats.accumulate, site.sums.length
    reach = 8 * (n + 2) * wide.unit_roundoff
    if site.seen and (np.abs(sums.gaps(site.seen.values)) > reach * sums.size).any():
        return
    if sums.floats.rounding != "nearest-even" or n < 2:
        return
    for core in [name for name, core in CORES.items() if sums.container.name in core.blocks]:
        detail = f"A tensor core cuts the low bits of the terms; declare it with tensor_core={core!r}"
        if wide.name == "float32":
            yield partial(_replayed, TENSOR_CORE, detail, Floats(sums.container, wide, wide, core))
    for fma in False, True:
        cut = Floats(sums.container, wide, wide, fma=fma, rounding="toward-zero")
        yield partial(_replayed, "truncating accumulator", "Each addition is cut toward zero", cut)


def _replayed(name: str, detail: str, recipe: Floats, sums: Sums) -> Iterator[Guess]:
    for bias in ("first", "last")[: 1 + (sums.bias is not None)]:
        own = replace(recipe, bias=bias)
        guess = Guess(name, f"{detail}. The recipe is {own}", sums.run(own), 3)
        yield replace(guess, about="tensor core") if recipe.order.text in CORES else guess


def _with_bias(
    name: str, detail: str, format: Format, bare: Doubles, sums: Sums, cost: float
) -> Iterator[Guess]:
    narrow = [bare]
    if sums.bias is not None:
        yield Guess(name, detail, bare + sums.bias, cost)
        narrow = [rounded(bare + bias, format) for bias in (rounded(sums.bias, format), sums.bias)]
    output, mode = sums.floats.output, sums.floats.cast_mode
    # These often land on a tie of a coarser output, which left uncast would fit either neighbour.
    decided = output.precision < format.precision and mode != "stochastic"
    for total in narrow:
        yield Guess(name, detail, rounded(total, output, mode) if decided else total, cost)


def _accumulated(format: Format, order: str, fma: bool, sums: Sums) -> Iterator[Guess]:
    detail = f"The sum is accumulated in {format}, in the order {order}"
    cost = 2 if order == "sequential" else 5
    narrow_too = order == "sequential" and not format.holds(sums.container)
    for inputs in [sums.container, *[format] * narrow_too]:
        recipe = Floats(inputs, format, format, order, fma)
        yield from _with_bias(ACCUMULATOR, detail, format, sums.run(recipe, bias=False), sums, cost)
        if sums.bias is not None:
            yield Guess(ACCUMULATOR, detail, sums.run(recipe), cost)


def _neighbours(format: Format, sums: Sums) -> Iterator[Guess]:
    """The tree that adds neighbours, level by level, is the pairwise sum padded to a power of two."""
    padded = np.pad(sums.products, [(0, 0), (0, (1 << (sums.length - 1).bit_length()) - sums.length)])
    bare = doubles(Floats(format, order="pairwise").sum(padded))
    detail = f"The sum is accumulated in {format}, in a tree"
    yield from _with_bias(ACCUMULATOR, detail, format, bare, sums, 5)


def _running_total(size: int, format: Format, sums: Sums) -> Iterator[Guess]:
    """Blocks are summed at full width, as on a tensor core, but the total that they join is narrow."""
    blocks = np.add.reduceat(sums.products, np.arange(0, sums.length, size), 1)[:, None]
    recipe, ones = Floats("float64", format, format, fma=True), np.ones((1, blocks.shape[2] + 1))
    detail = f"The running total is rounded to {format} after every {size} terms"

    def total(start: Doubles) -> Doubles:
        return doubles(recipe.dot(np.concatenate([start[:, None, None], blocks], 2), ones)).ravel()

    yield from _with_bias(ACCUMULATOR, detail, format, total(np.zeros(len(blocks))), sums, 5)
    if sums.bias is not None:
        yield Guess(ACCUMULATOR, detail, total(sums.bias), 5)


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


def _split(starts: Places, label: str, format: Format, sums: Sums) -> Iterator[Guess]:
    return _narrow_parts(format, np.add.reduceat(sums.products, starts[starts < sums.length], 1), label, sums)


def _interleaved(count: int, format: Format, sums: Sums) -> Iterator[Guess]:
    return _narrow_parts(format, lanes(sums.products, count), f"{count} interleaved parts", sums)


def _narrow_parts(format: Format, parts: Doubles, label: str, sums: Sums) -> Iterator[Guess]:
    detail = f"The sum is split into {label}, and each is rounded to {format}"
    cost = 2 + 2 * (parts.shape[1] > 2)
    variants = [(parts, sums)]
    if sums.bias is not None:  # the first part may start from the bias
        variants += [(np.column_stack([parts[:, 0] + sums.bias, parts[:, 1:]]), replace(sums, bias=None))]
    for totals, rest in variants:
        cast = rounded(totals, format)
        for bare in cast.sum(1), doubles(Floats(format).sum(cast)):
            yield from _with_bias(PARTIALS, detail, format, bare, rest, cost)


def _norms(sums: Sums) -> Doubles:
    """About the size of the partial sums."""
    return np.asarray(np.hypot(rms(sums.products) * np.sqrt(sums.length), sums.total))


def _size(sums: Sums, observed: Doubles, format: Format) -> float | None:
    """The usual error in units of u·‖terms‖, unless no sum in this format would have one of that size."""
    unit = _norms(sums) * format.unit_roundoff
    plain = sums.run(Floats(sums.container, format, format))
    error, most = (
        float(np.median(np.nan_to_num(np.abs(v - sums.total) / unit, nan=np.inf))) for v in (observed, plain)
    )
    return error if (error > 0.02 or len(observed) < 4) and error <= 3 * most + 3 else None


def _ends_in(sums: Sums, observed: Doubles, format: Format) -> bool:
    """Whether the results could be values of the format, with or without the bias added to them."""
    after = rounded(rounded(observed - sums.addend, format) + sums.addend, sums.floats.output)
    return bool(np.mean(same(rounded(observed, format), observed) | same(after, observed)) > 0.8)


def by_size(sums: Sums, observed: Doubles) -> dict[str, str]:
    """When no order matches: narrow sums, if the errors have their size and the results their grain."""
    if distinct(sums.total).sum() < 4 or not np.isfinite(observed).all() or not sums.length:
        return {}
    sizes = {
        format: _size(sums, observed, format) for format in narrower(NARROW_SUMS, sums.floats.accumulate)
    }
    found = [(size, format) for format, size in sizes.items() if size and _has_grain(sums, observed, format)]
    if not found:
        return {}
    size, format = min(found, key=lambda item: abs(np.log(item[0])))
    # A few roundings err by about u·‖terms‖/2 in all. One for every term errs by more.
    if not _ends_in(sums, observed, format):
        names = [PARTIALS]
    elif size > 3:
        names = [ACCUMULATOR]
    else:
        names = [ACCUMULATOR, PARTIALS] if size > 0.8 else [PARTIALS, ACCUMULATOR]
    detail = f"No order tried gives these bits, but the errors are like those of sums rounded to {format}."
    return dict.fromkeys(names, detail)


def _has_grain(sums: Sums, observed: Doubles, format: Format) -> bool:
    """A sum of narrow values is a multiple of their spacing, even where it cancels to something small."""
    norms = _norms(sums)
    if format.holds(sums.floats.output):
        small = np.abs(observed) < norms / 8
        if sums.bias is not None or small.sum() < 8:  # the cast hides the grain, so only rule out a scaling
            error = (observed - sums.total) / norms
            trend = np.dot(error, sums.total / norms) / np.square(sums.total / norms).sum()
            left = rms(error - trend * sums.total / norms)
            return bool(left > min(0.6 * rms(error), rms(spacing(observed, sums.floats.output) / norms) / 2))
        return bool(np.mean(observed[small] % (2 * spacing(observed[small], format)) == 0) > 0.75)
    grain, blur = spacing(norms, format) / 64, spacing(observed, sums.floats.output)
    fits = same(rounded(observed, format), observed)
    for values in observed, observed - sums.addend:
        fits |= (np.abs(values - np.round(values / grain) * grain) <= blur / 2) & (blur < grain / 4)
    return bool(fits.mean() > 0.6)
