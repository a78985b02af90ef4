"""The screen passes only what the full measurement passes, and it does pass most honest results."""

import numpy as np
import pytest

import exact
from exact.capture.sources import with_inputs
from exact.rational import as_numpy
from exact.verify.check.arguments import inputs_of
from exact.verify.check.declaration import Declaration
from exact.verify.check.models.screen import screen, screen_recipe
from tests.verify.check import bank


def screened(net, x, observed):
    observed = as_numpy(observed)
    return screen(net, x, observed, screen_recipe(net, x, observed, Declaration(), "observed"))


@pytest.mark.parametrize(
    "problem", [("float32", 100, "normal"), ("bfloat16", 100, "heavy"), ("float32", 333, "constant")], ids=str
)
def test_no_faulty_product_passes(problem):
    p = bank.Problem(*problem)
    passed = [(name, cause) for _, name, cause, y in bank.trials(p) if screened(exact.Net([p.layer]), p.x, y)]
    assert not [name for name, cause in passed if cause]
    assert len(passed) >= 8 or p.data == "constant"


def functions(torch):
    functional = torch.nn.functional
    return {
        "product": lambda x: x[0] @ x[1].mT,
        "scale": lambda x: x * 0.1,
        "sum of two": lambda x: x[0] + x[1],
        "mean": lambda x: x.square().mean(-1),
        "silu": functional.silu,
        "gelu": functional.gelu,
        "softmax": lambda x: x.softmax(-1),
        "layer norm": lambda x: functional.layer_norm(x, x.shape[-1:]),
        "attention": lambda x: functional.scaled_dot_product_attention(x[:1], x[1:], x[:1], is_causal=True),
    }


def spoilings(y, unit, rng):
    """Each kind of error, at a rising size."""
    noise, one = rng.normal(size=y.shape) * np.sqrt(np.mean(y * y)), np.arange(y.size).reshape(y.shape) == 7
    for error in (
        y,
        y * rng.normal(size=y.shape),
        noise,
        noise * 0 + np.abs(y).mean(),
        y * one,
        np.abs(y).max() * one,
    ):
        yield (y + error * unit * 1.5**size for size in range(-2, 30))


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize(
    "name", ["product", "scale", "sum of two", "mean", "silu", "gelu", "softmax", "layer norm", "attention"]
)
def test_the_greatest_errors_that_pass_the_screen_pass_the_full_test(name, dtype, seed=0):
    torch = pytest.importorskip("torch")
    function, rng = functions(torch)[name], np.random.default_rng(seed)
    x = torch.tensor(rng.normal(size=(2, 2, 12, 48))).to(getattr(torch, dtype))
    (net, inputs), honest = with_inputs(function, x), as_numpy(function(x))
    inputs, wide = inputs_of(inputs), function(x.double()).numpy()
    assert dtype != "float32" or screened(net, inputs, honest)
    for results in spoilings(wide, 2.0**-24, rng):
        passing = None
        for result in (result.astype(honest.dtype) for result in results):
            if not screened(net, inputs, result):
                break
            passing = result
        else:
            assert np.abs(passing - wide).max() < 2.0**-8 * np.abs(wide).max()
        assert passing is None or exact.check(net, inputs, passing)


@pytest.mark.parametrize("case", ["narrow", "fp8", "float32 steps", "float64 sums", "wide"])
def test_no_step_may_round_narrower_than_the_reference_has_it(case):
    torch = pytest.importorskip("torch")
    a, b = torch.randn(2, 4, 32, generator=torch.Generator().manual_seed(0))
    p, q, fp8 = a.bfloat16(), b.bfloat16(), torch.float8_e4m3fn
    reference, x, y = {
        "narrow": (lambda a, b: (a * b).bfloat16(), (a, b), p * q),
        "fp8": (lambda a, b: (a * b).to(fp8), (a, b), (a.to(fp8).float() * b.to(fp8).float()).to(fp8)),
        "float32 steps": (lambda p, q: (p.float() * q * q).bfloat16(), (p, q), p * q * q),
        "float64 sums": (lambda a, b: (a.double() @ b.double().T).float(), (a, b), a @ b.T),
        "wide": (lambda a, b: a.double() @ b.double().T, (a, b), (a @ b.T).double()),
    }[case]
    net, inputs = with_inputs(reference, x)
    assert screened(net, inputs_of(inputs), reference(*x)) and not screened(net, inputs_of(inputs), y)


def test_what_zeros_would_pass_is_left_open():
    layer, x = exact.Net([exact.Layer(np.ones((9, 64), np.float32))]), np.float32([1e8, -1e8] * 31 + [1, 1])
    assert not screened(layer, x, np.zeros(9, np.float32)) and screened(layer, x, np.full(9, 2, np.float32))


def test_infinities_are_seen_on_the_way():
    torch = pytest.importorskip("torch")
    x = torch.linspace(0, 1, 40).masked_fill(torch.arange(40) == 3, torch.inf)
    net, inputs = with_inputs(lambda x: torch.where(x.isinf(), 0, x.clamp(max=9)).sum(), x)
    assert not screened(net, inputs_of(inputs), x.clamp(max=9).sum())
    assert screened(net, inputs_of(inputs), x.nan_to_num(posinf=0).sum())
