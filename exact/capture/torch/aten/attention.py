"""Attention, and the fused kernels of PyTorch's transformer layers."""

import math
from typing import Any

import torch

from exact.capture.torch.aten.symbols import Table, Tensor, widened
from exact.files.drafts import Unsupported

rows = Table()


def _shared_heads(x: Tensor, query: Tensor) -> Tensor:
    """Each head of keys or values serves a run of the query's heads."""
    group = query.shape[1] // x.shape[1]
    return x if group == 1 else x.unsqueeze(2).expand(-1, -1, group, -1, -1).flatten(1, 2)


def _scaled(x: Tensor, query: Tensor, scale: float | None) -> Tensor:
    return x / x.new_full((), query.shape[-1]).sqrt() if scale is None else x * scale


def _scores(query: Tensor, key: Tensor, causal: bool, mask: Tensor, scale: float | None) -> Tensor:
    scores = _scaled(widened(query) @ _shared_heads(widened(key), query).mT, query, scale)
    if mask is not None:
        scores = scores + mask
    if causal:
        scores = scores.masked_fill(torch.ones(scores.shape[-2:], dtype=torch.bool).triu(1), -math.inf)
    return scores


@rows.formula("_scaled_dot_product_flash_attention_for_cpu")
def flash(
    query: Tensor, key: Tensor, value: Tensor, dropout: float = 0, causal: bool = False,
    attn_mask: Tensor = None, scale: float | None = None,
) -> Any:  # fmt: skip
    if dropout:
        raise Unsupported("with dropout")
    scores = _scores(query, key, causal, attn_mask, scale)
    y = scores.softmax(-1) @ _shared_heads(widened(value), query)
    top = scores.amax(-1, True)
    return y.to(query.dtype), ((scores - top).exp().sum(-1, True).log() + top).squeeze(-1)
