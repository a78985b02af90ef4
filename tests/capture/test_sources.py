import numpy as np
import pytest

import exact
from exact import Layer, Net

W, X = [[1.0, 2.0], [-3.0, 0.5]], np.array([[1, 4]], np.float32)
Y = [[9, -1]]


def replay(net):
    return exact.extremes(Layer(W), "float32", X).least[0, 0].replay(net, X).tolist()


def batches(net):
    from exact import strategies

    return strategies.inputs(net) is not None


USES = {
    "run": lambda net: exact.run(net, X, "float32").outputs.popitem()[1].tolist() == Y,
    "compare": lambda net: exact.compare(net, X, "float32").outcome == "holds",
    "extremes": lambda net: exact.extremes(net, "float32", X).exact.tolist() == Y,
    "replay": lambda net: replay(net) == Y,
    "equivalent": lambda net: exact.equivalent(net, Layer(W)).status == "proved",
    "diff": lambda net: exact.diff(Layer(W), net).verdict == "equal",
    "largest_difference": lambda net: exact.largest_difference(net, Layer(W)).value == 0,
    "region_map": lambda net: exact.region_map(net, X).weights.tolist() == W,
    "save": lambda net: exact.save(net, "saved.json").forward(X).tolist() == Y,
    "strategies.inputs": batches,
}


@pytest.fixture(params=["Net", "Layer", "steps", "text", "Path", "ONNX", "module"])
def network(request, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exact.save(Layer(W), path := tmp_path / "net.onnx")
    if request.param == "module":
        torch = pytest.importorskip("torch")
        module = torch.nn.Linear(2, 2, bias=False)
        module.weight.data = torch.tensor(W)
        return module.eval()
    if request.param == "ONNX":
        return pytest.importorskip("onnx").load(path)
    steps = [Layer(W), "identity"]
    return {"Net": Net(steps), "Layer": steps[0], "steps": steps, "text": str(path), "Path": path}[
        request.param
    ]


@pytest.mark.parametrize("use", USES)
def test_every_function_takes_every_kind_of_network(use, network):
    assert USES[use](network)


@pytest.mark.parametrize("use", USES)
@pytest.mark.parametrize(
    "given", [3, None, {}, object(), [object()], "none.onnx"], ids=lambda x: type(x).__name__
)
def test_anything_else_is_refused(use, given):
    with pytest.raises(exact.ExactError):
        USES[use](given)


@pytest.mark.parametrize("steps", [3, None, Layer(W)])
def test_a_net_is_made_of_a_list(steps):
    with pytest.raises(exact.ExactError, match="give a list"):
        Net(steps)
