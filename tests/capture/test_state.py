"""Randomness and kept state are refused, and the user's objects are left as they were."""

import random

import numpy as np
import pytest

import exact
from tests.capture.real import captured, normal, torch

nn = torch.nn


def generators():
    return torch.get_rng_state().tolist(), np.random.get_state()[1].tolist(), random.getstate()


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x + torch.randn(3),
        lambda x: x + torch.randn(3, generator=torch.Generator()),
        lambda x: x * np.random.rand(),
        lambda x: x * np.random.default_rng().random(),
        lambda x: 2 * x if random.random() < 1e-9 else x,
        lambda x: nn.functional.dropout(x, 0.5),
    ],
)
def test_randomness_is_refused(function):
    before = generators()
    with pytest.raises(exact.ExactError, match="random"):
        exact.load(function, example=normal(2, 3))
    assert generators() == before


def test_a_generator_of_the_users_is_put_back():
    own = np.random.default_rng(0)
    with pytest.raises(exact.ExactError, match="random"):
        exact.load(lambda x: x * (own.random() < 2), example=normal(3))
    assert own.random() == np.random.default_rng(0).random()


class Stateful(nn.Module):
    def __init__(self, step):
        super().__init__()
        self.step, self.h, self.first, self.calls, self.past = step, torch.zeros(3), None, 0, []
        self.register_buffer("total", torch.zeros(3))

    def forward(self, x):
        return self.step(self, x)


def assigns(self, x):
    self.h = x + self.h
    return self.h


def adds_in_place(self, x):
    self.total += x.sum(0)
    return x + self.total


def replaces_data(self, x):
    self.total.data = self.total + x.sum(0)
    return x + self.total


def remembers_the_first(self, x):
    self.first = x if self.first is None else self.first
    return x - self.first


def counts(self, x):
    self.calls += 1
    return x if self.calls < 100 else -x


def delays(self, x):
    self.past.append(x)
    return self.past[-5] if len(self.past) > 4 else x


@pytest.mark.parametrize("step", [assigns, adds_in_place, replaces_data, remembers_the_first, counts, delays])
def test_kept_state_is_refused_and_undone(step):
    module = Stateful(step)
    h = module.h
    with pytest.raises(exact.ExactError, match="keeps state"):
        exact.load(module, input_shape=(3,))
    assert (module.h is h, module.first, module.calls, module.past) == (True, None, 0, [])
    assert not module.total.any() and not h.any()


def test_state_in_a_closure_is_refused_and_undone():
    h = 0

    def step(x):
        nonlocal h
        return (h := h + x)

    with pytest.raises(exact.ExactError, match="keeps state in h"):
        exact.load(step, example=normal(3))
    assert h == 0


def caches(self, x):
    self.first = torch.arange(3) if self.first is None else self.first
    self.h = x * self.first
    self.total.copy_(x[0])
    return self.h + 1


def test_a_cache_or_a_copy_is_no_state():
    module = Stateful(caches)
    exact.load(module, example=normal(2, 3))
    assert module.first is None and not module.total.any()
    captured(module, 2, 3)


def test_arguments_and_gradients_are_left_alone():
    layer, x = nn.Linear(3, 1).double(), normal(2, 3)
    layer.bias.grad = old = torch.ones(1).double()

    def step(x):
        layer(x.mul_(2)).sum().backward()
        return x

    with pytest.raises(exact.ExactError, match="keeps state"):
        exact.load(lambda x: (step(x), layer.bias.grad), example=x)
    assert layer.weight.grad is None and layer.bias.grad is old and old.item() == 1
    assert torch.equal(x, normal(2, 3))


def test_check_leaves_a_module_in_training_mode_as_it_was():
    norms = nn.BatchNorm1d(4), nn.InstanceNorm1d(4, track_running_stats=True)
    model = nn.Sequential(nn.ReLU(inplace=True), nn.Linear(5, 5), *norms, nn.Dropout())
    x = normal(3, 4, 5).float()
    before, drawn = {name: value.clone() for name, value in model.state_dict().items()}, generators()
    result = exact.check(model, x)
    assert result.layers["1"].verdict == "rounding" and "training mode" in result.unchecked["2"]
    assert all(torch.equal(value, before[name]) for name, value in model.state_dict().items())
    assert generators() == drawn and torch.equal(x, normal(3, 4, 5).float())
