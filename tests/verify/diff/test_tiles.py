"""Large matrices are compared a block at a time, with the results that they would have whole."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import exact
from exact import Layer
from exact.rational.tiled import Tiled
from exact.report import saved
from exact.verify.diff.coefficients import Deferred, block_of, row_blocks
from exact.verify.diff.per_format import PerFormat
from exact.verify.diff.storage import Storage
from exact.verify.equivalence.indices import take
from tests.verify.equivalence.samples import chain, normal

TILE = 512
RNG = np.random.default_rng(0)
W, B, DOWN, UP = normal(RNG, 70, 40), normal(RNG, 70), normal(RNG, 2, 40), normal(RNG, 70, 2) / 16
VARIANCE = RNG.uniform(0.5, 2, 70).astype("f4")
SCALE = B / np.sqrt(VARIANCE + np.float32(1e-5))
NORMED = chain((1, 40), ("Dense", W), ("BatchNormalization", B, B, 0 * B, VARIANCE))
SPOILT = W.astype("f2")
SPOILT[[3, 66], [5, 1]] += 2
Q = exact.Scheme("int4", block=8).quantize(W)

PRODUCTS = {
    "cast": (Layer(W), Layer(W.astype("f2")), "rounding"),
    "transposed": (chain((1, 40), ("MatMul", W.T)), chain((1, 40), ("MatMul", SPOILT.T)), "wrong"),
    "copy": (Layer(W), Layer(W), "equal"),
    "two off": (Layer(W), Layer(SPOILT), "wrong"),
    "norm": (NORMED, chain((1, 40), ("Dense", W * SCALE[:, None], B)), "rounding"),
    "norm unfolded": (chain((1, 40), ("Dense", W * SCALE[::-1, None], B)), NORMED, "wrong"),
    "shuffled": (
        [Layer(W), "relu", Layer(UP.T)],
        [Layer(W[::-1] * 3), "relu", Layer(UP.T[:, ::-1] / 3)],
        "rounding",
    ),
    "quantized": (Layer(W), Layer(Q), "quantization"),
    "misquantized": (
        Layer(W),
        Layer(exact.Quantized(np.roll(Q.codes, 1), Q.scales, element="int4")),
        "wrong",
    ),
}


def in_tiles(before, after, monkeypatch):
    """Fails if anything large is made whole."""
    monkeypatch.setattr("exact.threads.TILE", TILE)
    for kind, field in ((Deferred, "each"), (Tiled, "_form"), (exact.Quantized, "_form")):
        make = vars(kind)[field].func

        def guarded(self, make=make):
            assert np.prod(self.shape) <= TILE
            return make(self)

        monkeypatch.setattr(kind, field, property(guarded))
    return exact.diff(before, after)


@pytest.mark.parametrize("name", PRODUCTS)
def test_a_result_does_not_depend_on_the_tiles(name, monkeypatch):
    before, after, verdict = PRODUCTS[name]
    whole, tiled = exact.diff(before, after), in_tiles(before, after, monkeypatch)
    assert whole.verdict == verdict
    losses = [[tensor.loss for tensor in each.quantized] for each in (whole, tiled)]
    assert losses[0] == pytest.approx(losses[1], rel=1e-12)
    whole, tiled = (
        replace(each, quantized=tuple(replace(t, loss=0.0) for t in each.quantized), counterexample=None)
        for each in (whole, tiled)
    )
    assert saved.dumps(tiled, None) == saved.dumps(whole, None)


@pytest.mark.parametrize(("scale", "verdict"), [(2, "rounding"), (1, "wrong")])
def test_a_merge_has_the_same_update_and_nearly_the_same_allowance_in_tiles(scale, verdict, monkeypatch):
    before, after = exact.lora(W, DOWN, UP, 2), Layer(W + scale * (UP @ DOWN))
    results = exact.diff(before, after), in_tiles(before, after, monkeypatch)
    assert [each.verdict for each in results] == [verdict, verdict]
    (whole,), (tiled,) = (each.tensors for each in results)
    assert (tiled.compared, tiled.off) == (W.size, whole.off)
    assert vars(tiled.update) == pytest.approx(vars(whole.update), rel=1e-9)
    assert tiled.update.applied == pytest.approx(scale / 2)
    assert tiled.worst == pytest.approx(whole.worst, rel=0.1)


@pytest.mark.parametrize("place", [(0, 0), (1, 39), (2, 0), (34, 39), (35, 0), (69, 39)])
def test_one_bad_weight_is_found_at_the_ends_of_any_block(place, monkeypatch):
    after = W.astype("f2")
    after[place] += 1
    result = in_tiles(Layer(W), Layer(after), monkeypatch)
    assert result.verdict == "wrong" and [weight.index for weight in result.off[0].weights] == [place]


def test_the_base_of_a_merge_is_chosen_for_the_whole_matrix(monkeypatch):
    """Half of the base is zero, so there the update is the larger."""
    base = W * (np.arange(70) < 35)[:, None]
    before, after = exact.lora(base, DOWN, UP), Layer(base + UP @ DOWN)
    whole, tiled = exact.diff(before, after), in_tiles(before, after, monkeypatch)
    assert tiled.tensors[0].update.changed == W.size
    assert vars(tiled.tensors[0].update) == pytest.approx(vars(whole.tensors[0].update), rel=1e-9)


@pytest.mark.parametrize(("error", "off"), [(0, []), (1, [(69,)])])
def test_a_shift_is_folded_through_a_large_matrix(error, off, monkeypatch):
    bias = W @ DOWN[0]
    bias[69] += error
    result = in_tiles(chain((1, 40), ("Add", DOWN[0]), ("Dense", W)), Layer(W, bias), monkeypatch)
    assert result.verdict == ("wrong" if off else "rounding")
    assert [weight.index for tensor in result.off for weight in tensor.weights] == off


def test_a_missing_bias_keeps_its_indices_across_blocks(monkeypatch):
    monkeypatch.setattr("exact.threads.TILE", 32)
    (tensor,) = exact.diff(Layer(W[:, :2], B), Layer(W[:, :2])).off
    assert tensor.off == len(B)
    assert [weight.index for weight in tensor.weights] == [(i,) for i in np.argsort(-np.abs(B))[:5]]


def test_the_only_row_of_a_large_matrix_may_be_taken_twice(monkeypatch):
    monkeypatch.setattr("exact.threads.TILE", 32)
    net = exact.Net([Layer(W[:1])])
    x = PerFormat(Storage(net, net)).stored("w", exact.array(W[:1]))
    assert np.array_equal(take(x, [0, -1, 0], 0).value, [W[0], 0 * W[0], W[0]])


MOVES = [
    np.transpose,
    lambda a: a[::-1],
    lambda a: a[1:],
    lambda a: a[..., None],
    lambda a: a[None].swapaxes(0, 1),
    lambda a: np.broadcast_to(a, (2, *a.shape)),
    lambda a: a[0][None],
    lambda a: a.reshape(a.shape[::-1]),
    lambda a: np.pad(a, 1),
    lambda a: np.diagonal(a)[None],
    lambda a: np.lib.stride_tricks.sliding_window_view(a, min(2, len(a)), 0),
]


@given(st.lists(st.sampled_from([*MOVES, None]), max_size=3), st.integers(0, 99).map(np.random.default_rng))
def test_the_blocks_of_a_rearranged_matrix_are_those_of_the_whole(moves, rng):
    net, expected = exact.Net([Layer(W[:9, :7])]), W[:9, :7]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("exact.threads.TILE", 4)
        x = PerFormat(Storage(net, net)).stored("w", exact.array(expected))
        for move in moves:
            if move is None:
                axis = int(rng.integers(expected.ndim))
                positions = rng.integers(-1, expected.shape[axis], 6)
                x, expected = take(x, positions, axis), take(expected, positions, axis)
            elif move(expected).size:
                x, expected = x.arrange(move), move(expected)
        blocks = [block_of(x, index) for index in row_blocks(x.shape)]
    assert np.array_equal(np.concatenate([block.value for block in blocks]), expected)
    origins = np.concatenate([block.origin for block in blocks])
    assert np.array_equal(np.append(0, W[:9, :7])[origins], expected)
