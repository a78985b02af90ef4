"""What a verdict assumes: library functions' limits, a fused kernel's intermediates, and a GPU's flags."""

import numpy as np
import pytest

import exact
from exact.capture import cuda
from exact.verify.bounds import Honest
from exact.verify.check import entry

torch = pytest.importorskip("torch")


def normal(*shape, dtype=torch.float32):
    return torch.randn(shape, generator=torch.Generator().manual_seed(0)).to(dtype)


def test_a_log_probability_that_is_far_off_is_wrong_under_stated_limits():
    x = normal(4, 1000) * 3
    y = x.log_softmax(-1)
    assert exact.check(lambda x: x.log_softmax(-1), x, y).verdict == "rounding"
    y[2, 7] += 1.5
    result = exact.check(lambda x: x.log_softmax(-1), x, y)
    assert (result.verdict, result.worst.index) == ("wrong", (2, 7))
    assert result.assumptions == (
        "exp is within (64 + 4·|x|)·u·|y| of its true value y, with u = 2^-24",
        "log is within 64·u·|y| + 16·u of its true value y, with u = 2^-24",
    )
    assert "Also assumed: exp is within" in " ".join(str(result).split())


def off_by_ulps(y, ulps):
    return y * (1 + ulps * 2.0**-23)


FAST = {
    torch.exp: lambda x, side: off_by_ulps(x.exp(), side * (2 + (1.173 * x).abs().floor())),
    torch.tanh: lambda x, side: x.tanh() * (1 + side * 2**-11),
    torch.sigmoid: lambda x, side: (1 + (x / 2).tanh() * (1 + side * 2**-11)) / 2,
    torch.sin: lambda x, side: (x * (1 + side * 2**-23)).sin() + side * 2**-21.19,
    torch.tan: lambda x, side: (x.sin() + side * 2**-21.19) / (x.cos() - side * 2**-21.19),
    lambda x: x.abs() ** 7.5: lambda x, side: (
        7.5 * (off_by_ulps(x.abs().log2(), 2 * side) + side * 2**-22)
    ).exp2(),
}


@pytest.mark.parametrize("side", [1, -1])
@pytest.mark.parametrize("function", FAST)
def test_the_worst_that_a_gpu_intrinsic_may_do_is_inside_the_bound(function, side):
    x = torch.linspace(-85, 85, 400)
    ends = exact.load(function, example=x).forward(x, Honest(exact.Floats("float32")))
    y = FAST[function](x.double(), side).float()
    assert ends.contains(y.double().numpy()).all()
    assert not ends.contains(y.double().numpy() * 1.01 + 0.01).all()


def test_a_softmax_that_rescales_at_every_term_is_inside_the_bound():
    x = torch.linspace(0, 1, 3000)
    steps = off_by_ulps((x[:-1] - x[1:]).double().exp(), 2)  # each new maximum scales all before it
    total = (1 + steps.flip(0).cumprod(0).sum()).item()
    ends = exact.load(lambda x: x.softmax(-1), example=x).forward(x, Honest(exact.Floats("float32")))
    assert ends.contains((x.double() - 1).exp().numpy() / total).all()


def rms_norm(x, w):
    return x * (x * x).mean(-1, keepdim=True).rsqrt() * w


def test_intermediates_demand_more_of_a_fused_kernel():
    x, w = normal(16, 64, dtype=torch.bfloat16), normal(64, dtype=torch.bfloat16)
    eager, fused = rms_norm(x, w), rms_norm(x.float(), w.float()).bfloat16()
    assert exact.check(rms_norm, (x, w), eager) and exact.check(rms_norm, (x, w), fused)
    assert exact.check(rms_norm, (x, w), fused, intermediates="float32")
    assert exact.check(rms_norm, (x, w), eager, intermediates="float32").verdict == "wrong"
    with pytest.raises(exact.ExactError, match="give float32 or float64"):
        exact.check(rms_norm, (x, w), fused, intermediates="float16")


def test_intermediates_apply_to_a_list_of_layers_and_through_casts():
    x, w = normal(16, 64, dtype=torch.bfloat16), normal(64, 64, dtype=torch.bfloat16)
    net, fused = (
        exact.Net([exact.Layer(w), "relu", exact.Layer(w)]),
        ((x.float() @ w.float().T).relu() @ w.float().T),
    )
    assert exact.check(net, x, fused.bfloat16(), intermediates="float32")
    assert not exact.check(net, x, (x @ w.T).relu() @ w.T, intermediates="float32")

    def narrowing(x):
        return (x / 3).bfloat16().float() * 5

    assert exact.check(narrowing, x.float(), narrowing(x.float()))
    assert exact.check(narrowing, x.float(), narrowing(x.float()), intermediates="float32").verdict == "wrong"


def split_k():
    x, w = normal(16, 512, dtype=torch.bfloat16), normal(40, 512, dtype=torch.bfloat16).flip(0, 1)
    parts = [(a.float() @ b.float().T).bfloat16() for a, b in zip(x.chunk(4, 1), w.chunk(4, 1), strict=True)]
    return exact.Layer(w), x, sum(parts[1:], parts[0])


def in_tf32():
    layer, x = exact.Layer(normal(40, 64).flip(0, 1)), normal(16, 64)
    return layer, x, layer.forward(x, exact.Floats("tf32", accumulate="float32", output="float32"))


CASES = [
    (split_k, "narrow split-k partial sums", cuda.NARROW_REDUCTIONS["bfloat16"], {"accumulate": "bfloat16"}),
    (in_tf32, "tf32 inputs", cuda.MATMUL_TF32, {"format": "tf32"}),
]


@pytest.mark.parametrize(("case", "cause", "flag", "options"), CASES)
def test_an_array_is_told_the_flag_and_the_declaration_that_clears_it(case, cause, flag, options):
    result, ((option, value),) = exact.check(*case()), options.items()
    assert result.verdict == "wrong"
    assert flag in result.explanations[cause] and f'{option}="{value}"' in result.explanations[cause]
    assert exact.check(*case(), **options).verdict == "rounding"


@pytest.mark.parametrize(("case", "cause", "flag", "options"), CASES)
def test_a_result_on_a_gpu_is_judged_by_the_flags(case, cause, flag, options, monkeypatch):
    layer, x, y = case()
    monkeypatch.setattr(entry, "gpu_of", lambda *_: cuda.Gpu(frozenset(), "h100"))
    assert not exact.check(layer, x, y)
    monkeypatch.setattr(entry, "gpu_of", lambda *_: cuda.Gpu(frozenset([flag]), "h100"))
    result = exact.check(layer, x, y)
    assert result.verdict == "rounding" and flag in result.notes[-1]
    assert not exact.check(layer, x, torch.as_tensor(y) * 1.03)


def test_the_flags_are_read_from_pytorch(monkeypatch):
    class OnGpu:
        is_cuda, device = True, 0

    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: (9, 0))
    assert cuda.gpu_of(np.ones(1), (torch.ones(1),)) is None
    assert cuda.gpu_of({"y": OnGpu()}) == cuda.Gpu({cuda.CONV_TF32, *cuda.NARROW_REDUCTIONS.values()}, "h100")
    try:
        torch.backends.cuda.matmul.allow_tf32 = True
        with torch.backends.cudnn.flags(allow_tf32=False):
            assert cuda.gpu_of(OnGpu()).flags == {cuda.MATMUL_TF32, *cuda.NARROW_REDUCTIONS.values()}
    finally:
        torch.backends.cuda.matmul.allow_tf32 = False
