"""Sorts, scans, scatters, Einstein sums, resizing and attention, against PyTorch and by their bounds."""

import itertools
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import exact
from exact.nets.operators import sorting
from exact.rational import rationals
from exact.verify.bounds.interval import Interval
from exact.verify.bounds.recipe import Bounds
from tests.files.onnx.sketch import model

torch = pytest.importorskip("torch")
F = torch.nn.functional


def integers(*shape, seed=0):
    return np.float32(np.random.default_rng(seed).integers(-4, 5, shape))


def load(body, x, outputs="y", **constants):
    return exact.load(model(f"float{list(x.shape)} x", body, 24, outputs, **constants))


@given(st.integers(1, 150), st.data(), st.booleans())
def test_top_k_is_a_stable_sort(size, data, largest):
    x, k = integers(size, 2, seed=size), data.draw(st.integers(0, size) | st.just(size))
    net = load(f"y, i = TopK<axis=0, largest={largest:d}>(x, k)", x, "y i", k=[k])
    values, places = torch.tensor(x).sort(dim=0, descending=largest, stable=True)
    for arithmetic in (rationals, exact.Floats("float32")):
        got = net.forward(x, arithmetic)
        assert got["i"].tolist() == places[:k].tolist()
        assert got["y"].tolist() == values[:k].tolist()


def test_a_vocabulary_is_sorted_by_proof():
    x = np.float32(np.random.default_rng(0).permutation(50_000) / 50_000)
    net = load("h = Mul(x, x) v, y = TopK(h, k)", x, k=[len(x)])
    np.testing.assert_array_equal(net.forward(x), np.argsort(-x))


def test_only_the_winners_order_must_hold_over_an_interval():
    x, bounds = (
        Interval(np.array([[0.0, 5, 0, 3]]), np.array([[1.0, 6, 1, 4]])),
        Bounds(exact.Floats("float32")),
    )
    assert sorting.top_k(bounds, x, np.array([2]), results=2)[1].tolist() == [[1, 3]]
    with pytest.raises(exact.UndecidedError):
        sorting.top_k(bounds, x, np.array([3]), results=2)


@pytest.mark.parametrize(
    ("equation", "shapes"),
    [
        ("bij,bjk,bk->ib", [(2, 3, 4), (2, 4, 2), (2, 2)]),
        ("...ii,...j", [(2, 1, 3, 3), (4, 2)]),
        ("aB,c", [(2, 3), (2,)]),
        ("ijk,jl->", [(2, 1, 2), (3, 2)]),
        ("i...j,j->i", [(2, 3, 2), (2,)]),
        ("ij,jk", [(2, 0), (0, 3)]),
    ],
)
def test_einstein_sums(equation, shapes):
    x, *others = operands = [integers(*shape, seed=i) for i, shape in enumerate(shapes)]
    constants = dict(zip("ab", others, strict=False))
    net = load(f'y = Einsum<equation="{equation}">(x, {", ".join(constants)})', x, **constants)
    assert net.forward(x).tolist() == torch.einsum(equation, *map(torch.tensor, operands)).tolist()


@given(
    st.lists(st.tuples(*[st.integers(1, 3)] * 4), min_size=2, max_size=2),
    st.integers(1, 2),
    st.integers(0, 2),
)
def test_transposed_convolutions(axes, groups, pad):
    size, kernel, strides, dilations = map(list, zip(*axes, strict=True))
    x, extra = integers(2, 2 * groups, *(n + 4 for n in size)), [stride - 1 for stride in strides]
    w, b = integers(2 * groups, 3, *kernel, seed=1), integers(3 * groups)
    options = (
        f"strides={strides}, dilations={dilations}, pads={[pad] * 4}, output_padding={extra}, group={groups}"
    )
    want = F.conv_transpose2d(*map(torch.tensor, (x, w, b)), strides, pad, extra, groups, dilations)
    assert load(f"y = ConvTranspose<{options}>(x, w, b)", x, w=w, b=b).forward(x).tolist() == want.tolist()


@given(st.integers(2, 9), st.integers(2, 9), st.sampled_from(["linear", "cubic"]), st.booleans())
def test_resizing(size, count, mode, antialias):
    x = integers(1, 1, 3, size)
    options = "antialias=1, exclude_outside=1, cubic_coeff_a=-0.5, " * antialias
    net = load(f'y = Resize<{options}mode="{mode}">(x, , , sizes)', x, sizes=[1, 1, 4, count])
    want = F.interpolate(torch.tensor(x).double(), (4, count), mode=f"bi{mode}", antialias=antialias)
    np.testing.assert_allclose(net.forward(x).round("float64"), want, atol=1e-13)


def test_resizing_weights_are_exact():
    net = load('y = Resize<mode="linear">(x, , , sizes)', x := np.float32([0, 1]), sizes=[6])
    assert net.forward(x).tolist() == [0, 0, Fraction(1, 3), Fraction(2, 3), 1, 1]


@pytest.mark.parametrize(
    "body", ["y = CumSum(x, zero)", 'y = ScatterElements<reduction="add">(start, places, x)']
)
def test_bounds_hold_every_order_of_a_scan_or_a_scatter(body):
    x = np.float16([2048, 1, 1, 1, -2048])
    net = load(body, x, zero=0, start=np.float32([0]), places=[0] * 5)
    bounds = net.forward(x, Bounds(exact.Floats("float16")))
    sums = {np.cumsum(np.float16(terms))[-1] for terms in itertools.permutations(x)}
    assert len(sums) > 2 and bounds.lower[-1] <= min(sums) and max(sums) <= bounds.upper[-1]
    assert net.forward(x)[-1].item() == 3


@pytest.mark.parametrize("order", ["sequential", "pairwise"])
def test_each_prefix_is_summed_in_the_recipes_order(order):
    x, floats = np.float16([2048, 1, 1, 1, 1, 1, 1]), exact.Floats("float16", order=order)
    got = load("y = CumSum(x, zero)", x, zero=0).forward(x, floats)
    assert got.tolist() == [floats.sum(x[: i + 1]).item() for i in range(len(x))]


def test_attention_with_shared_heads_and_a_row_that_sees_nothing():
    q, k, v = (integers(1, heads, 3, 2, seed=i) / 4 for i, heads in enumerate((4, 2, 2)))
    mask = np.array([[1, 0, 1], [0, 0, 0], [0, 1, 1]], bool)
    net = load("y = Attention(x, k, v, mask)", q, k=k, v=v, mask=mask)
    tensors = (torch.tensor(t).double() for t in (q, k, v))
    want = F.scaled_dot_product_attention(*tensors, torch.tensor(mask), enable_gqa=True).numpy()
    np.testing.assert_array_equal(net.forward(q).round("float32"), np.float32(want))
    bounds = net.forward(q, Bounds(exact.Floats("float32")))
    got = net.forward(q, exact.Floats("float32", order="pairwise"))
    assert ((bounds.lower <= got) & (got <= bounds.upper) & (bounds.upper - bounds.lower < 1e-5)).all()


def test_the_shape_of_non_zero_is_never_taken_from_a_guess():
    net = load("s = Sign(x) i = NonZero(s) y = Shape(i)", x := np.float32([0, -2, 3]))
    assert net.forward(x).tolist() == [1, 2]
