"""A 16-bit result hides most float32 roundings, so these replay on products that cancel as well."""

import numpy as np
import pytest

import exact
from exact import Floats, Format, Order
from exact.floats import Step
from exact.rational import as_numpy
from exact.verify.reveal import compare, examine, kernels
from exact.verify.reveal.black_box import as_tensor
from tests.formats.oracle import assert_same

FORMATS = ["bfloat16", "float16"]


def replays(recipe, kernel, x, w, rounds=6):
    random, half = np.random.default_rng(99), x.shape[-1] // 2
    for i in range(rounds):
        x[...], w[...] = (random.normal(size=a.shape) * 2 ** random.uniform(-7, 4, a.shape) for a in (x, w))
        if i % 2:
            x[:, :half], w[:, :half] = -x[:, -half:], w[:, -half:]
        if (recipe.dot(x, w) != as_numpy(kernel(x, w))).any():
            return False
    return True


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("sizes", [(1, 1, 300), (1, 37, 130), (9, 19, 70), (3, 2, 2)])
def test_pytorchs_product_is_replayed(format, sizes):
    torch = pytest.importorskip("torch")
    x, w = kernels.operands(*sizes, format, 0)
    found = examine(torch.nn.functional.linear, as_tensor(x), as_tensor(w))
    if found.recipe is None and torch.backends.cpu.get_cpu_capability() != "AVX2":
        pytest.skip("this processor may add several 16-bit products in one step")
    kernel = kernels.known("torch.linear", False)
    assert replays(Floats.parse(str(found.recipe)), kernel, x, w)
    if sizes[2] > 2:  # the replay can fail
        assert not replays(Floats(format, "float32", order="random:0"), kernel, x, w)


def test_a_bfloat16_tensor_keeps_its_strides():
    torch = pytest.importorskip("torch")
    x, strides = torch.ones(5, 3, dtype=torch.bfloat16).T, set()
    examine(lambda x, w: strides.add(w.stride()) or x @ w.T, x, x)
    assert strides == {(1, 3)}


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize(
    ("settings", "n"),
    [
        ("", 300),
        (",order=pairwise,fma", 46),
        (",accumulate=float32,order=lanes:8(halving),fma", 2100),
        ("+ftz,accumulate=float32,order=reversed,fma", 46),
        (",accumulate=float32,output=float32,order=blocks:7,fma", 46),
        (",accumulate=float32,order=split:3:FORMAT,fma", 46),
    ],
)
def test_named_recipes(format, settings, n):
    hidden = Floats.parse(format + settings.replace("FORMAT", format))
    x, w = kernels.operands(2, 3 if n < 100 else 128, n, format, 0)
    recipe = exact.reveal(hidden.dot, x, w)
    assert (recipe.format, recipe.output) == (hidden.format, hidden.output)
    assert replays(recipe, hidden.dot, x, w) and compare(recipe, hidden).outcome != "fails"


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("seed", range(6))
def test_random_mixed_trees_output_by_output(format, seed):
    random, n = np.random.default_rng(seed), 12

    def tree():
        nodes, steps = list(range(n)), []
        while len(nodes) > 1:
            pair, kind = tuple(nodes.pop(random.integers(len(nodes))) for _ in range(2)), random.integers(5)
            steps.append(Step("add", pair, Format.of("float32") if kind else None, bool(random.integers(3))))
            steps += [Step("round", (n + len(steps) - 1,))] * int(kind == 1)
            nodes.append(n + len(steps) - 1)
        return Order.from_steps(steps, n)

    hidden = Floats(format, order=Order.per_output([tree(), tree()], random.integers(2, size=(2, 3))))
    x, w = kernels.operands(2, 3, n, format, seed)
    assert replays(exact.reveal(hidden.dot, x, w), hidden.dot, x, w, 40)


@pytest.mark.parametrize("format", FORMATS)
def test_one_output_with_another_float32_order_is_not_lost(format):
    table = np.zeros((4, 20), int)
    table[3, 11] = 1
    hidden = Floats(
        format, "float32", order=Order.per_output(["lanes:8", "lanes:8(halving)"], table), fma=True
    )
    found = examine(hidden.dot, *kernels.operands(4, 20, 64, format, 0))
    assert sorted(variant.outputs for variant in found.variants) == [1, 79]
    assert compare(found, Floats(format, "float32", order="lanes:8", fma=True)).outcome == "fails"


def test_numpys_float16_sum():
    x = np.random.default_rng(0).standard_normal((50, 200)).astype(np.float16)
    assert_same(exact.reveal(np.sum, x[0]).sum(x), np.array([np.sum(row) for row in x]))


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize(
    ("settings", "evidence"),
    [
        ("accumulate=float32,order=h100", "order=h100"),
        ("accumulate=float64", ""),
        ("accumulate=p20emin-126emax127", ""),
        ("accumulate=float32,rounding=toward-zero,cast=nearest-even", ""),
        ("accumulate=float32,order=kahan", ""),
    ],
)
def test_what_a_16_bit_result_could_hide_gets_no_recipe(format, settings, evidence):
    found = examine(Floats.parse(f"{format},{settings}").dot, *kernels.operands(2, 3, 40, format, 0))
    assert found.recipe is None and evidence in found.evidence
