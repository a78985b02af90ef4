"""What the capture tests share: PyTorch's own results are the oracle."""

import numpy as np
import pytest

import exact
from exact.capture.trees import leaves

torch = pytest.importorskip("torch")


class Custom(torch.nn.Module):
    def __init__(self, function, *parts):
        super().__init__()
        self.function, self.parts = function, torch.nn.ModuleList(parts)

    def forward(self, x):
        return self.function(x, *self.parts)


def normal(*shape, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed), dtype=torch.float64)


def assert_same(got, want, tolerance=1e-11):
    """`got` is from `forward`, and `want` is PyTorch's nested result."""
    wanted = [value.detach() for _, value in leaves(want) if torch.is_tensor(value)]
    for ours, theirs in zip(got.values() if isinstance(got, dict) else [got], wanted, strict=True):
        ours = ours if isinstance(ours, np.ndarray) else ours.round("float64")
        assert ours.shape == theirs.shape
        np.testing.assert_allclose(ours, theirs.double(), rtol=tolerance, atol=tolerance)


def captured(function, *shape):
    """The Net of a function of one tensor, once its graph has agreed with PyTorch on another input."""
    net, x = exact.load(function, example=normal(*shape)), normal(*shape, seed=1)
    assert_same(exact.Net(net.graph).forward(x), function(x.clone()))
    return net
