"""A Net is the code's function at other arguments than its example's, whatever has changed since."""

import dataclasses
import logging
import os
import sys
import types

import numpy as np
import pytest

import exact
from tests.capture.real import Custom, assert_same, captured, normal, torch

nn = torch.nn
SCALE = 2.0


@pytest.mark.parametrize(
    "after",
    [
        lambda y: y.softmax(1),
        lambda y: y.flatten(1),
        lambda y: y.mean(1) if y.dim() == 3 else y,
        lambda y: -y if y.dim() == 4 else y,
    ],
)
def test_more_axes_mean_what_the_module_makes_of_them(after):
    model = Custom(lambda x, layer: after(layer(x)), nn.Linear(3, 3)).double()
    net = exact.load(model)
    for x in normal(2, 3, 3), normal(2, 2, 3, 3):
        assert_same(net.forward(x), model(x))


class Lengths(nn.Module):
    def forward(self, a, b):
        return a.sum(1) + b.sum(1) * b.shape[1]


class Keys(nn.Module):
    def forward(self, q, k, v):
        return q.sum(1) + (k * v).sum(1) * k.shape[1]


@pytest.mark.parametrize(("model", "lengths"), [(Lengths(), (4, 5)), (Keys(), (4, 5, 5))])
def test_open_axes_are_told_apart(model, lengths):
    net, args = exact.load(model, input_shape=[(None,)] * len(lengths)), tuple(normal(2, n) for n in lengths)
    assert_same(net.forward(args), model(*args))


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x * 2 if type(x.shape[0]) is int and x.shape[0] > 10 else x,
        lambda x: x * torch.sym_max(x.shape[0], 10),
        lambda x: x * 2 if x.is_same_size(torch.ones(12, 3)) else x,
        lambda x: x * 2 if x.untyped_storage().nbytes() > 200 else x,
        lambda x: (x.T.contiguous().add_(1), x * 2)[1],  # of one row, these are no copies
        lambda x: (x[:, :2].reshape(-1), x.add_(1))[0] * 2,
    ],
)
def test_other_ways_in_which_the_batch_size_matters(function):
    net = exact.load(Custom(function), example=normal(2, 3))
    for x in normal(1, 3), normal(12, 3):
        assert_same(net.forward(x), function(x.clone()))


def test_a_copy_that_alone_is_read_leaves_the_batch_open():
    net = exact.load(Custom(lambda x: x[:, :2].reshape(-1).add_(1)), example=normal(2, 3))
    assert not net.graph.guarded


def test_an_argument_that_was_changed_in_place_is_another_argument():
    x, options = normal(3), types.SimpleNamespace(scale=2, skipped={"none"})

    def scaled(x, options):
        return x * options.scale + ("shift" not in options.skipped)

    net = exact.load(scaled, example=(x, options))
    for change in (
        lambda: options.skipped.add("shift"),
        lambda: setattr(options, "scale", 5),
        options.skipped.clear,
    ):
        change()
        assert_same(net.forward((x, options)), scaled(x, options))
    assert_same(net.forward(x), x * 2 + 1)


def test_the_order_of_a_dict_is_part_of_it():
    a, b = normal(2), normal(2, seed=1)
    net = exact.load(lambda parts: torch.cat([*parts.values()]), example=({"a": a, "b": b},))
    assert_same(net.forward(({"b": b, "a": a},)), torch.cat([b, a]))


settings = types.ModuleType("settings")
settings.__file__, settings.shift = __file__, 1.0


class Configured:
    power = 2

    def __call__(self, x):
        return self.scaled(x) ** self.power + settings.shift

    def scaled(self, x):
        return x * SCALE


def test_classes_modules_and_the_globals_of_methods_are_as_they_were(monkeypatch):
    net, x = exact.load(Configured(), example=normal(3)), normal(4)
    for owner, name in (Configured, "power"), (settings, "shift"), (sys.modules[__name__], "SCALE"):
        monkeypatch.setattr(owner, name, 3)
    assert_same(net.forward(x), (2 * x) ** 2 + 1)
    assert (Configured.power, settings.shift, SCALE) == (3, 3, 3)


def test_a_change_that_cannot_be_undone_is_an_error(monkeypatch):
    net = exact.load(lambda x: x * float(os.getenv("A_SCALE", "2")), example=normal(3))
    monkeypatch.setenv("A_SCALE", "3")
    with pytest.raises(exact.ExactError, match="something that it reads has changed"):
        net.forward(normal(4))


@pytest.mark.parametrize("enabled", [True, False])
def test_autocast_is_as_it_was(enabled):
    layer, x = nn.Linear(3, 2), normal(2, 3).float()
    with torch.autocast("cpu", enabled=enabled):
        net = exact.load(lambda x: layer(x), example=x)
    with torch.autocast("cpu", enabled=not enabled):
        assert net.forward(x[:1], exact.Floats("float32")).dtype.name == (
            "bfloat16" if enabled else "float32"
        )


class Counted:
    calls = 0

    def __call__(self, x):
        Counted.calls += 1
        return x * (Counted.calls < 50)


class Slotted:
    __slots__ = ("calls",)

    def __init__(self):
        self.calls = 0

    def __call__(self, x):
        self.calls += 1
        return x * (self.calls < 50)


@pytest.mark.parametrize("code", [Counted(), Slotted()])
def test_state_in_a_class_or_a_slot_is_refused(code):
    with pytest.raises(exact.ExactError, match=r"keeps state in .*calls"):
        exact.load(code, example=normal(3))
    assert code.calls == 0


def _read_through_numpy(x):
    total = torch.zeros(3, dtype=x.dtype)
    seen = total.numpy()
    total += x
    return x * 2 if seen.max() > 100 else x


def _drawn_aside(x):
    with torch.random.fork_rng():
        return x * 2 if torch.rand(()).item() < 1e-9 else x


def _if_definite(x):
    try:
        torch.linalg.cholesky(torch.diag(x + 100))
    except RuntimeError:
        return x * 0
    return x


@pytest.mark.parametrize(
    ("function", "why"),
    [
        (lambda x: x * 2 if "nan" in str((x + 100).log()) else x, "str hands Python"),
        (lambda x: x * 2 if len(f"{x}") > 500 else x, "str hands Python"),
        (_read_through_numpy, "where NumPy can read them"),
        (_drawn_aside, "draws random numbers"),
        (_if_definite, "cholesky"),
    ],
)
def test_a_rare_path_that_no_operator_shows_is_refused(function, why):
    with pytest.raises(exact.ExactError, match=why):
        exact.load(function, example=normal(3))


def test_printing_decides_nothing(caplog):
    def chatty(x):
        print("x is", x, f"and its sum {x.sum():.2f}")
        logging.getLogger("model").warning("%s", x)
        logging.getLogger("model").debug(f"{x}")
        return x * 2

    assert not captured(chatty, 3).graph.guarded


def test_an_index_whose_error_is_caught_is_guarded():
    def lookup(x, i):
        try:
            return x[i]
        except IndexError:
            return x[:1] * 0

    x = normal(3)
    assert_same(exact.load(lookup, example=(x, torch.tensor([5]))).forward((x, torch.tensor([1]))), x[1:2])


def test_what_numpy_writes_into_a_constant_is_read():
    def scaled(x):
        ours, theirs = torch.ones(3, dtype=x.dtype), np.ones(3)
        shared = torch.from_numpy(theirs)
        y = x * ours * shared
        ours.numpy()[:] += 2**-45
        theirs += 2**-44
        return y * ours * shared

    y = exact.load(scaled, example=normal(3)).forward([1, 1, 1])
    assert y.round("float64").tolist() == [1 + 2**-45 + 2**-44] * 3


def test_a_branch_under_torch_func_is_guarded():
    slope = torch.func.grad(lambda x: (x**3).sum() if x.max() > 100 else x.sum())
    x = normal(3).abs() * 1000
    assert_same(exact.load(slope, example=normal(3)).forward(x), slope(x))


def _attention(q, mask):
    return nn.functional.scaled_dot_product_attention(q, q, q, mask)


@pytest.mark.parametrize(
    ("function", "first", "second"),
    [
        (_attention, torch.eye(2).double(), torch.eye(2).bool()),
        (_attention, torch.eye(2).bool(), torch.eye(2).double()),
        (lambda x, i: x[i], torch.tensor([1, 1]), torch.tensor([True, False])),
        (lambda x, i: x[:, 0] * (i * 2), torch.tensor([200, 1], dtype=torch.uint8), torch.tensor([200, 1])),
    ],
)
def test_truth_values_and_integers_mean_what_their_dtype_does(function, first, second):
    x = normal(2, 3)
    net = exact.load(function, example=(x, first))
    assert_same(net.forward((x, second)), function(x, second))
    assert_same(net.forward((x, first.tolist())), function(x, first))


def test_an_argument_with_slots_that_was_changed_is_another_argument():
    options = dataclasses.make_dataclass("Options", ["scale"], slots=True)(2)
    net = exact.load(lambda x, options: x * options.scale, example=(normal(1), options))
    options.scale = 3
    assert net.forward(([1], options)).tolist() == [3]


def test_a_chained_network_keeps_its_sizes():
    def shared(x):
        return x / len(x)

    doubled = exact.load(Custom(lambda x: x * 2), example=normal(2, 3))
    both = exact.Net([doubled, exact.load(shared, example=normal(2, 3))])
    assert both.forward(np.ones((2, 3))).tolist() == [[1] * 3] * 2
    with pytest.raises(exact.ExactError, match=r"has shape \(5, 3\)"):
        both.forward(np.ones((5, 3)))
    with pytest.raises(exact.ExactError, match=r"step 1 takes shape \(4,\) but is given \(3,\)"):
        exact.Net([exact.Layer(np.eye(3)), exact.load(shared, example=normal(4))])


def test_the_logarithm_of_zero_can_be_tested_and_replaced():
    net = exact.load(lambda x: x.log().nan_to_num(neginf=-7), example=normal(2).abs())
    assert net.forward([0, 1]).tolist() == [-7, 0]
