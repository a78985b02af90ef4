"""Attention and rotary embedding. Inside, a value's axes are sample, batch, head, token and feature."""

import numpy as np

from exact.arithmetic import Arithmetic, Value, arrange, reshape
from exact.errors import ExactError
from exact.nets.operators.discrete import carried, in_type, where
from exact.nets.operators.formulas import minus
from exact.nets.operators.layout import concat, gather
from exact.nets.operators.logic import surely_infinite
from exact.nets.operators.operands import (
    along,
    broadcast,
    holdable,
    is_blank,
    is_discrete,
    padded,
    ranked,
    scalar,
)
from exact.nets.operators.products import matmul
from exact.nets.operators.reductions import greatest, kept, shares


def attention(
    ar: Arithmetic,
    q: Value,
    k: Value,
    v: Value,
    mask: Value | None = None,
    past_key: Value | None = None,
    past_value: Value | None = None,
    nonpad_kv_seqlen: Value | None = None,
    *,
    results: int,
    is_causal: int = 0,
    kv_num_heads: int = 0,
    left_window_size: int = -1,
    q_num_heads: int = 0,
    qk_matmul_output_mode: int = 0,
    right_window_size: int = -1,
    scale: float | None = None,
    softcap: float = 0.0,
    softmax_precision: int = 0,
) -> tuple[Value, ...]:
    """softmax(cap(scale·q·kᵀ) + mask)·v. A query that may see no key gives zeros."""
    packed = len(q.shape) == 4
    q, k, v = _by_head(q, q_num_heads), _by_head(k, kv_num_heads), _by_head(v, kv_num_heads)
    if (past_key is None) != (past_value is None):
        raise ExactError("it has past keys or past values alone; give both or neither")
    offset: Value = 0
    if past_key is not None:
        offset, k, v = past_key.shape[3], concat(ar, past_key, k, axis=2), concat(ar, past_value, v, axis=2)
    heads, queries, keys = q.shape[2], q.shape[3], k.shape[3]
    holdable([*q.shape[1:4], keys])

    products = matmul(ar, q, arrange(_repeated(k, heads), lambda a: a.swapaxes(-1, -2)))
    if scale is None:
        scores = ar.divide(products, ar.apply("sqrt", scalar(q.shape[4])))
    else:
        scores = ar.multiply(products, scalar(scale))
    capped = scores
    if softcap > 0:
        capped = ar.multiply(ar.apply("tanh", ar.divide(scores, scalar(softcap))), scalar(softcap))

    hidden = np.zeros((1, 1, 1, queries, keys), bool)
    if nonpad_kv_seqlen is not None:
        lengths = nonpad_kv_seqlen[..., None, None, None]
        hidden, offset = hidden | (np.arange(keys) >= lengths), lengths - queries
    ahead = np.arange(keys) - (np.arange(queries)[:, None] + offset)
    if is_causal or right_window_size >= 0:
        hidden = hidden | (ahead > (0 if is_causal else right_window_size))
    if left_window_size >= 0:
        hidden = hidden | (ahead < -left_window_size)
    biased = capped
    if mask is not None:
        biased, hidden = _masked(ar, capped, hidden, ranked(mask, 5))

    inner = in_type(ar, softmax_precision)
    weights = carried(_softmax(inner, carried(biased, ar, inner), hidden), inner, ar)
    y = matmul(ar, weights, _repeated(v, heads))
    found = (_by_token(y) if packed else y, k, v)
    if results < 4:
        return found[:results]
    if qk_matmul_output_mode == 2 and hidden.any():
        biased = where(ar, hidden, np.array([-np.inf]), biased)
    return *found, ar.store((scores, capped, biased, weights)[qk_matmul_output_mode])


def _by_head(x: Value, heads: int) -> Value:
    if len(x.shape) == 5:
        return x
    if len(x.shape) != 4 or heads < 1 or x.shape[3] % heads:
        raise ExactError(f"shape {x.shape[1:]} does not split into {heads} heads; check the sizes")
    return arrange(x, lambda a: a.reshape(*a.shape[:3], heads, a.shape[3] // heads).swapaxes(2, 3))


def _by_token(x: Value) -> Value:
    samples, batch, heads, tokens, features = x.shape
    return arrange(x, lambda a: a.swapaxes(2, 3).reshape(samples, batch, tokens, heads * features))


def _repeated(x: Value, heads: int) -> Value:
    """Neighbouring query heads share a head of keys or values."""
    if x.shape[2] == heads:
        return x
    if heads % x.shape[2]:
        raise ExactError(f"{heads} query heads cannot share {x.shape[2]} heads of keys; check the sizes")
    return arrange(x, lambda a: a.repeat(heads // a.shape[2], 2))


def _masked(ar: Arithmetic, scores: Value, hidden: Value, mask: Value) -> tuple[Value, Value]:
    """The scores plus the mask's finite part, and all that is hidden. A short mask hides the keys past it."""
    keys, width = scores.shape[-1], mask.shape[-1]
    if 1 < width < keys:
        mask = arrange(mask, lambda a: padded(a, [(0, keys - width)]))
        hidden = hidden | (np.arange(keys) >= width)
    if is_discrete(mask):
        if mask.dtype != bool:
            raise ExactError("its mask holds integers; cast it to bool or to a float type")
        return scores, hidden | ~mask
    infinite = surely_infinite(ar, mask, detect_positive=0)
    return ar.add(scores, _zeroed(ar, mask, infinite)), hidden | infinite


def _zeroed(ar: Arithmetic, x: Value, places: Value) -> Value:
    return ar.select(places, scalar(0), x) if places.any() else x


def _softmax(ar: Arithmetic, scores: Value, hidden: Value) -> Value:
    shape = np.broadcast_shapes(scores.shape, hidden.shape)
    scores, hidden = broadcast(scores, shape), np.broadcast_to(hidden, (*hidden.shape[:-1], shape[-1]))
    if not shape[-1] or is_blank(scores):
        return scores
    empty, first = hidden.all(-1, keepdims=True), hidden.argmin(-1, keepdims=True)
    # Copies of a score that counts leave the maximum alone
    if hidden.any():
        scores = arrange(scores, lambda a: np.where(hidden, np.take_along_axis(a, first, -1), a))
    powers = _zeroed(ar, ar.apply("exp", minus(ar, scores, kept(ar, greatest, scores, [4]))), hidden & ~empty)
    return _zeroed(ar, shares(ar, powers, 4), empty)


def rotary_embedding(
    ar: Arithmetic,
    x: Value,
    cos: Value,
    sin: Value,
    positions: Value | None = None,
    *,
    interleaved: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
) -> Value:
    heads = _by_head(x, num_heads)
    width = rotary_embedding_dim or heads.shape[4]
    if positions is not None:
        cos, sin = gather(ar, cos, positions), gather(ar, sin, positions)
    if width > heads.shape[4] or any(len(t.shape) != 4 or 2 * t.shape[3] != width for t in (cos, sin)):
        raise ExactError(f"angles of shape {cos.shape[1:]} do not turn {width} features; check the sizes")
    cos, sin = along(cos, 2, None), along(sin, 2, None)
    split = slice(width // 2), slice(width // 2, width)
    halves = (slice(0, width, 2), slice(1, width, 2)) if interleaved else split
    a, b = (along(heads, 4, half) for half in halves)
    pair = (
        minus(ar, ar.multiply(cos, a), ar.multiply(sin, b)),
        ar.add(ar.multiply(sin, a), ar.multiply(cos, b)),
    )
    if interleaved:
        turned = reshape(ar.join([along(part, 5, None) for part in pair], 5), (*pair[0].shape[:4], width))
    else:
        turned = ar.join(pair, 4)
    if width < heads.shape[4]:
        turned = concat(ar, turned, along(heads, 4, slice(width, None)), axis=3)
    return ar.store(turned if len(x.shape) == 5 else _by_token(turned))
