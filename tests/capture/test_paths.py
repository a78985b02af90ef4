"""A graph holds only where Python would do the same: for other values, and at other sizes."""

import math
import pickle

import numpy as np
import pytest

import exact
from tests.capture.real import Custom, assert_same, normal, torch

nn = torch.nn

READS_A_VALUE = {
    "if": lambda x: x if x.sum() > 0 else -x,
    "item": lambda x: x * (x > 0).sum().item(),
    "tolist": lambda x: x[:, x[0].argmax().tolist()],
    "numpy": lambda x: x * int((x > 0).numpy().sum()),
    "data": lambda x: x if x.data.min() > 0 else 2 * x,
    "equal": lambda x: x if torch.equal(x, x.abs()) else 2 * x,
    "allclose": lambda x: x if torch.allclose(x, x.abs()) else 2 * x,
    "truth": lambda x: x if x.relu().prod() else 2 * x,
    "literal": lambda x: x * torch.tensor([x.sum() > 0]),
    "old literal": lambda x: x * torch.Tensor([x.sum() > 0]),
    "tensor_split": lambda x: x.tensor_split((x.sum() > 0).long()[None] + 1, 1)[0],
    "mask": lambda x: x[x > 0],
    "masked_select": lambda x: x.masked_select(x[0] > 0),
    "nonzero": lambda x: x.relu().nonzero(),
    "unique": lambda x: (x > 0).long().unique(return_counts=True),
}


@pytest.mark.parametrize("name", READS_A_VALUE)
def test_a_value_that_python_read_is_guarded(name):
    function, x = READS_A_VALUE[name], normal(2, 3).abs()
    net = exact.load(function, example=x)
    graph_alone, other = exact.Net(net.graph), x * torch.tensor([-9.0, 1, -9])
    assert_same(graph_alone.forward(2 * x), function(2 * x))
    with pytest.raises(exact.ExactError, match=r"does not hold for this input.*test_paths.py:\d+"):
        graph_alone.forward(other)
    assert_same(net.forward(other), function(other))


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x / x.abs().max().item(),
        lambda x: torch.tensor(x.tolist()),
        lambda x: torch.from_numpy(np.sin(x.numpy())),
        lambda x: x * math.exp(x[0, 0]),
    ],
)
def test_arithmetic_in_python_is_refused(function):
    with pytest.raises(exact.ExactError, match="hands Python a real number"):
        exact.load(function, example=normal(2, 3))


def test_a_guarded_graph_grounds_no_proof(tmp_path):
    def rarely_negated(x):
        return -x if x.sum() > 1e6 else x

    x = normal(2, 3)
    saved = exact.save(exact.load(rarely_negated, example=x), tmp_path / "net.json")
    for guarded in (
        rarely_negated,
        Custom(rarely_negated),
        exact.load(tmp_path / "net.json"),
        saved.flatten(),
    ):
        assert exact.equivalent(guarded, lambda x: x, example=x).status != "proved"
        assert exact.diff(guarded, lambda x: x, x).verdict != "equal"
    with pytest.raises(exact.ExactError, match="path that depends on its input"):
        exact.largest_difference(saved, exact.load(lambda x: x, example=x))
    with pytest.raises(exact.ExactError, match="json"):
        exact.save(saved, tmp_path / "net.onnx")


ANY_SIZE = {
    "mean": lambda x: x - x.mean(0),
    "sum over size": lambda x: x.sum(0) / x.shape[0],
    "variance": lambda x: torch.cat([x, x + 1]).var(0),
    "reshape": lambda x: (
        x.view(x.size(0), 2, -1).transpose(0, 1).reshape(2 * x.shape[0], x.numel() // x.size(0) // 2)
    ),
    "gram": lambda x: (x @ x.T).tril().softmax(0),
    "arange": lambda x: x * torch.arange(x.shape[0])[:, None] + torch.ones(x.shape),
    "last row": lambda x: x[-1] + x[:, :2].sum(),
    "other axis": lambda x: x * x.shape[1] ** -0.5 if x.shape[1] > 3 and x.shape == (x + 1).shape else -x,
    "in place": lambda x: (x + 1).T.mul_(2).T.reshape(-1),
    "column": lambda x: (y := x + 1, y[:, 1:3].mul_(x[:, :1]))[0].cumsum(0),
}
SOME_SIZES = {
    "threshold": lambda x: -x if x.shape[0] > 100 else x,
    "one size": lambda x: -x if len(x) == 101 else x,
    "single": lambda x: -x if x.size(0) == 1 else x,
    "min": lambda x: x * min(x.numel(), 200),
    "quotient": lambda x: x + x.shape[0] // 100,
    "root": lambda x: x / math.sqrt(x.shape[0]),
    "range": lambda x: sum(x[i : i + 100].amax(0) for i in range(0, x.shape[0], 100)),
    "slice": lambda x: x[:100, :].sum(0),
    "tail": lambda x: x + x[50:].sum(0),
    "split": lambda x: x.split(100)[0],
    "squeeze": lambda x: x[:, :1].squeeze(),
    "tensor": lambda x: -x if torch.tensor(x.shape[0]) > 100 else x,
    "numpy": lambda x: x * float(np.maximum(x.shape[0], 100)),
    "prod": lambda x: x * (math.prod(x.shape) > 300) + (x.shape.numel() > 300),
}


@pytest.mark.parametrize("name", [*ANY_SIZE, *SOME_SIZES])
def test_a_module_is_the_same_function_at_every_batch_size(name):
    module = Custom({**ANY_SIZE, **SOME_SIZES}[name])
    net = exact.load(module, example=normal(4, 4))
    assert net.graph.guarded == (name in SOME_SIZES) and net.input_shape == (4,)
    for x in normal(1, 4), normal(101, 4):
        assert_same(net.forward(x), module(x))
        if name in SOME_SIZES:
            with pytest.raises(exact.ExactError, match="batch size, which was 4"):
                net.flatten().forward(x)


def test_a_branch_on_the_batch_size_is_not_proved_away():
    module = Custom(SOME_SIZES["threshold"])
    assert exact.equivalent(module, nn.Identity(), input_shape=(2,)).status != "proved"
    assert exact.load(module, input_shape=(2,)).forward([1, 2]).tolist() == [1, 2]


def test_torchscript_hides_its_use_of_sizes():
    unit = torch.jit.CompilationUnit("def f(x):\n    return x * 2 if x.size(0) > 100 else x * 3\n")
    x = normal(101, 2)
    assert_same(exact.load(Custom(unit.f), input_shape=(2,)).forward(x), 2 * x)


def test_inputs_may_have_batch_sizes_of_their_own():
    class Scores(nn.Module):
        def forward(self, a, b):
            return a @ b.T / b.shape[0]

    a, b = normal(2, 3), normal(5, 3)
    net = exact.load(Scores(), example=(a, a))
    assert_same(exact.Net(net.graph).forward((a, b)), Scores()(a, b))


def test_a_later_capture_is_of_the_module_as_it_was_loaded():
    module = Custom(lambda x, layer: layer(x) * len(x), nn.Linear(2, 2).double())
    net, x = exact.load(module, input_shape=(2,)), normal(5, 2)
    want = module(x)
    module.function, module.parts[0].bias.data = None, torch.zeros(2).double()
    assert_same(net.forward(x), want)
    assert module.function is None and not module.parts[0].bias.any()
    assert pickle.loads(pickle.dumps(net)).graph.nodes == net.graph.nodes
    module.parts[0].weight.data.zero_()
    with pytest.raises(exact.ExactError, match="weights have changed"):
        net.forward(x[:3])
