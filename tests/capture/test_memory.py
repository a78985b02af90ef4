"""Changes in place, aliases and uninitialised memory."""

import ctypes

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import exact
from tests.capture.real import Custom, captured, normal, torch


def halved_scale(x):
    s = torch.ones(3, dtype=x.dtype)
    for _ in range(2):
        x = x * s
        s *= 0.5
    return x


def through_a_transpose(x):
    y = 2 * x
    z = y.T
    z += 1
    return y


def through_data(x):
    y = 2 * x
    y.data = y.clamp(-1, 1)
    return y


def data_in_place(x):
    y = 2 * x
    y.data.clamp_(-1, 1)
    return y


def stale_view(x):
    y = 2 * x
    view = y.view(-1)[1:]
    y.relu_()
    return view


def out_argument(x):
    y = torch.empty(0, dtype=x.dtype)
    torch.mul(x, x, out=y)
    torch.add(x[0], y[1], out=y[0])
    return y


def filled_by_rows(x):
    y = torch.empty_like(x)
    for i in range(len(x)):
        y[i] = x[: i + 1].sum(0)
    return y


def scattered(x):
    order = x[0].argsort()
    inverse = torch.empty_like(order)
    inverse[order] = torch.arange(3)
    return x[:, inverse]


def strided(x):
    y = x * 1
    y.as_strided((2, 2), (1, 2), 1).mul_(3)
    return y.as_strided((3, 2), (1, 1))


def set_to_another(x):
    y, z = x + 1, x * 2
    y.set_(z)
    z.neg_()
    return y.unsqueeze_(0).transpose_(1, 2)


def changes_its_argument(x):
    row = x[0]
    x[:, 1] = 0.25
    x[x > 0.5] = 2
    x.diagonal().zero_()
    return x + row


def narrower_target(x):
    y = (x > 0).int()
    y += (x > 1).long()
    y[0].fill_(7)
    return y


def foreach(x):
    parts = [x[0] * 1, x[1] * 1]
    torch._foreach_mul_(parts, 3)
    return parts


FUNCTIONS = [
    halved_scale, through_a_transpose, through_data, data_in_place, stale_view, out_argument, filled_by_rows,
    scattered, strided, set_to_another, changes_its_argument, narrower_target, foreach,
]  # fmt: skip


@pytest.mark.parametrize("function", FUNCTIONS)
def test_memory_is_followed(function):
    assert not captured(function, 2, 3).graph.guarded


@pytest.mark.parametrize(
    ("function", "right", "wrong"),
    [
        (halved_scale, lambda x: x / 2, lambda x: x / 16),
        (through_a_transpose, lambda x: 2 * x + 1, lambda x: 2 * x),
        (through_data, lambda x: (2 * x).clamp(-1, 1), lambda x: 2 * x),
    ],
)
def test_only_the_true_function_is_proved(function, right, wrong):
    module, x = Custom(function), normal(4, 3).float()
    assert exact.equivalent(module, Custom(right), input_shape=(3,)).status == "proved"
    assert exact.equivalent(module, Custom(wrong), input_shape=(3,)).status == "refuted"
    assert exact.check(module, x, module(x)).verdict == "rounding"


VIEWS = [
    lambda y: y,
    lambda y: y.mT,
    lambda y: y[1:],
    lambda y: y[:, ::2],
    lambda y: y[-1:],
    lambda y: y.detach(),
    lambda y: y.diagonal()[None],
]
WRITES = [
    lambda y, x: y.mul_(2),
    lambda y, x: y.add_(x[0, 0]),
    lambda y, x: y.copy_(y.flip(1)),
    lambda y, x: y.fill_(0.5),
    lambda y, x: torch.neg(y.clone(), out=y),
]


@settings(max_examples=25)
@given(st.lists(st.tuples(st.integers(0, 9), st.sampled_from(VIEWS), st.sampled_from(WRITES)), max_size=5))
def test_any_writes_through_any_views(steps):
    def function(x):
        aliases = [x + 1]
        for which, view, write in steps:
            if (source := aliases[which % len(aliases)]).numel() and (alias := view(source)).numel():
                aliases.append(alias)
                write(alias, x)
        return aliases

    captured(function, 3, 4)


@pytest.mark.parametrize("axis", [0, 1])
def test_a_loop_that_fills_a_tensor_gives_a_graph_in_proportion(axis):
    def function(x):
        y = torch.zeros_like(x)
        for i in range(x.shape[axis]):
            y.select(axis, i).add_(2 * x.select(axis, i) + y.select(axis, i - 2))
        return y

    short, long = (len(captured(function, n, n).graph.nodes) for n in (12, 24))
    assert long < 2.2 * short


def partly_filled(x):
    y = torch.empty_like(x)
    y[0] = x[0]
    return y


def filled_by_numpy(x):
    y = torch.empty_like(x)
    y.numpy()[:] = 1
    return x + y


def changed_by_address(x):
    scale = torch.ones(3)
    ctypes.c_float.from_address(scale.data_ptr()).value = 2
    return x * scale


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (partly_filled, "no PyTorch operator has written"),
        (filled_by_numpy, "no PyTorch operator has written"),
        (changed_by_address, "a real run gives another output"),
        (lambda x: x.view(torch.int64), "aten.view"),
    ],
)
def test_memory_that_was_not_seen_is_refused(function, message):
    with pytest.raises(exact.ExactError, match=message):
        exact.load(function, example=normal(2, 3))


def test_circular_padding_copies_its_corners_before_they_are_written():
    captured(lambda x: torch.nn.functional.pad(x, (1, 2, 2, 1), "circular"), 1, 2, 3, 3)


def test_a_copy_of_unwritten_memory_is_unwritten():
    def copied(x):
        y = x.new_empty(4)
        y[0], y[2:] = x[0], x
        y[2:] = y[:2]
        return y[2:]

    with pytest.raises(exact.ExactError, match="no PyTorch operator has written"):
        exact.load(copied, example=normal(2))


def test_an_operator_that_writes_one_tensor_and_returns_another_is_refused_by_name():
    with pytest.raises(exact.ExactError, match="rrelu_with_noise"):
        exact.load(torch.rrelu, example=normal(2))
