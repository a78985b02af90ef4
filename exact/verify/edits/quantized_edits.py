"""The ways in which kernels misread quantized operands: their scales, zero points and codes.

These faults are large, and a large error could be half explained by chance. So each guess states the rounding
noise of its own sums, and may leave no more than that.
"""

import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache, partial
from itertools import chain, product
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from exact.arithmetic import Doubles, Value
from exact.errors import ExactError
from exact.formats.integers import Integers
from exact.quantization import Quantized, Scheme
from exact.verify.bounds.interval import rounded
from exact.verify.edits.factors import Factor
from exact.verify.edits.sums import Guess, Predictor, Site, Sums

Misreading: TypeAlias = tuple[str, str, float, dict[str, Any]]
"""A cause's name, its words with {} for the operand, its cost, and the `Parts` that it changes."""
SIDES = "inputs", "weights"
ACTIVATIONS = (
    "int8,block=32", "q8_0", "int8,block=row", "uint8", "int8", "uint8,block=row", "int8,block=256",
    "fp8", "fp8,block=row", "fp8,block=128", "mxfp8_e4m3",
)  # fmt: skip
"""What runtimes quantize their inputs to, commonest first."""
QUANTIZED_ACTIVATIONS = "quantized activations"


def misread_operands(site: Site) -> Iterator[Predictor]:
    for side, factor in enumerate(site.factors):
        if isinstance(factor.whole, Quantized):
            yield partial(_misread, side, factor, site.factors[1 - side])


def _misread(side: int, factor: Factor, other: Factor, sums: Sums) -> Iterator[Guess]:
    of_values = _wrong_scales(factor), _wrong_zeros(factor), _wrong_codes(factor)
    for name, words, cost, changes in chain(_wrong_indices(factor, other), *of_values):
        values = replace(factor.parts, **changes).values
        yield from _guesses(name, words.format(SIDES[side]), cost, sums, values, other)


def _guesses(
    name: str, detail: str, cost: float, sums: Sums, values: Doubles, other: Factor
) -> Iterator[Guess]:
    """With new values for one factor. A narrow kernel may round either before it multiplies."""
    noise = _noise(sums, sums.dot(np.abs(values), np.abs(other.values)) + np.abs(sums.addend))
    format, pairs = sums.floats.format, [(values, other.values)]
    if format.precision < 24:
        pairs = [*product((values, rounded(values, format)), other.readings(format))]
    for pair in pairs:
        yield Guess(name, detail, sums.dot(*pair) + sums.addend, cost, noise)


def _noise(sums: Sums, size: Doubles) -> Doubles:
    """A plain loop over terms of one sign errs by about √n·u/4 of their size."""
    accumulate = sums.floats.accumulate
    return (4 + math.sqrt(sums.length)) * (accumulate.unit_roundoff * size + accumulate.smallest)


def _indices(factor: Factor, other: Factor) -> Iterator[tuple[str, float, NDArray[Any]]]:
    """Wrong places in the grid of blocks, laid flat, for each sum's terms."""
    (rows, count), (i, j), k = factor.whole.scales.shape, factor.blocks, np.arange(factor.whole.shape[1])
    for step, sign, which in (1, "+", "next"), (-1, "−", "last"):
        near = j + step, (j + step) % count, (j + step).clip(0, count - 1)
        for block in near if count > 1 else ():
            yield f"block j reads that of block j {sign} 1", 3, i * count + block
        if rows > 1:
            yield f"each row of blocks reads that of the {which}", 3, (i + step) * count + j
    if count > 1:
        yield "every block reads that of its row's first", 2, i * count + 0 * j
        yield "the blocks are taken to be twice as long", 3, i * count + j // 2
        yield "the blocks are taken to be half as long", 3, i * count + 2 * k // factor.whole.block[1] % count
        yield "term k reads that of block k, modulo their number", 3, i * count + k % count
    if rows > 1:
        yield "every row reads that of the first", 2, 0 * i + j
        yield "they are indexed by the other operand's row", 3, other.rows[:, None] * count + j
        yield "they run along the terms, not the rows", 3, (0 * i + k) * count
    if rows > 1 < count:
        yield "they are read transposed", 2, j * rows + i
        tile = (i // 128 * -(-count // 4) + j // 4) * 512
        within = i % 32 * 16 + i % 128 // 32 * 4 + j % 4
        yield "they are read as if swizzled in tiles of 128×4", 4, tile + within


def _wrong_indices(factor: Factor, other: Factor) -> Iterator[Misreading]:
    q = factor.whole
    grids = {name: getattr(q, name) for name in ("scales", "zeros", "offsets")}
    varied = {name: np.ravel(g) for name, g in grids.items() if g is not None and (g != g.flat[0]).any()}
    for words, cost, places in _indices(factor, other) if varied else ():
        moved = {name: grid.take(places, mode="wrap").astype(np.float64) for name, grid in varied.items()}
        scales = {"scales": moved.pop("scales")} if "scales" in moved else {}
        if scales:
            yield "misplaced scale", f"Of the {{}}' scales, {words}", cost, scales
        if scales and moved:
            yield "misplaced scale", f"Of the {{}}' scales and zero points, {words}", cost + 1, scales | moved
        if moved:
            yield "misplaced zero point", f"Of the {{}}' zero points, {words}", cost + 1, moved


def _wrong_scales(factor: Factor) -> Iterator[Misreading]:
    scales, whole = factor.parts.scales, factor.parts.global_scale
    if whole not in (0, 1):
        yield "missing scale", "The {}' global scale is left out", 0, {"global_scale": 1.0}
        words = "The {}' global scale divides where it should multiply"
        yield "inverted scale", words, 1, {"global_scale": 1 / whole}
        yield "doubled scale", "The {}' global scale is applied twice", 2, {"global_scale": whole**2}
    if (scales != 1).any():
        yield "missing scale", "The {}' scales are left out", 1, {"scales": np.ones(())}
        yield "inverted scale", "The {}' scales divide where they should multiply", 1, {"scales": 1 / scales}
        yield "doubled scale", "The {}' scales are applied twice", 2, {"scales": scales**2}


def _wrong_zeros(factor: Factor) -> Iterator[Misreading]:
    zeros = factor.parts.zeros
    for step in (1, -1) if isinstance(factor.whole.element, Integers) else ():
        words = f"The {{}}' zero points act as if they were {'greater' if step > 0 else 'less'} by 1"
        yield "zero point off by one", words, 1, {"zeros": zeros + step}
    if zeros.any():
        yield "missing zero point", "The {}' zero points are left out", 1, {"zeros": np.zeros(())}
        yield "misplaced zero point", "The {}' zero points are added, not subtracted", 2, {"zeros": -zeros}


def _wrong_codes(factor: Factor) -> Iterator[Misreading]:
    q, codes = factor.whole, factor.parts.codes
    element, k = q.element, np.arange(q.shape[1])
    if element.bits == 4 if isinstance(element, Integers) else element.name.startswith("float4"):
        start = k // 32 * 32
        halves, neighbours = start + k % 16 * 2 + k % 32 // 16, start + k % 2 * 16 + k % 32 // 2
        orders = {
            "The two halves of each byte of the {} are swapped": k ^ 1,
            "The {} are packed as neighbours, and unpacked as the halves of 32": halves,
            "The {} are packed as the halves of 32, and unpacked as neighbours": neighbours,
        }
        for cost, (words, order) in enumerate(orders.items(), 1):
            yield "swapped nibbles", words, cost, {"codes": codes.take(order, 1, mode="clip")}
        beside = q.codes.take(factor.rows ^ 1, 0, mode="clip").astype(np.float64)
        words = "Neighbouring rows of the {} swap their codes, as the halves of a byte"
        yield "swapped nibbles", words, 2, {"codes": beside}
        if q.zeros is not None and q.zeros.shape[1] > 1:
            i, j = factor.blocks
            zeros = q.zeros[i, np.minimum(j ^ 1, q.zeros.shape[1] - 1)].astype(np.float64)
            yield "swapped nibbles", "Neighbouring zero points of the {} are swapped", 3, {"zeros": zeros}
    if isinstance(element, Integers):
        span, kind = 2**element.bits, "unsigned" if element.signed else "signed"
        other = codes % span if element.signed else (codes + span // 2) % span - span // 2
        words = f"The {{}}' codes are read as {kind}"
        yield "other signedness", words, 2, {"codes": other}
        yield "other signedness", f"{words}, with no zero point", 3, {"codes": other, "zeros": np.zeros(())}


def saturating_sums(site: Site) -> Iterator[Predictor]:
    elements = [getattr(factor.whole, "element", None) for factor in site.factors]
    if elements and all(isinstance(element, Integers) and element.bits == 8 for element in elements):
        yield partial(_saturated, site.factors)


def _saturated(factors: tuple[Factor, ...], sums: Sums) -> Iterator[Guess]:
    """x86's PMADDUBSW takes one unsigned factor and one signed. A kernel shifts codes by 128 to suit it."""
    x, w = (factor.parts for factor in factors)
    pairs, middles = sums.length // 2 * 2, [factor.whole.element.middle for factor in factors]
    scales = np.broadcast_to(x.scales * x.global_scale * w.scales * w.global_scale, sums.x.shape)[:, :pairs:2]
    for side, (first, second) in enumerate([(128, 0), (0, 128)]):
        terms = (x.codes - middles[0] + first) * (w.codes - middles[1] + second)
        both = terms[:, :pairs:2] + terms[:, 1:pairs:2]
        lost = (both.clip(-(2**15), 2**15 - 1) - both) * scales
        detail = (
            "Pairs of products are added in int16, which saturates, as on x86 without VNNI. "
            "Weights of 7 bits (reduce_range) avoid it"
        )
        yield Guess("saturating sums", detail, sums.total + lost.sum(1), side, _noise(sums, sums.size))


@lru_cache(maxsize=64)
def conventions(scheme: Scheme) -> tuple[Scheme, ...]:
    """It, and the schemes whose codes differ from its own only within rounding of a tie."""
    found = [scheme]
    ties = ("nearest-even", "nearest-away") if scheme.rounding.startswith("nearest") else (scheme.rounding,)
    for rounding, division in product(ties, ("divide", "inverse", "reciprocal")):
        with suppress(ExactError):  # not every scale has an inverse
            found.append(Scheme(scheme, rounding=rounding, division=division))
    return tuple(dict.fromkeys(found))


def activation_schemes(weights: Value) -> list[Scheme]:
    """The usual ones, after int8 in the weights' own blocks, and before the weights' own scheme."""
    blocked = isinstance(weights, Quantized) and weights.scales.shape[-1] > 1
    first = [f"int8,block={weights.block[-1]}"] if blocked else []
    last = [str(weights.scheme)] if isinstance(weights, Quantized) and weights.scheme else []
    return list(dict.fromkeys(map(Scheme, [*first, *ACTIVATIONS, *last])))


def quantized_activations(site: Site) -> Iterator[Predictor]:
    if site.seen and [isinstance(factor.whole, Quantized) for factor in site.factors] == [False, True]:
        for place, scheme in enumerate(activation_schemes(site.factors[1].whole)):
            yield partial(_quantized, site.factors, site.seen.values, scheme, 1 + math.log2(1 + place))


def _quantized(
    factors: tuple[Factor, ...], observed: Doubles, scheme: Scheme, cost: float, sums: Sums
) -> Iterator[Guess]:
    """The other conventions change few codes, so they are tried only if the scheme itself comes near."""
    (x, w), tried = factors, list[Doubles]()
    with suppress(ExactError):  # x may overflow the scheme's floats
        for each in conventions(scheme):
            values = x.quantized(each).values
            left = np.abs(observed - sums.addend - sums.dot(values, sums.w))
            if not tried and not np.median(left) < np.median(np.abs(observed - sums.total)):
                return
            if not any(np.array_equal(values, other) for other in tried):
                detail = (
                    f"The kernel quantizes its inputs to {each} before it multiplies. "
                    f'If that is meant, declare format="{replace(sums.floats, inputs=each)}" (--format)'
                )
                yield from _guesses(QUANTIZED_ACTIVATIONS, detail, cost + bool(tried), sums, values, w)
                tried.append(values)
