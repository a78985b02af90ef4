"""Any function, with any arguments and results, computes what PyTorch does."""

import copy
from collections import namedtuple
from types import SimpleNamespace

import numpy as np
import pytest

import exact
from exact.capture.arguments import Arguments
from tests.capture.real import Custom, assert_same, captured, normal, torch

from exact.capture.torch.observer import Observer  # isort: skip
from exact.capture.torch.runs import Code  # isort: skip

nn, F = torch.nn, torch.nn.functional


@torch.library.custom_op("exact_tests::gelu", mutates_args=())
def gelu(x: torch.Tensor) -> torch.Tensor:
    return x * torch.sigmoid(1.702 * x)


class Straight(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        return x.relu()

    @staticmethod
    def backward(context, gradient):
        return 3 * gradient


def scaled(x):
    d = x.size(-1)
    s = d
    s **= -0.5
    return x * s + d


def gradient(x):
    x = x.requires_grad_()
    return torch.autograd.grad(Straight.apply(x @ x.T).softmax(1).square().sum(), x)


def backward(x):
    x.requires_grad_().tanh().sum().backward()
    return x.grad


def optimised(x):
    weights = x.clone().requires_grad_()
    weights.grad = x * x
    torch.optim.AdamW([weights], lr=0.1).step()
    return weights


def inferring(x):
    with torch.inference_mode():
        return F.linear(x, x).softmax(-1).flatten()


FUNCTIONS = {
    "isinstance": lambda x: 2 * x if isinstance(x, torch.Tensor) else x,
    "dtype": lambda x: 2 * x if x.dtype is torch.float64 else x,
    "masked mean": lambda x: (x * (x > -9).float()).sum(1) / (x > -9).sum(),
    "uint8 sum": lambda x: x + torch.ones(300, dtype=torch.uint8).sum(),
    "size in place": scaled,
    "custom operator": gelu,
    "keywords": lambda x: torch.sub(other=x, input=x * x, alpha=2),
    "rms norm": nn.RMSNorm(3, elementwise_affine=False),
    "gradient": gradient,
    "backward": backward,
    "func.grad": torch.func.grad(lambda x: x.exp().sum()),
    "vmap": torch.vmap(lambda row: row @ row),
    "inference mode": inferring,
    "deepcopy": lambda x: copy.deepcopy(x).T + 1,
    "optimiser": optimised,
    "builtin": torch.tanh,
    "constant": lambda x: torch.ones(2),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_function_computes_what_pytorch_does(name):
    assert not captured(FUNCTIONS[name], 2, 3).graph.guarded


def test_a_branch_on_a_type_is_the_one_that_runs():
    module = Custom(lambda x: 2 * x if isinstance(x, torch.Tensor) and x.dtype is torch.float32 else x)
    assert exact.equivalent(module, nn.Identity(), input_shape=(2,)).status == "refuted"
    assert exact.equivalent(module, lambda x: x + x, input_shape=(2,)).status == "proved"
    x = normal(4, 2).float()
    assert exact.check(module, x, module(x)).verdict == "rounding"


def test_a_subclass_of_a_transformer_layer_is_its_own_function():
    class Gated(nn.TransformerEncoderLayer):
        def _ff_block(self, x):
            return x * self.linear2(self.linear1(x)).sigmoid()

    layer, x = Gated(4, 2, 8, batch_first=True).double().eval(), normal(2, 3, 4)
    with torch.no_grad():  # where PyTorch would take its fast path
        net = exact.load(layer, example=x)
    assert_same(net.forward(x), layer(x))
    assert {"self_attn.out_proj.weight", "linear1.weight"} <= set(net.graph.constants)


def test_attention_weights_by_head():
    attention = nn.MultiheadAttention(4, 2, batch_first=True).double().eval()
    captured(lambda x: attention(x, value=x, key=x, average_attn_weights=False), 2, 3, 4)


@pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU, nn.RNN])
def test_recurrent_layers(kind):
    layer = kind(2, 3, 2, batch_first=True, bidirectional=True).eval()
    net, x = exact.load(layer, example=normal(2, 3, 2).float()), normal(4, 3, 2).float()
    assert_same(net.forward(x), layer(x), 1e-6)


def test_a_cast_is_a_step_under_a_recipe():
    net = exact.load(lambda x: x.bfloat16().float(), example=torch.ones(1))
    assert net.forward([1.001], exact.Floats("float32")).tolist() == [1]


def test_hooks_are_part_of_a_module():
    layer = nn.Linear(3, 2).double()
    layer.register_forward_hook(lambda module, x, y: 2 * y)
    captured(layer, 2, 3)


def test_autocast_leaves_its_casts_in_the_graph():
    layer, x = nn.Linear(3, 2), normal(2, 3).float()
    with torch.autocast("cpu", torch.bfloat16):
        layer(x)  # which fills autocast's cache of weights
        net = exact.load(layer, example=x)
    assert net.graph.dtypes[net.graph.outputs[0]] == "bfloat16"
    assert_same(net.forward(x), layer.double()(x.double()))


Parts = namedtuple("Parts", "low high")
TABLE = normal(5, 3)


def nested(tokens, extra, *, scale=1.0, mode="sum"):
    y = TABLE[tokens] * extra["mask"][..., None] * scale + extra["shift"][0]
    y = y.sum(1) if mode == "sum" else y.amax(1)
    return {"y": y, "parts": Parts(y.amin(), None), "cache": SimpleNamespace(keys=[y + 1], length=3)}


def test_nested_arguments_and_results():
    def arguments(seed, **plain):
        tokens = torch.randint(5, (2, 4), generator=torch.Generator().manual_seed(seed))
        return {"extra": {"mask": tokens > 1, "shift": [normal(3, seed=seed)]}, "tokens": tokens, **plain}

    net = exact.load(nested, example=arguments(0, scale=0.5))
    assert list(net.graph.inputs) == ["extra.mask", "extra.shift.0", "tokens"]
    assert net.graph.outputs == ("y", "parts.low", "cache.keys.0")
    for given in arguments(1, scale=0.5), arguments(2, scale=3, mode="max"):
        assert_same(net.forward(given), nested(**given))


def test_forward_takes_numbers_of_any_kind_and_other_shapes():
    net = exact.load(lambda x, n, y: x**n + y, example=(np.ones(2), 2, torch.ones(2)))
    assert net.forward((["1/3", 1], 2, [0, 1])).to_text() == ["1/9", "2"]
    assert net.forward((exact.array(["1/3"]), 3, np.zeros((2, 1)))).to_text() == [["1/27"], ["1/27"]]


def test_the_same_tensor_twice_is_two_inputs():
    x = normal(3)
    assert exact.load(torch.sub, example=(x, x)).forward(([1, 2, 3], [1, 1, 1])).tolist() == [0, 1, 2]


def test_every_function_takes_a_function_and_its_arguments():
    def layer(x, w, relu):
        return {"y": (x @ w.T).relu() if relu else x @ w.T, "more": (x + 1,)}

    args = normal(4, 30).float(), normal(5, 30, seed=1).float(), True
    results = layer(*args)
    assert exact.check(layer, args, results).verdict == "rounding"
    assert exact.check(layer, args, {**results, "more": (args[0],)}).verdict == "wrong"
    assert exact.check(exact.load(layer, example=(*args[:2], False)), args, results).verdict == "rounding"
    assert np.allclose(
        exact.run(layer, args, round="float32").outputs["y"].squeeze(), results["y"], atol=1e-5
    )
    assert exact.compare(layer, args, "float32").outcome == "holds"
    assert exact.diff(layer, lambda x, w, relu: layer(x, w, relu), args).verdict == "equal"
    assert exact.equivalent(layer, lambda x, w, relu: layer(x, -w, relu), example=args).status == "refuted"


def test_an_observer_sees_each_call_with_its_place():
    model, x = nn.Sequential(nn.Linear(3, 2), Custom(lambda y: y.mul_(2))), normal(2, 3).float()
    code, calls, missed = Code(model), [], []

    def called(call):
        calls.append((str(call.op), call.place.file, call.args[0].clone(), call.results.clone()))

    code.run(Arguments.of(model, x), Observer(code.snapshot, called, missed.append))
    assert [call[:2] for call in calls] == [
        ("aten.addmm.default", ""),
        ("aten.mul.Tensor", "test_functions.py"),
    ]
    assert torch.equal(calls[1][2], calls[0][3]) and torch.equal(calls[1][3], model(x)) and not missed


@pytest.mark.parametrize(
    ("function", "example", "message"),
    [
        (lambda x: x @ x, normal(2, 3), r"fails on x of shape \(2, 3\)"),
        (lambda x: 3, normal(2), "returns none"),
        (lambda x: x.to_sparse(), normal(2), "sparse"),
        (torch.fft.fft, normal(2), "unsupported operators: aten._fft"),
        (lambda x: x, None, "pass example="),
    ],
)
def test_what_is_no_function_of_tensors_is_refused(function, example, message):
    with pytest.raises(exact.ExactError, match=message):
        exact.load(function, example=example)
