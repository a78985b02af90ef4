"""No model goes on with old numbers after a change: it refuses the change, or has its own copy."""

import copy
import pickle

import numpy as np
import pytest

import exact
from exact import ExactError, Floats


def models():
    layer = exact.Layer([[1, 2]], [3])
    return {"layer": layer, "net": exact.Net([layer]), "memory": exact.Hopfield([[1, -1, 1]])}


@pytest.mark.parametrize(
    "change",
    [
        "layer.weights = exact.array([[5, 6]])",
        "layer.weights *= 2",
        "layer.weight = [[5, 6]]",
        "layer.bias = [0]",
        "layer.constants = ()",
        "del layer.weights",
        "net.layers[0].weights = [[5, 6]]",
        "net.layers = []",
        "net.graph = exact.Net([exact.Layer([[5, 6, 7]])]).graph",
        "memory.memories = [[1, 1, 1]]",
        "memory.degree = 5",
        "memory.tie = 'keep'",
        "memory.cells = None",
        "memory.core.function = None",
    ],
)
def test_an_assignment_is_refused(change):
    own = models()
    own["layer"].forward([1, 1])
    with pytest.raises(ExactError, match="is immutable; make a new") as raised:
        exec(change, {"exact": exact}, own)
    assert isinstance(raised.value, AttributeError)
    assert own["layer"].forward([1, 1]).tolist() == own["net"].forward([1, 1]).tolist() == [6]


def test_models_can_be_copied():
    for again in copy.deepcopy(models()), pickle.loads(pickle.dumps(models())):
        assert again["layer"].forward([1, 1]).tolist() == again["net"].forward([1, 1]).tolist() == [6]
        assert again["memory"].step([1, -1, 1]) == [1, -1, 1]


@pytest.mark.parametrize("dtype", ["float32", "float64", "int8", "object", "torch.float32", "torch.bfloat16"])
def test_later_changes_to_the_given_arrays_reach_nothing(dtype):
    def make(values):
        if not dtype.startswith("torch"):
            return np.array(values, dtype)
        torch = pytest.importorskip("torch")
        return torch.tensor(values, dtype=getattr(torch, dtype.removeprefix("torch.")))

    w, b, memories = make([[1, 2]]), make([3]), make([[1, -1, 1]])
    layer, memory = exact.Layer(w, b), exact.Hopfield(memories)
    for given in w, b, memories:
        given *= -1
    assert layer.forward([1, 1]).tolist() == layer.forward([1, 1], Floats("float32")).tolist() == [6]
    assert memory.energy([1, -1, 1]) == -27


def test_changes_to_what_comes_back_reach_nothing():
    layer, floats = exact.Layer(np.float32([[1, 2]])), Floats("float32")
    layer.forward([1, 1], floats)
    for returned in layer.weights.round("float32"), np.asarray(layer.weights), floats.lift(layer.weights):
        returned[...] = 0
    assert layer.forward([1, 1]).tolist() == layer.forward([1, 1], floats).tolist() == [3]
