"""Faults from public bug reports, each at the size where it lies below the rounding noise of bfloat16."""

import inspect
import math
import re

import pytest

import exact

torch = pytest.importorskip("torch")

from tests.verify.edits import kernels  # noqa: E402

BFLOAT16 = torch.bfloat16


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def line_of(function, text):
    lines, first = inspect.getsourcelines(function)
    number = first + next(i for i, line in enumerate(lines) if text in line)
    return f"{inspect.getsourcefile(function).rpartition('/')[2]}:{number}: "


def first_cause(reference, args, observed):
    result = exact.check(reference, args, observed)
    assert result.verdict in ("suspect", "wrong")
    return result.causes[0], result.explanations[result.causes[0]]


def capped(q, k, v):
    s = q @ k.mT / math.sqrt(32)
    s = 50 * torch.tanh(s / 50)
    return s.softmax(-1) @ v


def test_a_cap_that_is_left_out():
    args = kernels.qkv(2, 32, 32, 3)(BFLOAT16)
    assert exact.check(capped, args, kernels.full(*args, cap=50))
    cause, words = first_cause(capped, args, kernels.full(*args))
    assert cause == "missing step" and words.startswith(line_of(capped, "tanh") + "the tanh is left out")


def windowed(q, k, v):
    i = torch.arange(q.shape[2])
    seen = (i[:, None] >= i) & (i[:, None] - i < 1024)
    s = (q @ k.mT / math.sqrt(32)).masked_fill(~seen, -math.inf)
    return s.softmax(-1) @ v


def fused_window(q, k, v):
    seen = torch.ones(q.shape[2], q.shape[2], dtype=torch.bool).tril().triu(-1023)
    return torch.nn.functional.scaled_dot_product_attention(q, k, v, seen)


@pytest.mark.parametrize("reference", [windowed, fused_window])
def test_a_window_of_1025_keys_for_1024(reference):
    args = kernels.qkv(1, 1100, 32)(BFLOAT16)
    assert exact.check(reference, args, kernels.flash(*args, window=1024, block=256))
    cause, words = first_cause(reference, args, kernels.flash(*args, window=1025, block=256))
    assert cause == "mask off by one" and "bound is off by one" in words


def test_a_sink_that_two_splits_add():
    args = *kernels.qkv(2, 384, 32)(BFLOAT16), torch.tensor([2.1, 1.9], dtype=BFLOAT16)
    assert exact.check(kernels.sink_attention, args, kernels.split_keys(*args))
    cause, words = first_cause(kernels.sink_attention, args, kernels.split_keys(*args, sinks=2))
    assert cause == "doubled term" and "comes from sink, is doubled" in words


def test_rotary_frequencies_that_pass_through_bfloat16():
    args = torch.randn(2, 8, 32).to(BFLOAT16), torch.arange(4086, 4094)
    assert exact.check(kernels.rotary, args, kernels.fused_rotary(*args))
    cause, words = first_cause(kernels.rotary, args, kernels.fused_rotary(*args, table=BFLOAT16))
    assert cause == "bfloat16 constant" and words.startswith(line_of(kernels.rotary, "10000"))


def scaled(q, k, v):
    s = q @ k.mT * 0.125
    return s.softmax(-1) @ v


@pytest.mark.parametrize("reference", [scaled, kernels.causal_attention])
def test_a_scale_that_is_three_percent_high(reference):
    args, causal = kernels.qkv(2, 64, 64, 3)(BFLOAT16), reference is not scaled
    assert exact.check(reference, args, kernels.flash(*args, causal=causal))
    cause, words = first_cause(reference, args, kernels.flash(*args, causal=causal, gain=1.03))
    line = line_of(reference, "scaled_dot" if causal else "0.125")
    fitted = re.match(rf"{line}the scale acts as ([\d.]+), not 0.125", words)
    assert cause == "other scale" and float(fitted[1]) == pytest.approx(0.12875, abs=1e-4)


def test_one_output_that_is_a_quarter_off():
    args = kernels.qkv(2, 64, 32)(BFLOAT16)
    observed = kernels.full(*args)
    place = observed.abs().view(-1).argsort()[observed.numel() * 3 // 4]
    observed.view(-1)[place] *= 1.25
    result = exact.check(kernels.attention, args, observed)
    assert not result and not result.causes


def test_no_cause_is_named_for_a_fault_that_no_edit_gives():
    args = kernels.qkv(2, 32, 32)(BFLOAT16)
    result = exact.check(kernels.attention, args, kernels.attention(*args).roll(5, -1))
    assert not result and not result.causes


def test_a_fault_in_one_head_of_a_large_result():
    args = kernels.qkv(6, 256, 32)(BFLOAT16)
    observed = kernels.full(*args, block=256)
    assert exact.check(kernels.attention, args, observed)
    observed[0, 4, 200:] = kernels.full(*args, block=256, lost=16)[0, 4, 200:]
    result = exact.check(kernels.attention, args, observed)
    assert result.causes[0] == "missing term" and result.worst.index[1] == 4 and result.worst.index[2] >= 200


@pytest.mark.parametrize("seed", range(8))
def test_a_factor_that_is_rounded_once_is_one_piece_of_evidence(seed):
    torch.manual_seed(seed)
    x, w = kernels.with_weights(1, 576, bias=False)(BFLOAT16)

    def norm(x, w):
        return torch.nn.functional.rms_norm(x, (576,), w, 1e-5)

    factor = torch.rsqrt(x.square().mean(-1, True) + 1e-5)
    assert exact.check(norm, (x, w), (x.float() * factor * w).to(BFLOAT16))


def test_a_term_left_out_before_a_norm_is_told_from_the_other_term():
    def reference(x, skip):
        return torch.nn.functional.rms_norm(x + skip, (64,), eps=0)

    x, skip = torch.randn(2, 8, 64)
    assert "from skip is left out" in first_cause(reference, (x, skip), reference(x, 0))[1]
    assert "from x is left out" in first_cause(reference, (x, skip), reference(0, skip))[1]
