"""The ways in which kernels get a sum's factors, terms, bias or cast wrong."""

import math
from collections.abc import Callable, Iterator
from functools import partial
from itertools import product

import numpy as np

from exact.arithmetic import Doubles
from exact.floats import Floats
from exact.formats import FORMATS, Format
from exact.verify.bounds.interval import rounded
from exact.verify.edits.sums import Biases, Guess, Predictor, Seen, Site, Sums, lanes
from exact.verify.residuals import cast_error, nearest_column

NARROW_INPUTS = ("tf32", "bfloat16", "float16", "float32", "float8_e4m3fn", "float8_e5m2")
"""Commonest first: tf32 and float16 round alike in the normal range."""
MISCOUNTS = ("missing term", "left out", -1), ("doubled term", "doubled", 1)
TRUNCATION = "The result is cut toward zero (truncation) where it should be rounded to nearest"
TILES = (4, 8, 16, 32, 64, 128, 256)


def narrower(names: tuple[str, ...], declared: Format) -> list[Format]:
    return [FORMATS[name] for name in names if not FORMATS[name].holds(declared)]


def format_cost(format: Format, declared: Format) -> float:
    return min(narrower(NARROW_INPUTS, declared).index(format), 3) * 0.7


def inputs_cause(format: Format) -> str:
    return f"{format} inputs"


def narrow_inputs(site: Site) -> Iterator[Predictor]:
    for format in narrower(NARROW_INPUTS, site.sums.floats.format):
        yield from inputs_in(format, site.sums.floats.format)


def inputs_in(format: Format, declared: Format) -> Iterator[Predictor]:
    tried = {"nearest-even": True, "toward-zero": format.emax == 127, "nearest-away": format.name == "tf32"}
    for mode in filter(tried.get, tried):
        cost = format_cost(format, declared) + (mode != "nearest-even")
        yield partial(_rounded_factors, format, mode, cost)


def _rounded_factors(format: Format, mode: str, cost: float, sums: Sums) -> Iterator[Guess]:
    x, w, bias = (rounded(v, format, mode) for v in (sums.x, sums.w, sums.addend))
    verb = "cut to" if mode == "toward-zero" else "rounded to"
    variants = {"inputs and weights are": (x, w), "inputs are": (x, sums.w), "weights are": (sums.x, w)}
    for place, (which, factors) in enumerate(variants.items()):
        total, detail = sums.dot(*factors), f"The {which} {verb} {format} before they are multiplied"
        name, bits = inputs_cause(format), cost + (place > 0)
        yield Guess(name, detail, total + sums.addend, bits)
        if sums.bias is not None:
            yield Guess(name, f"{detail}, and so is the bias", total + bias, bits + 1)


def truncation(total: Doubles, observed: Doubles, floats: Floats) -> Guess:
    """A value that is cut to `observed` is half an ulp further out than one that rounds to it."""
    return Guess("truncating cast", TRUNCATION, total - np.copysign(cast_error(observed, floats), total))


def truncating_casts(site: Site) -> Iterator[Predictor]:
    if site.seen is not None:
        yield partial(_truncated, site.seen.values)


def _truncated(observed: Doubles, sums: Sums) -> Iterator[Guess]:
    yield truncation(sums.total, observed, sums.floats)
    if sums.bias is not None:
        cut = rounded(sums.total - sums.bias, sums.floats.output, "toward-zero") + sums.bias
        for total in cut, truncation(cut, observed, sums.floats).predicted:
            yield Guess("truncating cast", f"{TRUNCATION}, before the bias is added", total, 1)


def wrong_biases(site: Site) -> Iterator[Predictor]:
    if site.biases is None or (own := site.sums.bias) is None:
        return
    yield _unbiased
    estimated = () if site.seen is None else _estimated_biases(site.sums, site.biases, site.seen)
    for detail, addend, cost in (*_usual_biases(own, site.biases), *estimated):
        yield partial(_biased, detail, addend, cost)


def _unbiased(sums: Sums) -> Iterator[Guess]:
    yield Guess("missing bias", "The bias is left out", sums.total - sums.addend + 0.0, about="no bias")


def _biased(detail: str, addend: Doubles, cost: float, sums: Sums) -> Iterator[Guess]:
    yield Guess("misplaced bias", detail, sums.total - sums.addend + addend, cost, about="bias")


Misplaced = tuple[str, Doubles, float]
"""The words, what is added to each sum, and the cost."""


def _repeated(times: int, own: Doubles) -> Misplaced:
    detail = f"The bias is added {times} times, as if once for each partial sum"
    return detail, times * own, 2 * math.log2(times)


def _shifted(shift: int, biases: Biases) -> Misplaced:
    count = len(biases.values)
    near = shift if shift <= count // 2 else shift - count
    detail = f"Neuron j gets the bias of neuron j {'+−'[near < 0]} {abs(near)}"
    cost = 2 if abs(near) == 1 else 4 + math.log2(count)
    return detail, biases.values[(biases.column + shift) % count], cost


def _usual_biases(own: Doubles, biases: Biases) -> Iterator[Misplaced]:
    values, column, count = biases.values, biases.column, len(biases.values)
    yield "The bias is subtracted", -own, 2
    yield from (_repeated(times, own) for times in (2, 4))
    if count < 2:
        return
    yield from (_shifted(shift, biases) for shift in (1, count - 1))
    yield "The bias is indexed by the row of the batch, not by the neuron", values[biases.row % count], 2
    yield "The bias is read backwards", values[::-1][column], 3
    yield "The first bias is added to every neuron", values[np.zeros_like(column)], 3
    for size in [size for size in TILES[1:] if size < count]:
        yield f"Each tile of {size} neurons gets the first tile's bias", values[column % size], 6


def _estimated_biases(sums: Sums, biases: Biases, seen: Seen) -> Iterator[Misplaced]:
    """Those that are read off what each sum has beyond its products."""
    own, count = sums.addend, len(biases.values)
    added = seen.values - (sums.total - own)
    times = np.round(np.median(np.nan_to_num(added / own)[seen.off]))
    yield _repeated(int(np.clip(times, 2, max(sums.length, 2))), own)
    weight_totals = sums.dot(np.ones_like(sums.x), sums.w)
    yield "The bias is added to each input before the products", own * weight_totals, 4
    if count < 2:
        return
    some = np.flatnonzero(seen.off)[:32]
    shifted = biases.values[(biases.column[some, None] + np.arange(1, min(count, 2**16))) % count]
    blur = cast_error(seen.values, sums.floats)[some]
    yield _shifted(1 + nearest_column(added[some], shifted, blur), biases)
    ranked = np.sort(biases.values)
    nearest = ranked[np.searchsorted(ranked[:-1] / 2 + ranked[1:] / 2, added)]
    yield "Neurons get the biases of other neurons", nearest, len(set(biases.column)) * (2 + math.log2(count))


def wrong_terms(site: Site) -> Iterator[Predictor]:
    """One term, a run of them or a lane of them, left out or added twice."""
    if not site.sums.length:
        return
    for (changes, group), (name, verb, sign) in product(_families(site), MISCOUNTS):
        for part, cost in map(group, dict.fromkeys(site.pick(sign * changes))):
            yield partial(_miscounted, name, verb, sign, part, cost)
    if site.seen is not None:
        yield partial(_one_in_each, site.seen.values)


def _miscounted(name: str, verb: str, sign: int, part: slice, cost: float, sums: Sums) -> Iterator[Guess]:
    n = sums.length
    start, stop, step = part.indices(n)
    last = step == 1 and start + 1 >= stop == n
    if step > 1:
        words = f"The term at index {start}, and one in every {step} after it, is"
    elif stop > start + 1:
        words = f"The terms at indices {start} to {stop - 1} of {n:,} are"
    elif last:
        words = f"The last of the {n:,} terms (index {start}) is"
    else:
        words = f"The term at index {start} of {n:,} is"
    total = sums.total + sign * sums.dot(sums.x[..., part], sums.w[..., part])
    yield Guess(name, f"{words} {verb}", total, cost, about="last term" if last else "terms")


def _one_in_each(observed: Doubles, sums: Sums) -> Iterator[Guess]:
    t, error = sums.products, observed - sums.total
    for name, verb, sign in MISCOUNTS:
        own = sign * t[np.arange(len(t)), np.abs(sign * t - error[:, None]).argmin(1)]
        detail = f"One term is {verb}, though not the same one in each output"
        yield Guess(name, detail, sums.total + own, len(t) * (1 + math.log2(sums.length)) + 4, about="terms")


def _families(site: Site) -> Iterator[tuple[Doubles, Callable[[int], tuple[slice, float]]]]:
    """Families of groups of terms: every group's total, and for group i its terms and its cost."""
    n, t = site.sums.length, site.sums.products

    def tail(i: int) -> tuple[slice, float]:
        return slice(n - 1 - i, n), 1 + 2.5 * math.log2(i + 1)

    def head(i: int) -> tuple[slice, float]:
        return slice(i + 1), 1 + 2.5 * math.log2(i + 1)

    def block(size: int, i: int) -> tuple[slice, float]:
        return slice(i * size, i * size + size), 4 + math.log2(n)

    def lane(count: int, i: int) -> tuple[slice, float]:
        return slice(i, n, count), 4 + math.log2(8 * count)

    shorter = max(n * 7 // 8, 1)
    tails = np.cumsum(t[:, ::-1], 1)[:, :shorter]
    yield tails, tail
    yield np.cumsum(t, 1)[:, :shorter], head
    if site.seen is None:  # scores are too rough to tell a tail from one that is a term longer
        for length in sorted({1, *(n % size or size for size in TILES)}):
            yield tails[:, length - 1 : length], partial(_only, tail(length - 1))
    for size in [2**power for power in range(11) if 2**power < n]:
        yield np.add.reduceat(t, np.arange(0, n, size), 1), partial(block, size)
    for count in [count for count in (2, *TILES, *site.strides) if count < n]:
        yield lanes(t, count), partial(lane, count)


def _only(group: tuple[slice, float], _: int) -> tuple[slice, float]:
    return group
