"""Any PyTorch function is a reference: its own result holds, and a broken one does not."""

import numpy as np
import pytest

import exact
import exact.testing

torch = pytest.importorskip("torch")


def normal(*shape, dtype=torch.float32):
    return (torch.randn(shape, generator=torch.Generator().manual_seed(0)) * 3).to(dtype)


def routed(x):
    gates, experts = (x[:, :8] @ x[:8, :8]).softmax(-1).topk(2)
    return (x[experts] * gates[..., None]).sum(1)


FUNCTIONS = {
    "0-d": lambda x: x.square().sum().sqrt(),
    "routed": routed,
    "quantized": lambda x: (x / 0.7).round().clamp(-8, 7) * 0.7,
    "remainder": lambda x: (x * 3) % 1.7,
    "ties": lambda x: ((y := x * 3) == y.amax(1, keepdim=True)) * x,
    "masked": lambda x: x.masked_fill(x < -2, -torch.inf).log_softmax(1),
    "outside the domain": lambda x: x.log(),
    "sorted": lambda x: x.exp().sort().values.cumsum(1),
    "narrow inside": lambda x: x.float().sin() + (x / 64).bfloat16().float(),
}


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_functions_own_result_holds_and_a_scaled_one_does_not(name, dtype):
    function, x = FUNCTIONS[name], normal(12, 16, dtype=dtype)
    net, y = exact.load(function, example=x), function(x)
    assert exact.check(net, x, y).verdict == "rounding"
    assert not exact.check(net, x, y * (1.25 if dtype == torch.bfloat16 else 1.001))


def test_only_the_references_own_casts_demand_float32():
    def unfused(a, b):
        return a.roll(-1, 1) * b.roll(1, 1) - a.roll(1, 1) * b.roll(-1, 1)

    def cross(a, b):
        return torch.cross(a, b, 1)

    args = tuple(normal(2, 20, 3, dtype=torch.bfloat16))
    assert exact.check(cross, args, unfused(*args)) and exact.check(cross, args, cross(*args))
    assert (
        exact.check(lambda a, b: cross(a.float(), b.float()).bfloat16(), args, unfused(*args)).verdict
        == "wrong"
    )


def test_nested_results_are_all_checked():
    def function(x, scale, mask):
        return {"sums": (x.sum(1) * scale, None), "more": [x[:0], {"places": x.argmax(1)}, ~mask]}

    args = normal(4, 5), 0.5, torch.tensor([True, False])
    assert exact.check(function, args, function(*args))
    for spoil in (
        lambda r: r["sums"][0].add_(1),
        lambda r: r["more"][1]["places"].add_(1),
        lambda r: r["more"][2].fill_(0),
    ):
        spoil(result := function(*args))
        assert exact.check(function, args, result).verdict == "wrong"
    result = function(*args)
    for broken in result["more"], {**result, "more": result["more"][1:]}:
        with pytest.raises(exact.ExactError, match="as the model returns them"):
            exact.check(function, args, broken)


def test_an_empty_result_has_its_shape_checked():
    x = normal(0, 3)
    assert "empty" in str(exact.testing.assert_rounding(torch.exp, x, x.exp()))
    for function, observed in (torch.exp, normal(0, 4)), (torch.exp, normal(1, 3)), (torch.sum, normal(0)):
        with pytest.raises(exact.ExactError, match="has shape"):
            exact.check(function, x, observed)


@pytest.mark.filterwarnings("ignore:ComplexHalf")
def test_a_dtype_that_numpy_lacks_is_refused():
    with pytest.raises(exact.ExactError, match="complex32"):
        exact.check(torch.exp, normal(3), normal(3).chalf())


def test_a_function_with_no_float_input():
    def function(n):
        return n // 3, torch.cos(n / 7)

    n = torch.arange(-20, 20)
    whole, real = function(n)
    assert exact.check(function, n, (whole, real))
    assert exact.check(function, n, (n.div(3, rounding_mode="trunc"), real)).verdict == "wrong"
    assert not exact.check(function, n, (whole, real.bfloat16().float()))


def test_a_result_whose_size_depends_on_the_values():
    x = normal(4, 5).relu()
    assert exact.check(torch.argwhere, x, x.argwhere())
    assert exact.check(torch.argwhere, x, x.argwhere().flip(0)).verdict == "wrong"


@pytest.mark.parametrize("dtype", [torch.int64, torch.float32])
def test_equal_elements_come_in_any_order_unless_the_sort_is_stable(dtype):
    x = (torch.arange(60) * 7 % 4).to(dtype)
    last_first = len(x) - 1 - x.flip(0).argsort(stable=True)
    assert exact.check(lambda x: x.argsort(), (x,), last_first)
    assert exact.check(lambda x: x.topk(20, largest=False).indices, (x,), last_first[:20])
    assert not exact.check(lambda x: x.argsort(), (x,), last_first.flip(0))
    assert exact.check(lambda x: x.argsort(stable=True), (x,), x.argsort(stable=True))
    assert not exact.check(lambda x: x.argsort(stable=True), (x,), last_first)


@pytest.mark.parametrize("stable", [{"kind": "stable"}, {"kind": "mergesort"}, {"stable": True}])
@pytest.mark.parametrize("dtype", ["int64", "float32"])
def test_numpy_is_held_to_a_stable_order_too(dtype, stable):
    x = (np.arange(60) * 7 % 4).astype(dtype).reshape(20, 3)
    last_first = len(x) - 1 - x[::-1].argsort(0, **stable)
    assert exact.check(lambda x: x.argsort(0), (x,), last_first)
    assert exact.check(lambda x: x.argsort(0, **stable), (x,), x.argsort(0, **stable))
    assert not exact.check(lambda x: np.argsort(x, 0, **stable), (x,), last_first)


def test_arguments_in_the_wrong_places_get_their_remedy():
    x = normal(3, 4)
    for arguments, remedy in [
        ((torch.exp, x, torch.exp), "observed is a function.*reference=reference"),
        ((torch.nn.ReLU(), torch.nn.ReLU(), x), "x is a function or a model"),
        ((x.exp(), x), "give the reference itself"),
        (("mxfp4", x, x), "exact.Scheme"),
        ((torch.exp, x, x.exp().T), "put its axes in that order"),
    ]:
        with pytest.raises(exact.ExactError, match=remedy):
            exact.check(*arguments)


def test_one_narrow_argument_does_not_let_a_port_round_the_others():
    def reference(x, w):
        return x.float() @ w

    args = normal(8, 32, dtype=torch.bfloat16), normal(32, 16)
    assert exact.check(reference, args, reference=reference)
    assert not exact.check(lambda x, w: reference(x, w.bfloat16().float()), args, reference=reference)


def test_a_router_may_order_scores_that_round_to_one_value_in_any_way():
    def route(x):
        return x.sigmoid().topk(5).indices

    x = normal(16, 64, dtype=torch.bfloat16)
    assert exact.check(route, x, route(x)) and exact.check(route, x, 63 - route(x.flip(1)))
    assert not exact.check(route, x, route(-x))


def test_a_router_whose_top_k_is_unsorted_is_not_wrong():
    def route(x):
        return tuple(x.topk(20, sorted=False))

    x = normal(4, 64)
    assert exact.check(route, x, tuple(y.flip(1) for y in x.topk(20))).verdict == "inconclusive"
