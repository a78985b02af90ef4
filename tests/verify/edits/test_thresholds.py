"""For each threshold, a result that is judged rightly where it stands, and wrongly once it has moved."""

from functools import partial

import numpy as np
import pytest

import exact
from exact.verify.edits import thresholds

torch = pytest.importorskip("torch")

from tests.verify.check import bank  # noqa: E402
from tests.verify.edits import kernels  # noqa: E402

f32 = np.float32


def normal(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape)


def product(change, length=1024, layers=1):
    """Products in float32, with errors in units of u·√length·‖terms‖."""
    x, w = normal(8, length).astype(f32), normal(16, length, seed=1).astype(f32)
    net = exact.Net([exact.Layer(w), *[exact.Layer(normal(16, 16).astype(f32) / 4)] * (layers - 1)])
    true = net.forward(x).round("float64")
    return net, x, (true + change(true) * 2.0**-24 * length).astype(f32)


def one(size, true):
    return size * (np.arange(true.size).reshape(true.shape) == np.abs(true).argmin())


def signs(size, true):
    return size * np.sign(normal(*true.shape))


def dense(fault, *problem):
    p = bank.Problem(*problem)
    with np.errstate(all="ignore"):
        return p.layer, p.x, p.cast(bank.FAULTS[fault][1](p))


def dropped_with_strays():
    layer, x, observed = dense("last term dropped", "float32", 24, "normal")
    observed.flat[::20] += 50
    return layer, x, observed


def function(name, format, label, change=torch.clone):
    kind = next(kind for kind in kernels.KINDS if kind.name == name)
    args = kind.drawn(format, 0)
    result = next(result for own, _, result in kind.trials(format, args) if own == label)
    return kind.reference, args, change(result)


def noisy(share, y):
    return (y.float() * (1 + share * torch.tensor(normal(*y.shape)))).to(y.dtype)


def one_off(share, y):
    y = y.clone()
    y.view(-1)[y.abs().argmax()] *= 1 + share
    return y


def rounded_factor():
    torch.manual_seed(3)
    x = torch.randn(1, 576).bfloat16()
    factor = torch.rsqrt(x.square().mean(-1, True))
    return (lambda x: x * torch.rsqrt(x.square().mean(-1, True))), (x,), x * factor


def few_outputs(dtype, change):
    x = np.linspace(1, 2, 4).astype(dtype)
    return (lambda x: x * x * 0.3), torch.tensor(x), change(x * x * f32(0.3))


def truncated_sums():
    x, w = (normal(rows, 8192, seed=rows).astype(np.float16) for rows in (16, 17))
    return exact.Layer(w), x, exact.Layer(w).forward(x).round("float16", "toward-zero")


def tiny_tanh():
    x = torch.linspace(5e-8, 2e-7, 16)
    return torch.tanh, x, x * 1.5


def narrow_exponentials():
    def reference(x):
        return (x.float().exp() - x.float().cos()).to(x.dtype)

    x = torch.tensor(normal(16, 64)).bfloat16()
    return reference, x, (x.exp().float() - x.float().cos()).bfloat16()


def holds(result):
    return result.verdict == "rounding"


def fails(result):
    return result.verdict != "rounding"


def names(*causes):
    return lambda result: fails(result) and result.causes == causes


unbiased = partial(function, "layer norm", "bfloat16", "fault 2")
other_scale = partial(function, "attention", "bfloat16", "fault 0")
softmax = partial(function, "softmax", "bfloat16", "honest 0")

PINS = {
    "SIGMAS": (14, partial(product, partial(one, 4.5)), fails),
    "SUM_SPREAD": (5, partial(product, partial(signs, 1.9)), fails),
    "SUM_DRIFT": (2, partial(product, lambda true: 1.0), fails),
    "TRUNCATED": (1.01, truncated_sums, names("truncating cast")),
    "LEFT_BY_INPUTS": (0, partial(dense, "tf32, rounded", "float32", 3000, "positive"), fails),
    "CONVINCING": (1e6, partial(dense, "last term dropped", "bfloat16", 333, "tiny"), fails),
    "LEAD": (1e4, partial(dense, "narrow loop", "float32", 24, "constant"), lambda r: 0 < len(r.causes) < 3),
    "REFUTING": (200, dropped_with_strays, names("missing term")),
    "FIT": (0.99, dropped_with_strays, names("missing term")),
    "MARGIN": (6, partial(product, partial(one, 6), layers=2), fails),
    "THIN_MARGIN": (1 / 4, partial(few_outputs, f32, lambda y: np.nextafter(y, f32(9))), holds),
    "SPREAD": (16, partial(product, partial(signs, 1.5), layers=2), fails),
    "SWAMPED": (1, tiny_tanh, fails),
    "SIGNIFICANT": (1e3, unbiased, names("unbiased variance")),
    "PROMISING": (400, unbiased, names("unbiased variance")),
    "PIECES": (0.5, rounded_factor, holds),
    "QUIET_MARGIN": (1e3, partial(function, "gated GELU", "bfloat16", "fault 0"), names("other GELU")),
    "MANY": (2**13, partial(function, "gated GELU", "bfloat16", "fault 1"), names("other GELU")),
    "OUTLIER": (1 / 4, partial(other_scale, partial(noisy, 0.01)), names("other scale")),
    "OUTLIERS": (
        0,
        partial(function, "softmax", "float32", "fault 0", partial(one_off, 0.5)),
        names("scaled value"),
    ),
    "LEVEL": (1 / 8, partial(other_scale, partial(noisy, 0.01)), names("other scale")),
    "NOISY": (3.2, partial(softmax, partial(noisy, 0.03)), fails),
    "LONE": (32, partial(softmax, partial(one_off, 0.15)), fails),
    "SLACK": (0, partial(function, "feed-forward", "float32", "fault 5"), names("bfloat16 inputs")),
    "HIDING": (-1, narrow_exponentials, names("bfloat16 intermediate")),
    "UNSEEN": (
        2**10,
        partial(function, "gated GELU", "float32", "honest 0", lambda y: y * (1 + 2e-5)),
        fails,
    ),
}


def test_each_threshold_is_pinned():
    assert set(PINS) == {name for name in vars(thresholds) if name.isupper()}


@pytest.mark.parametrize("name", PINS)
def test_a_threshold_cannot_move(name, monkeypatch):
    moved, case, is_right = PINS[name]
    arguments = case()
    assert is_right(result := exact.check(*arguments)), repr(result)
    monkeypatch.setattr(thresholds, name, moved)
    assert not is_right(result := exact.check(*arguments)), repr(result)
