"""PyTorch's quantized products and fake quantization, against their real kernels."""

import numpy as np
import pytest

import exact

torch = pytest.importorskip("torch")
FP8 = torch.float8_e4m3fn


def calls():
    torch.manual_seed(0)
    x, a, b = torch.randn(16, 64), torch.randn(16, 64).to(FP8), torch.randn(32, 64).to(FP8).T
    codes, scales = torch.randint(-128, 128, (32, 64), dtype=torch.int8), torch.rand(32) + 0.5
    one, zeros = torch.tensor(0.3), torch.arange(32, dtype=torch.int32)
    whole = torch.nn.functional.ScalingType.TensorWise
    return {
        "tensor scales": (
            lambda *v: torch._scaled_mm(*v, out_dtype=torch.float32),
            a,
            b,
            one,
            one * 2,
            scales,
        ),
        "row scales": (
            lambda *v: torch._scaled_mm(*v, out_dtype=torch.bfloat16),
            *(a, b, scales[:16, None], scales[None]),
        ),
        "functional": (lambda a, b, s: torch.nn.functional.scaled_mm(a, b, s, whole, s, whole), a, b, one),
        "int8": (lambda a, b: torch._int_mm(a, b.T), codes, codes.flip(0)),
        "int8 weights": (lambda *v: torch._weight_int8pack_mm(*v), x.bfloat16(), codes, scales.bfloat16()),
        "fake": (lambda x: torch.fake_quantize_per_tensor_affine(x, 0.1, 3, 0, 15), x),
        "fake by tensors": (lambda *v: torch.fake_quantize_per_tensor_affine(*v, 0, 15), x, one, zeros[5]),
        "fake channels": (
            lambda *v: torch.fake_quantize_per_channel_affine(*v, 0, 0, 31),
            *(x.reshape(32, 32), scales / 9, zeros),
        ),
    }


@pytest.mark.parametrize("name", calls())
def test_the_real_kernel_holds_and_a_changed_result_does_not(name):
    function, *args = calls()[name]
    y = function(*args)
    result = exact.check(function, tuple(args))
    assert result.verdict == "rounding" and not result.unchecked
    assert exact.check(function, tuple(args), y).verdict == "rounding"
    y[3, 5] += 1 + y[3, 5].abs() // 4
    assert exact.check(function, tuple(args), y).verdict in ("wrong", "suspect")


def test_fake_quantization_is_a_true_step():
    net = exact.load(calls()["fake"][0], example=torch.zeros(3))
    step = float(np.float32(0.1))
    assert net.forward(np.float32([0.26, -5, 5])).round("float64").tolist() == [
        3 * step,
        -3 * step,
        12 * step,
    ]
