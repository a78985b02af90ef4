"""The ways in which real kernels get a sum wrong, each as a prediction for a sample of sums."""

import math
from collections.abc import Callable, Iterator
from functools import partial
from itertools import product

import numpy as np

from exact.floats import Floats
from exact.formats import FORMATS, Format
from exact.verify.bounds.interval import Doubles, rounded
from exact.verify.check.causes import Guess
from exact.verify.check.products import Operands
from exact.verify.check.terms import Terms
from exact.verify.residuals import Mask, Places, cast_error

NARROW_INPUTS = ("tf32", "bfloat16", "float16", "float32", "float8_e4m3fn", "float8_e5m2")
"""Commonest first: tf32 and float16 round alike in the normal range."""
MISCOUNTS = ("missing term", "left out", -1), ("doubled term", "added twice", 1)
TRUNCATION = "The result is cut toward zero (truncation) where it should be rounded to nearest"


def narrower(names: tuple[str, ...], declared: Format) -> list[Format]:
    return [FORMATS[name] for name in names if not FORMATS[name].holds(declared)]


def narrow_inputs(terms: Terms, thorough: bool = True) -> Iterator[Guess]:
    """Unless `thorough`, only the finest format is tried: a coarser one cannot hide among honest errors."""
    formats = narrower(NARROW_INPUTS, terms.floats.format)
    for rank, format in enumerate(formats if thorough else sorted(formats, key=lambda f: -f.precision)[:1]):
        modes = [
            "nearest-even",
            *["toward-zero"] * (format.emax == 127),
            *["nearest-away"] * (format.name == "tf32"),
        ]
        for mode in modes:
            x, w, bias = (rounded(v, format, mode) for v in (terms.x, terms.w, terms.addend))
            verb = "cut to" if mode == "toward-zero" else "rounded to"
            variants = {
                "inputs and weights are": (x, w),
                "inputs are": (x, terms.w),
                "weights are": (terms.x, w),
            }
            for place, (which, factors) in enumerate(variants.items()):
                total = np.einsum("ij,ij->i", *factors)
                cost = min(rank, 3) * 0.7 + (place > 0) + (mode != "nearest-even")
                detail = f"The {which} {verb} {format} before they are multiplied"
                yield Guess(f"{format} inputs", detail, total + terms.addend, cost)
                if terms.bias is not None:
                    yield Guess(f"{format} inputs", f"{detail}, and so is the bias", total + bias, cost + 1)


def truncation(total: Doubles, observed: Doubles, floats: Floats) -> Guess:
    """A value that is cut to `observed` is half an ulp further out than one that rounds to it."""
    return Guess("truncating cast", TRUNCATION, total - np.copysign(cast_error(observed, floats), total))


def truncating_casts(terms: Terms, observed: Doubles) -> Iterator[Guess]:
    yield truncation(terms.total, observed, terms.floats)
    if terms.bias is not None:
        cut = rounded(terms.total - terms.bias, terms.floats.output, "toward-zero") + terms.bias
        for total in cut, truncation(cut, observed, terms.floats).predicted:
            yield Guess("truncating cast", f"{TRUNCATION}, before the bias is added", total, 1)


def wrong_biases(
    terms: Terms, operands: Operands, which: Places, observed: Doubles, off: Mask
) -> Iterator[Guess]:
    if terms.bias is None:
        return
    bare, biases = terms.total - terms.bias, operands.biases
    column, row, count = operands.column[which], operands.row[which], len(biases)
    yield Guess("missing bias", "The bias is left out", bare)

    def misplaced(detail: str, addend: Doubles, cost: float) -> Guess:
        return Guess("misplaced bias", detail, bare + addend, cost)

    yield misplaced("The bias is subtracted", -terms.bias, 2)
    estimate = np.round(np.median(np.nan_to_num((observed - bare) / terms.bias)[off]))
    for times in sorted({2, 4, int(np.clip(estimate, 2, max(terms.length, 2)))}):
        detail = f"The bias is added {times} times, as if once for each partial sum"
        yield misplaced(detail, times * terms.bias, 2 * math.log2(times))
    yield misplaced("The bias is added to each input before the products", terms.bias * terms.w.sum(1), 4)
    if count < 2:
        return
    yield misplaced("The bias is indexed by the row of the batch, not by the neuron", biases[row % count], 2)
    yield misplaced("The bias is read backwards", biases[::-1][column], 3)
    yield misplaced("The first bias is added to every neuron", biases[np.zeros_like(column)], 3)
    for size in (8, 16, 32, 64, 128, 256):
        yield misplaced(
            f"Each tile of {size} neurons gets the first tile's bias", biases[column % min(size, count)], 6
        )
    some = np.flatnonzero(off)[:32]
    shifted = biases[(column[some, None] + np.arange(1, min(count, 2**16))) % count]
    shift = 1 + _best((observed - bare)[some], shifted, cast_error(observed, terms.floats)[some])
    near = shift if shift <= count // 2 else shift - count
    cost = 2 if abs(near) == 1 else 4 + math.log2(count)
    yield misplaced(
        f"Neuron j gets the bias of neuron j {'+−'[near < 0]} {abs(near)}",
        biases[(column + shift) % count],
        cost,
    )
    ranked = np.sort(biases)
    nearest = ranked[np.searchsorted(ranked[:-1] / 2 + ranked[1:] / 2, observed - bare)]
    yield misplaced(
        "Neurons get the biases of other neurons", nearest, len(set(column)) * (2 + math.log2(count))
    )


def wrong_terms(terms: Terms, observed: Doubles, off: Mask, strides: tuple[int, ...]) -> Iterator[Guess]:
    """One term, a run of them or a lane of them, left out or added twice."""
    n, t = terms.length, terms.products
    error, blur = observed - terms.total, cast_error(observed, terms.floats)
    # A slight fault shows in few outputs, but the rest still help to say which term it is.
    groups = [np.flatnonzero(off), *[np.arange(len(off))] * (not off.all())]
    for (words, sums, cost), (name, verb, sign), some in product(_groups(terms, strides), MISCOUNTS, groups):
        i = _best(sign * error[some], sums[some], blur[some])
        yield Guess(
            name, f"{words(i)} {verb}, of {n:,} that count from 0", terms.total + sign * sums[:, i], cost(i)
        )
    for name, verb, sign in MISCOUNTS:
        own = sign * t[np.arange(len(t)), np.abs(sign * t - error[:, None]).argmin(1)]
        detail = f"One term is {verb}, though not the same one in each output"
        yield Guess(name, detail, terms.total + own, len(t) * (1 + math.log2(n)) + 4)


def _groups(
    terms: Terms, strides: tuple[int, ...]
) -> Iterator[tuple[Callable[[int], str], Doubles, Callable[[int], float]]]:
    """Families of groups of terms: the words for group i, every group's total, and the bits to name it."""
    n, t = terms.length, terms.products

    def run(start: int, stop: int) -> str:
        return f"Term {start} is" if stop == start + 1 else f"Terms {start} to {stop - 1} are"

    def by_length(i: int) -> float:
        return 1 + 2.5 * math.log2(i + 1)

    def block(size: int, i: int) -> str:
        return run(i * size, min(i * size + size, n))

    def lane(count: int, i: int) -> str:
        return f"Term {i}, and one in every {count} after it, is"

    def among(count: float, _: int) -> float:
        return 4 + math.log2(count)

    shorter = max(n * 7 // 8, 1)
    yield lambda i: run(n - 1 - i, n), np.cumsum(t[:, ::-1], 1)[:, :shorter], by_length
    yield lambda i: run(0, i + 1), np.cumsum(t, 1)[:, :shorter], by_length
    for size in [2**power for power in range(11) if 2**power < n]:
        yield partial(block, size), np.add.reduceat(t, np.arange(0, n, size), 1), partial(among, n)
    for count in [count for count in (2, 4, 8, 16, 32, 64, 128, 256, *strides) if count < n]:
        yield partial(lane, count), terms.lanes(count), partial(among, 8 * count)


def _best(errors: Doubles, candidates: Doubles, blur: Doubles) -> int:
    """The column that comes nearest to the errors. Logarithms keep a few outliers from deciding."""
    beyond = np.maximum(np.abs(candidates - errors[:, None]) - blur[:, None], 0)
    misses = beyond + (blur / 4 + 2.0**-20 * np.abs(errors))[:, None]
    return int(np.nan_to_num(np.log(misses)).sum(0).argmin())
