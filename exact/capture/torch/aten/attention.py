"""Attention, and the fused kernels of PyTorch's transformer layers."""

import math
from typing import Any

import torch
from torch.nn.functional import gelu, linear

from exact.capture.torch.aten.symbols import Call, Table, Tensor, symbol, widened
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


@rows.direct("_scaled_dot_product_flash_attention_for_cpu")
def flash(
    call: Call, query: Tensor, key: Tensor, value: Tensor, dropout: float = 0, causal: bool = False,
    attn_mask: Tensor = None, scale: float | None = None,
) -> Any:  # fmt: skip
    """The second result is each query's log Σ exp(score), or 0 if it may see no key."""
    if dropout:
        raise Unsupported("with dropout")
    dtype = query.dtype if attn_mask is None else torch.promote_types(query.dtype, attn_mask.dtype)
    operands = [x.to(dtype) for x in (query, key, value, attn_mask) if x is not None]
    options = {"is_causal": int(causal), **({} if scale is None else {"scale": scale})}
    y = symbol(call.node("Attention", *operands, **options), call.out[0].shape, dtype)
    scores = _scores(query, key, causal, attn_mask, scale)
    log_sum = scores.logsumexp(-1)
    if attn_mask is not None:
        log_sum = log_sum.masked_fill(scores.isneginf().all(-1), 0)
    return y.to(query.dtype), log_sum


@rows.formula("_scaled_dot_product_flash_attention_for_cpu_backward")
def flash_back(
    grad: Tensor, query: Tensor, key: Tensor, value: Tensor, y: Tensor, log_sum: Tensor, dropout: float,
    causal: bool, attn_mask: Tensor = None, scale: float | None = None,
) -> Any:  # fmt: skip
    if dropout:
        raise Unsupported("with dropout")
    dtype = query.dtype
    weights = (_scores(query, key, causal, attn_mask, scale) - log_sum[..., None]).exp()
    d_weights = widened(grad) @ _shared_heads(widened(value), query).mT
    d_scores = weights * (d_weights - (widened(grad) * widened(y)).sum(-1, True))
    d_scores = d_scores.to(dtype)  # the kernel's last products take factors in the inputs' type

    def by_head(x: Tensor) -> Tensor:
        return x if x.shape[1] == key.shape[1] else x.unflatten(1, (key.shape[1], -1)).sum(2)

    return (
        _scaled(d_scores @ _shared_heads(key, query), query, scale),
        by_head(_scaled(d_scores.mT @ query, query, scale)),
        by_head(weights.to(dtype).mT @ grad),
    )


@rows.formula("_masked_softmax")
def masked_softmax(x: Tensor, mask: Tensor, dim: int | None = None, kind: int | None = None) -> Tensor:
    """A mask of kind 1 is [batch, key]. Any other broadcasts."""
    mask = mask[:, None, None] if kind == 1 and mask.shape != x.shape else mask
    return x.masked_fill(mask.bool(), -math.inf).softmax(-1 if dim is None else dim)


@rows.formula("_native_multi_head_attention")
def multi_head(
    query: Tensor, key: Tensor, value: Tensor, width: int, heads: int, weight: Tensor, bias: Tensor,
    out_weight: Tensor, out_bias: Tensor, mask: Tensor = None, with_weights: bool = True,
    average: bool = True, kind: int | None = None,
) -> Any:  # fmt: skip
    parts = zip((query, key, value), weight.chunk(3), bias.chunk(3), strict=True)
    query, key, value = (linear(*part).unflatten(-1, (heads, -1)).transpose(1, 2) for part in parts)
    scores = _scaled(query, query, None) @ key.mT
    weights = scores.softmax(-1) if mask is None else masked_softmax(scores, mask, -1, kind)
    y = linear((weights @ value).transpose(1, 2).flatten(2), out_weight, out_bias)
    return y, (weights.mean(1) if average else weights) if with_weights else None


@rows.formula("_transformer_encoder_layer_fwd")
def encoder_layer(x: Tensor, width: int, heads: int, *args: Any) -> Tensor:
    projections, (use_gelu, norm_first, epsilon) = args[:4], args[4:7]
    norms, first, second = (args[7:9], args[9:11]), args[11:13], args[13:15]
    mask, kind = (*args[15:], None, None)[:2]
    options: Any = (*projections, mask, False, False, kind)

    def attend(x: Tensor) -> Tensor:
        return multi_head(x, x, x, width, heads, *options)[0]

    def feed_forward(x: Tensor) -> Tensor:
        return linear((gelu if use_gelu else torch.relu)(linear(x, *first)), *second)

    for block, (weight, bias) in zip((attend, feed_forward), norms, strict=True):
        if norm_first:
            x = x + block(torch.native_layer_norm(x, [width], weight, bias, epsilon)[0])
        else:
            x = torch.native_layer_norm(x + block(x), [width], weight, bias, epsilon)[0]
    return x
