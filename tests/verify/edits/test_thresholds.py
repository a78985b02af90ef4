"""For each threshold, a result that is judged rightly where it stands, and wrongly once it has moved."""

from functools import partial
from unittest import mock

import numpy as np
import pytest

import exact
from exact.capture.sources import with_inputs
from exact.rational import as_numpy
from exact.verify.bounds.interval import doubles, rounded
from exact.verify.check import causes, network, sample
from exact.verify.check.arguments import inputs_of
from exact.verify.check.rows import reach_of
from exact.verify.check.terms import Terms
from exact.verify.edits import thresholds
from exact.verify.edits.edit import Problem
from exact.verify.edits.search import diagnose
from exact.verify.edits.sums import Guess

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


def tiny_tanh():
    x = torch.linspace(5e-8, 2e-7, 16)
    return torch.tanh, x, x * 1.5


def fails(result):
    return result.verdict != "rounding"


def names(*wanted):
    return lambda result: fails(result) and result.causes == wanted


unbiased = partial(function, "layer norm", "bfloat16", "fault 2")
other_scale = partial(function, "attention", "bfloat16", "fault 0")

PINS = {
    "SIGMAS": (14, partial(product, partial(one, 4.5)), fails),
    "SUM_SPREAD": (5, partial(product, partial(signs, 1.9)), fails),
    "SUM_DRIFT": (2, partial(product, lambda true: 1.0), fails),
    "CONVINCING": (
        1e6,
        partial(dense, "last term dropped", "bfloat16", 333, "tiny"),
        lambda r: "missing term" in r.causes,
    ),
    "FIT": (0.99, dropped_with_strays, names("missing term")),
    "SPREAD": (16, partial(product, partial(signs, 1.5), layers=2), fails),
    "SWAMPED": (1, tiny_tanh, fails),
    "SIGNIFICANT": (1e3, unbiased, names("unbiased variance")),
    "PROMISING": (400, unbiased, names("unbiased variance")),
    "OUTLIER": (1 / 4, partial(other_scale, partial(noisy, 0.01)), names("other scale")),
    "OUTLIERS": (
        0,
        partial(function, "softmax", "float32", "fault 0", partial(one_off, 0.5)),
        names("scaled value"),
    ),
    "LEVEL": (1 / 8, partial(other_scale, partial(noisy, 0.01)), names("other scale")),
}


def sums(change):
    terms = Terms(exact.Floats("float32"), *normal(2, 64, 32).astype(f32).astype(float), None)
    return terms, change(terms), normal(3, 64) * 1e-7


def is_truncated():
    terms, observed, honest = sums(lambda terms: rounded(terms.total, "float32", "toward-zero"))
    observed[:2] += 1
    return sample._is_truncated(terms, observed, 0 * honest)


def has_narrow_inputs():
    def change(terms):
        return terms.dot(rounded(terms.x, "tf32"), rounded(terms.w, "tf32")) + normal(64, seed=5) * 6e-4

    return sample._has_narrow_inputs(*sums(change), np.ones(64))


def ranked(**misses):
    """The causes listed for 16 outputs that are off by 100, where each leaves these errors."""
    off, ones = np.full(16, 100.0), np.ones(16)
    evidence = causes.SumEvidence(lambda predicted: off - predicted, off, ones, ones, ones > 0, 1 / 32)
    return [
        fit.guess.name for fit in evidence.rank(Guess(name, "", off - left) for name, left in misses.items())
    ]


def reaches(errors, limit):
    return reach_of(np.tile(errors, (6, 1)), [np.ones(len(errors))]).max() < limit


def edited(reference, args, observed, off=False):
    """What the edits alone make of a result."""
    net, x = with_inputs(reference, args)
    values, x = as_numpy(observed), inputs_of(x, len(args))
    floats = exact.Floats(values.dtype, "float32")
    with np.errstate(all="ignore"):
        return diagnose(Problem.of(net, x, floats), doubles(values).ravel(), floats, np.True_, off, True)


def scaled_row():
    def norm(x):
        return torch.nn.functional.rms_norm(x, (576,), eps=1e-5)

    x = torch.tensor(normal(1, 576)).bfloat16()
    return edited(norm, (x,), (norm(x.float()) * 1.007).bfloat16())


def products(change):
    a, b = torch.tensor(normal(2, 32, 64)).bfloat16()
    return edited(lambda a, b: a * b + a * b, (a, b), change(2 * a.float() * b.float()).bfloat16())


def narrow_exponentials():
    def reference(x):
        return (x.float().exp() * x.float().cos()).to(x.dtype)

    x = torch.tensor(normal(16, 64)).bfloat16()
    return edited(reference, (x,), (x.exp().float() * x.float().cos()).bfloat16())


def is_searched():
    x = torch.linspace(0, 1, 64)
    with mock.patch.object(network, "diagnose", wraps=diagnose) as search:
        exact.check(torch.exp, x, x.exp() * (1 + 48 * 2.0**-24))
    return search.called


def peaked_scale():
    torch.manual_seed(0)
    args = kernels.qkv(2, 64, 64, 3)(torch.bfloat16)
    return edited(kernels.attention, args, kernels.full(*args, gain=1.03))


truncating = partial(function, "layer norm", "bfloat16", "fault 6")
narrow_factors = partial(function, "feed-forward", "float32", "fault 5", partial(noisy, 5e-5))

PARTS = {
    "TRUNCATED": (0.99, is_truncated),
    "LEFT_BY_INPUTS": (1 / 8, has_narrow_inputs),
    "LEAD": (12, lambda: ranked(exact=0, near=0.5) == ["exact"]),
    "REFUTING": (0, lambda: ranked(exact=0, stray=np.where(np.arange(16) < 2, 5, 0)) == ["exact"]),
    "MARGIN": (4, partial(reaches, np.ones(32), 3.5)),
    "THIN_MARGIN": (4, lambda: not reaches(np.eye(32)[0], 7)),
    "PIECES": (0.5, lambda: not scaled_row().follows),
    "QUIET_MARGIN": (1e3, lambda: peaked_scale().follows),
    "MANY": (2**13, lambda: edited(*truncating()).follows),
    "NOISY": (3.2, lambda: products(partial(noisy, 0.008)).far),
    "LONE": (32, lambda: products(partial(one_off, 0.04)).far),
    "SLACK": (0, lambda: "bfloat16 inputs" in edited(*narrow_factors(), off=True).causes),
    "HIDING": (-1, lambda: not (found := narrow_exponentials()).far and found.follows),
    "UNSEEN": (64, is_searched),
}
"""Where another test would catch the result too, only the threshold's own is asked."""


@pytest.mark.parametrize("name", PARTS)
def test_a_threshold_of_one_test_cannot_move(name, monkeypatch):
    moved, is_right = PARTS[name]
    assert is_right()
    monkeypatch.setattr(thresholds, name, moved)
    assert not is_right()


def test_each_threshold_is_pinned():
    assert {*PINS, *PARTS} == {name for name in vars(thresholds) if name.isupper()}


@pytest.mark.parametrize("name", PINS)
def test_a_threshold_cannot_move(name, monkeypatch):
    moved, case, is_right = PINS[name]
    arguments = case()
    assert is_right(result := exact.check(*arguments)), repr(result)
    monkeypatch.setattr(thresholds, name, moved)
    assert not is_right(result := exact.check(*arguments)), repr(result)
