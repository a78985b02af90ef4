"""Theorems for all sizes, about PyTorch functions."""

import math

import numpy as np
import pytest

import exact
from tests.verify.theorems.test_sizes import obstacle

torch = pytest.importorskip("torch")
F = torch.nn.functional


def attention(q, k, v):
    return torch.softmax(q @ k.transpose(-1, -2) / math.sqrt(q.size(-1)), -1) @ v


def layer_norm(x, gain):
    return (x - x.mean(-1, True)) * (x.var(-1, correction=0, keepdim=True) + 1e-5).rsqrt() * gain


def fused(x, a, b):
    gate, up = F.linear(x, torch.cat([a, b])).chunk(2, -1)
    return F.silu(gate) * up


def by_rows(x, a, b):
    n = len(a)
    return x[:, :n].mm(a) + x.split([n, b.shape[0]], -1)[1] @ b


IDENTITIES = {
    "attention": (
        attention,
        lambda q, k, v: F.scaled_dot_product_attention(q, k, v),
        {"q": ("b", "h", "t", "d"), "k": ("b", "h", "s", "d"), "v": ("b", "h", "s", "d")},
    ),
    "norm": (layer_norm, lambda x, gain: F.layer_norm(x, x.shape[-1:], gain), {"x": ("t", "n"), "gain": "n"}),
    "fused": (
        fused,
        lambda x, a, b: F.silu(x @ a.T) * (x @ b.T),
        {"x": ("s", "t", "n"), "a": ("m", "n"), "b": ("m", "n")},
    ),
    "rows": (
        by_rows,
        lambda x, a, b: x @ np.concatenate([a, b]),
        {"x": ("t", "n+m"), "a": ("n", "d"), "b": ("m", "d")},
    ),
    "batch norm": (
        lambda x, mean, var: F.batch_norm(x, mean, var * var),
        lambda x, mean, var: (x - mean[:, None]) / torch.sqrt(var * var + 1e-5)[:, None],
        {"x": ("b", "c", "t"), "mean": "c", "var": "c"},
    ),
}


@pytest.mark.parametrize("name", IDENTITIES)
def test_identities_are_proved(name):
    assert obstacle(*IDENTITIES[name]) == ""


def test_a_scale_by_the_wrong_size_is_refuted():
    proof = exact.prove(lambda x: x.mean(0), lambda x: torch.sum(x, 0) / len(x.T), {"x": ("n", "m")})
    assert proof.status == "refuted"


@pytest.mark.parametrize(
    "left",
    [
        lambda x: torch.sum(x[:1000]),
        lambda x: torch.sum(x[-1000:]),
        lambda x: torch.sum(x[: min(x.size(0), 512)]),
        lambda x: torch.sum(x.split(1000)[0]),
        lambda x: torch.sum(x) * (2 if x.shape[0] > 64 else 1),
        lambda x: torch.sum(x) * (2 if x.shape[0] % 128 == 0 else 1),
        lambda x: torch.sum(x) * (2 if x.shape == (77,) else 1),
        lambda x: torch.sum(x) * (1 + x.numel() // 1000),
        lambda x: torch.sum(x) * (len(x) < 99),
        lambda x: torch.sum(x) * {100: 2}.get(x.shape[0], 1),
        lambda x: torch.sum(x) * len(F.max_pool1d(x[None], 1000, ceil_mode=True)[0]),
        lambda x: torch.sum(x) * (torch.tensor(x.shape[0]) < 99),
    ],
)
def test_what_fails_only_at_other_sizes_is_not_proved(left):
    assert obstacle(left, lambda x: torch.sum(x), {"x": "n"})
