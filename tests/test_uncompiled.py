"""A lazy kernel gives the same bits before it is compiled as after."""

from contextlib import ExitStack
from unittest.mock import patch

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import exact
from exact import strategies
from exact.compiled import uncompiled
from exact.floats import schedule, sums, tiling
from exact.formats import FORMATS, ROUNDINGS, kernels, round_floats, round_scaled, rounding
from exact.formats.bits import fma
from exact.verify.check.models import moments

pytestmark = pytest.mark.filterwarnings("error::DeprecationWarning")

LAZY = {kernels: ("nearest", "narrow", "scaled"), schedule: ("_sequence", "_assign"), tiling: ("run",)}


def same_both_ways(job):
    def bits():
        rounding.rounder_of.cache_clear()
        sums._short.cache_clear()
        with np.errstate(invalid="ignore"):
            values = job().astype(np.float64)
        return np.where(np.isnan(values), np.nan, values).tobytes()

    with ExitStack() as stack:
        for module, names in LAZY.items():
            for name in names:
                stack.enter_context(patch.object(module, name, uncompiled(getattr(module, name))))
        first = bits()
    assert first == bits()


def hard(shape, format, seed):
    """Few bits, so that ties are common, at scales from under the least value to over the largest."""
    rng, format = np.random.default_rng(seed), exact.Format.of(format)
    bits = rng.integers(1, min(format.precision + 3, 54), shape)
    edge = rng.choice([0, 0, format.emin, format.emin // 2 - 2, format.emax // 2, format.emax])
    with np.errstate(over="ignore"):
        values = np.ldexp(rng.integers(-(2**bits), 2**bits), edge + rng.integers(-3, 4, shape) - bits)
    special = rng.choice([0.0, -0.0, np.inf, -np.inf, np.nan][: 5 if format.has_nan else 4], shape)
    return np.where(rng.random(shape) < 0.02, special, values)


@pytest.mark.parametrize("mode", ROUNDINGS)
@pytest.mark.parametrize("format", FORMATS)
def test_rounding(format, mode):
    values = np.concatenate([hard(300, format, seed) for seed in range(12)])
    for some in values, values[:1]:
        same_both_ways(lambda some=some: round_floats(some, format, mode, 2**63 - 1))
    fractions, exponents = np.frexp(values[np.isfinite(values)])
    significands = np.ldexp(fractions, 62).astype(np.int64)
    significands[::2] |= significands[::2] != 0
    same_both_ways(lambda: round_scaled(significands, exponents - 62, format, mode, 5))


SHAPES = [((1, 1), (1, 1)), ((3, 9), (5, 9)), ((20, 4), (2, 4)), ((9, 6), (17, 6)), ((9, 1, 7), (9, 1, 7))]


@settings(max_examples=80)
@given(strategies.recipes(), st.sampled_from(SHAPES), st.booleans(), st.integers(0, 2**32))
def test_sums(floats, shapes, biased, seed):
    x, w = (hard(shape, floats.format, seed + i) for i, shape in enumerate(shapes))
    bias = hard(w.shape[-2], floats.format, seed + 2) if biased else None
    if not sums.compiled(floats, floats.order, x.shape[-1], biased, True).code.large:
        same_both_ways(lambda: floats.dot(x, w, bias))


@pytest.mark.parametrize("format", ["float32", "float64"])
def test_a_fused_product_is_rounded_once(format):
    ulp = np.finfo(format).eps
    # The product lies just under half an ulp of the odd addend, by less than float64 can see for float32.
    a, b, c = np.array([[1 + ulp], [(1 - ulp) * ulp / 2], [1 + ulp]], format)
    assert fma.py_func(a.repeat(2), b.repeat(2), c.repeat(2)).tolist() == [1 + ulp] * 2
    floats = exact.Floats(format, fma=True)
    for seed in range(12):
        x, w = hard((20, 3), format, seed), hard((16, 3), format, seed + 12)
        same_both_ways(lambda x=x, w=w: floats.dot(x, w))


@pytest.mark.parametrize("noise", [1e-12, 0, np.inf, np.nan])
@pytest.mark.parametrize("error", [0, 1e-6, 1, np.nan])
def test_the_summary_of_errors(error, noise):
    gap, values = np.random.default_rng(0).normal(size=(2, 5, 7))
    arguments = gap * error, values, np.full(gap.shape, noise, np.float32), 100.0
    assert repr(uncompiled(moments.summary)(*arguments)) == repr(moments.summary(*arguments))
