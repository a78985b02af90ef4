"""Under the recipe of its own dtype, elementwise arithmetic with casts gives PyTorch's bits."""

import numpy as np
import pytest

import exact
from tests.capture.real import normal, torch

FUNCTIONS = {
    "a Python factor": lambda x: x * 0.1 * 1001,
    "a factor past float16": lambda x: x * 1e-3 * 1e5,
    "a Python divisor": lambda x: x / 0.7,
    "a Python term": lambda x: x + 0.1,
    "a scalar tensor": lambda x: x / x.float().abs().max().mul(1.1) * torch.tensor(0.3, dtype=torch.float64),
    "in float32": lambda x: (x.float() * 0.3 + 0.1).to(x.dtype),
    "from float64": lambda x: (x.double() * 1.1).to(x.dtype),
    "past fp8": lambda x: (x * 400).to(torch.float8_e4m3fn).float(),
}


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "float64"])
@pytest.mark.parametrize("name", FUNCTIONS)
def test_the_bits_are_pytorchs(name, dtype):
    function, x = FUNCTIONS[name], normal(256).to(getattr(torch, dtype))
    ours = exact.load(function, example=x).forward(x, exact.Floats(dtype))
    np.testing.assert_array_equal(ours.astype(float), function(x).double())


@pytest.mark.parametrize("scale", [0.1, torch.tensor(0.1)])
def test_a_kernel_may_round_the_scalar_first(scale):
    x = normal(256).bfloat16()
    for observed in x * scale, x * torch.tensor(0.1).bfloat16():
        assert exact.check(lambda x: x * scale, x, observed).verdict == "rounding"
    assert not exact.check(lambda x: x * scale, x, x * 0.103)
