"""Real PyTorch, onnxruntime and NumPy results are rounding, and planted faults are found."""

import numpy as np
import pytest

import exact

torch = pytest.importorskip("torch")
nn, functional = torch.nn, torch.nn.functional
DTYPES = [torch.float32, torch.bfloat16, torch.float16, torch.float64]


def seeded(make, dtype=torch.float32):
    torch.manual_seed(0)
    module = make().eval()
    with torch.no_grad():
        for name, value in module.state_dict().items():
            if value.ndim == 1 and value.is_floating_point():
                value.copy_(torch.rand_like(value) + 0.2 if "var" in name else torch.randn_like(value))
    return module.to(dtype).requires_grad_(False)


def mlp():
    return nn.Sequential(nn.Linear(64, 96), nn.GELU(), nn.Linear(96, 48), nn.LayerNorm(48), nn.Linear(48, 10))


def convnet():
    head = nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(8, 5), nn.Softmax(1)
    return nn.Sequential(nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(inplace=True), nn.MaxPool2d(2), *head)


MODULES = {
    "conv": (lambda: nn.Conv2d(6, 8, 3, padding=1), (2, 6, 9, 9)),
    "grouped conv": (lambda: nn.Conv2d(6, 9, (3, 2), stride=2, groups=3), (2, 6, 9, 9)),
    "layer norm": (lambda: nn.LayerNorm(300), (2, 7, 300)),
    "rms norm": (lambda: nn.RMSNorm(64, eps=1e-6), (9, 64)),
    "batch norm": (lambda: nn.BatchNorm2d(6), (2, 6, 5, 5)),
    "group norm": (lambda: nn.GroupNorm(2, 6), (2, 6, 5, 5)),
    "softmax": (lambda: nn.Softmax(-1), (9, 500)),
    "log softmax": (lambda: nn.LogSoftmax(1), (9, 500)),
    "gelu": (nn.GELU, (9, 100)),
    "silu": (nn.SiLU, (9, 100)),
    "mlp": (mlp, (20, 64)),
    "convnet": (convnet, (3, 3, 12, 12)),
}


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize("name", MODULES)
def test_pytorch_is_rounding(name, dtype):
    make, shape = MODULES[name]
    module = seeded(make, dtype)
    for x in (torch.randn(shape) * 3).to(dtype), (torch.randn(shape) + 20).to(dtype):
        assert exact.check(module, x, module(x)).verdict == "rounding"
        assert exact.check(module, x, module(x) * 1.5).verdict != "rounding"


def test_a_winograd_convolution_is_rounding():
    if not torch._nnpack_available():
        pytest.skip("this PyTorch has no NNPACK")
    conv, x = seeded(lambda: nn.Conv2d(3, 8, 3, bias=False)), torch.randn(16, 3, 20, 20)
    x[..., :9] = 0
    result = exact.check(conv, x, torch._nnpack_spatial_convolution(x, conv.weight, None, (0, 0)))
    assert (result.verdict, result.causes) == ("rounding", ("fast convolution",))


def test_a_masked_softmax():
    x = torch.randn(6, 6).masked_fill(torch.ones(6, 6).triu(1).bool(), -torch.inf)
    assert exact.check(nn.Softmax(1), x, x.softmax(1)).verdict == "rounding"
    assert exact.check(nn.Softmax(1), x, x.clamp(min=-5).softmax(1)).verdict == "wrong"


def test_numpy_formulas_in_float16_are_rounding():
    x = np.random.default_rng(0).normal(size=(30, 200)).astype(np.float16)
    powers = np.exp(x - x.max(1, keepdims=True))
    normal = (x - x.mean(1, keepdims=True)) / np.sqrt(x.var(1, keepdims=True) + 1e-5)
    gelu = 0.5 * x * (1 + np.tanh(0.7978845608 * (x + 0.044715 * x**3)))
    pairs = (
        (nn.Softmax(1), powers / powers.sum(1, keepdims=True)),
        (nn.LayerNorm(200), normal),
        (nn.GELU("tanh"), gelu),
    )
    assert [exact.check(module, x, y).verdict for module, y in pairs] == ["rounding"] * 3


def test_a_one_pass_variance_is_named():
    x = torch.randn(20, 256) + 100
    mean = x.mean(1, keepdim=True)
    result = exact.check(
        nn.LayerNorm(256), x, (x - mean) / ((x * x).mean(1, keepdim=True) - mean**2 + 1e-5).sqrt()
    )
    assert (result.verdict, result.causes) == ("rounding", ("one-pass variance",))


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_a_batch_norm_folded_into_the_weights_is_rounding(dtype):
    module = seeded(lambda: nn.Sequential(nn.Linear(200, 64, bias=False), nn.BatchNorm1d(64)), dtype)
    module[1].running_mean.zero_()
    module[1].bias.zero_()
    x = torch.randn(32, 200).to(dtype)
    folded = nn.utils.fuse_linear_bn_eval(*module)
    assert exact.check(module, x, folded(x)).verdict == "rounding"
    folded.weight[:, -1] = 0
    result = exact.check(module, x, folded(x))
    assert (result.verdict, result.causes[0]) == ("wrong", "missing term")


@pytest.mark.parametrize(("dtype", "mean"), [(torch.float32, 1e20), (torch.float16, 300)], ids=str)
def test_a_one_pass_variance_that_overflows_is_not_wrong(dtype, mean):
    x = (mean * (1 + torch.linspace(-1, 1, 64)[None] / 50)).to(dtype)
    assert (x * x).isinf().all()
    result = exact.check(nn.LayerNorm(64), x, torch.full_like(x, torch.nan))
    assert result.verdict != "wrong" and np.isnan(result.worst.bound).all()


def test_a_one_pass_variance_in_bfloat16_is_not_wrong():
    torch.manual_seed(0)
    x = (torch.randn(20, 256) + 12).bfloat16()
    mean = x.mean(1, keepdim=True)
    y = (x - mean) / ((x * x).mean(1, keepdim=True) - mean**2 + 1e-5).sqrt()
    assert exact.check(nn.LayerNorm(256), x, y).verdict != "wrong"


@pytest.mark.parametrize("seed", [10, 27, 39, 69])
def test_a_stock_rms_norm_on_one_row_is_rounding(seed):
    llama = pytest.importorskip("transformers.models.llama.modeling_llama")
    torch.manual_seed(seed)
    norm = llama.LlamaRMSNorm(576, 1e-5)
    norm.weight.data = torch.randn(576) * 0.3 + 1
    norm, x = norm.bfloat16(), torch.randn(1, 576).bfloat16()
    assert exact.check(norm, x, norm(x))


def normalised(x, eps=1e-5, correction=0):
    return (x - x.mean(1, keepdim=True)) / (x.var(1, keepdim=True, correction=correction) + eps).sqrt()


def with_tanh_gelu(module, x):
    return module[2:](functional.gelu(module[0](x), approximate="tanh"))


def with_bfloat16_factors(module, x):
    for layer in module:
        linear = isinstance(layer, nn.Linear)
        x = x.bfloat16().float() @ layer.weight.bfloat16().float().T + layer.bias if linear else layer(x)
    return x


@pytest.mark.parametrize(
    ("make", "kernel", "cause"),
    [
        (
            lambda: nn.LayerNorm(64, elementwise_affine=False),
            lambda m, x: normalised(x, correction=1),
            "unbiased variance",
        ),
        (
            lambda: nn.LayerNorm(64, elementwise_affine=False),
            lambda m, x: normalised(x, eps=1e-3),
            "other epsilon",
        ),
        (lambda: nn.LayerNorm(64), lambda m, x: m(x) - m.bias, "missing bias"),
        (lambda: nn.Softmax(1), lambda m, x: x.exp() / x.exp()[:, :-1].sum(1, keepdim=True), "missing term"),
        (lambda: nn.Softmax(1), lambda m, x: m(x.bfloat16().float()), "bfloat16 inputs"),
        (mlp, with_tanh_gelu, "other GELU"),
        (mlp, with_bfloat16_factors, "bfloat16 inputs"),
        (mlp, lambda m, x: m[3:](m[2](m[:2](x)) - m[2].bias), "missing bias"),
        (mlp, lambda m, x: m(x) - m[4].bias + m[4].bias.roll(1), "misplaced bias"),
        (mlp, lambda m, x: m[2:](m[:2](x) * (torch.arange(96) < 95)), "missing term"),
        (mlp, lambda m, x: m[4](m[:4](x) * (torch.arange(48) < 32)), "missing term"),
    ],
)
def test_faults_beyond_one_sum(make, kernel, cause):
    module, x = seeded(make), torch.randn(20, 64)
    result = exact.check(module, x, kernel(module, x))
    assert result.verdict in ("wrong", "suspect") and result.causes[0] == cause


def test_a_truncating_cast_after_a_normalisation():
    norm, x = seeded(lambda: nn.LayerNorm(64), torch.bfloat16), torch.randn(20, 64).bfloat16()
    wide = functional.layer_norm(x.float(), (64,), norm.weight.float(), norm.bias.float())
    result = exact.check(norm, x, (wide.view(torch.int32) & -65536).view(torch.float32).bfloat16())
    assert (result.verdict, result.causes) == ("suspect", ("truncating cast",))


def test_a_convolution_with_a_tap_left_out():
    conv, x = seeded(lambda: nn.Conv2d(4, 6, 3, padding=1)), torch.randn(2, 4, 8, 8)
    weight = conv.weight.clone()
    weight[..., 2, 2] = 0
    result = exact.check(conv, x, functional.conv2d(x, weight, conv.bias, padding=1))
    assert (result.verdict, result.causes) == ("wrong", ("missing term",))


def test_autocast_is_rounding():
    module, x = seeded(mlp), torch.randn(20, 64)
    with torch.autocast("cpu", torch.bfloat16):
        assert exact.check(module, x, module(x)).verdict == exact.check(module, x).verdict == "rounding"


@pytest.mark.parametrize("name", ["mnist_cntk_8", "mnist_keras_sigmoid", "mnist_softmax", "mnist_bn_affine"])
def test_onnxruntime_is_rounding(data, name):
    onnxruntime = pytest.importorskip("onnxruntime")
    path, x = (
        data / "models" / f"{name}.onnx",
        np.load(data / "patterns" / "mnist100.npz")["images"][:2] / 255,
    )
    layers = exact.check(path, x)
    assert layers.verdict == "rounding" and len(layers.layers) >= 3

    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    (given,) = session.get_inputs()
    one = x[0].astype(np.float32).reshape([size if isinstance(size, int) else 1 for size in given.shape])
    observed = session.run(None, {given.name: one})
    assert exact.check(path, one, observed).verdict == "rounding"
    assert exact.check(path, one, observed[0] * np.float32(1.001)).verdict in ("suspect", "wrong")


def test_a_kernel_with_narrow_sums_in_its_own_order_is_told_what_to_declare():
    torch = pytest.importorskip("torch")
    torch.manual_seed(0)
    x, w = torch.randn(1, 3, 40).bfloat16(), torch.randn(3, 3, 5).bfloat16()
    y = torch.zeros(1, 3, 44).bfloat16()
    for tap in range(5):
        y[..., tap : tap + 40] += (w[..., tap].T.float() @ x.float()).bfloat16()
    reference = torch.nn.functional.conv_transpose1d
    result = exact.check(reference, (x, w), y)
    assert result.verdict == "wrong" and 'declare accumulate="bfloat16"' in result.notes[-1]
    assert exact.check(reference, (x, w), y, accumulate="bfloat16")
    assert not exact.check(reference, (x, w), y + torch.randn_like(y)).notes
