"""onnxruntime's attention operators, in terms of ONNX's. An option that has no rewriting here is refused."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from exact.files.drafts import Draft, Unsupported
from exact.files.onnx import known
from exact.files.onnx.known import options, unpacked
from exact.nets.graph import Node

_DEFAULTS: dict[str, Any] = {"num_heads": 1, "scale": 0.0, "unidirectional": 0, "mask_filter_value": -10000.0}
"""The last is what onnxruntime adds to the score of a padding key."""
_CACHE_OPTIONS = ("sliding_window_cache", "kv_cache_bit_width", "k_quant_type", "v_quant_type")


def _by_head(draft: Draft, x: str, heads: int) -> str:
    return draft.add("Transpose", draft.reshaped(x, 0, 0, heads, -1), perm=(0, 2, 1, 3))


def _attend(draft: Draft, q: str, k: str, v: str, mask: str, output: str, scale: float, **more: Any) -> None:
    """From values by head, to a result by token."""
    if scale:
        more["scale"] = scale
    y = draft.add("Attention", q, k, v, mask, **more)
    by_token = draft.add("Transpose", y, perm=(0, 2, 1, 3))
    draft.add("Reshape", by_token, draft.integers([0, 0, -1], "shape"), outputs=[output])


def _offsets(draft: Draft, node: Node, q: str, k: str, padding: str, bias: str, given: dict[str, Any]) -> str:
    """What is added to the scores. A padding key keeps a tiny weight, as it does in onnxruntime."""

    def unless(allowed: str, value: float) -> str:
        both = (draft.constant(np.float32(number), "offset") for number in (0, value))
        return draft.add("CastLike", draft.add("Where", allowed, *both), q)

    terms, keys = [bias] if bias else [], known.places(draft, k, 2)
    if padding:
        shape, whole = draft.shape(padding), draft.add("Cast", padding, to=7)
        if (rank := len(shape or ())) in (2, 3):
            allowed = draft.add("Greater", whole, draft.integers(0, "zero"))
            allowed = draft.unsqueezed(allowed, *((1, 2) if rank == 2 else (1,)))
        elif rank == 1:  # each row's length; the longer forms fail to take this shape
            rows = draft.unsqueezed(known.size(draft, q, 0), 0)
            allowed = draft.add("Less", keys, draft.unsqueezed(draft.add("Reshape", whole, rows), 1, 2, 3))
        else:
            raise Unsupported(f"{node.op} with a mask of shape {shape}")
        terms.append(unless(allowed, given["mask_filter_value"]))
    if given["unidirectional"]:
        past = draft.add("Sub", known.size(draft, k, 2), known.size(draft, q, 2))
        queries = draft.unsqueezed(draft.add("Add", known.places(draft, q, 2), past), 1)
        terms.append(unless(draft.add("LessOrEqual", keys, queries), float(np.finfo(np.float32).min)))
    return draft.add("Sum", *terms) if terms else ""


def attention(draft: Draft, node: Node) -> None:
    x, w, bias, padding, past, added = unpacked(node, 6)
    unset = "do_rotary", "past_present_share_buffer", "rotary_embedding_dim"
    given = options(node, *unset, **_DEFAULTS, qkv_hidden_sizes=())
    packed = draft.add("MatMul", x, w)
    packed = draft.add("Add", packed, bias) if bias else packed
    lengths = given["qkv_hidden_sizes"]
    parts = known.parts(draft, packed, -1, 3, draft.integers(lengths, "split") if lengths else "")
    q, k, v = (_by_head(draft, part, given["num_heads"]) for part in parts)
    if past:
        k, v = (
            draft.add("Concat", draft.add("Gather", past, draft.integers(i, "index")), new, axis=2)
            for i, new in enumerate((k, v))
        )
    offsets = _offsets(draft, node, q, k, padding, added, given)
    _attend(draft, q, k, v, offsets, node.outputs[0], given["scale"])
    if len(node.outputs) > 1:
        draft.add("Concat", draft.unsqueezed(k, 0), draft.unsqueezed(v, 0), outputs=node.outputs[1:], axis=0)


def multi_head_attention(draft: Draft, node: Node) -> None:
    q, k, v, bias, padding, added, *past = unpacked(node, 8)
    given = options(node, **_DEFAULTS)
    rank = draft.rank(k) if v else None
    if rank not in (3, 4) or (rank == 4 and past[0]) or len(node.outputs) > 3:
        raise Unsupported("MultiHeadAttention with packed inputs, or with its scores as an output")
    parts, start = [q, k, v], draft.integers([0], "start")
    for i, part in enumerate(parts if rank == 3 else [q]):  # keys and values by head have their bias already
        if bias:
            end = draft.add("Add", start, draft.add("Shape", part, start=2))
            part, start = draft.add("Add", part, draft.add("Slice", bias, start, end)), end
        parts[i] = _by_head(draft, part, given["num_heads"])
    q = parts[0]
    k, v = (
        draft.add("Concat", *filter(None, (old, new)), outputs=node.outputs[i : i + 1], axis=2)
        for i, (old, new) in enumerate(zip(past, parts[1:], strict=True), 1)
    )
    offsets = _offsets(draft, node, q, k, padding, added, given)
    _attend(draft, q, k, v, offsets, node.outputs[0], given["scale"])


def rotary_embedding(draft: Draft, node: Node) -> None:
    x, positions, cos, sin = unpacked(node, 4)
    given = options(node, "is_packed_batching", interleaved=0, num_heads=0, rotary_embedding_dim=0, scale=1.0)
    shape, angles, rank = draft.shape(x), draft.shape(cos), draft.rank(positions)
    if given.pop("scale") != 1 or not shape or not angles or rank is None or None in (shape[-1], angles[-1]):
        raise Unsupported("RotaryEmbedding with a scale, or on sizes that are not known")
    if len(shape) == 3 and not given["rotary_embedding_dim"]:
        given["num_heads"] = shape[-1] // (2 * angles[-1])
    if rank < 2:  # the first token's position
        positions = draft.unsqueezed(draft.add("Add", positions, known.places(draft, x, -2)), 0)
    draft.add("RotaryEmbedding", x, cos, sin, positions, outputs=node.outputs, **given)


def group_query_attention(draft: Draft, node: Node) -> None:
    """A row's new tokens follow its past ones in the cache, and zeros follow them."""
    q, k, v, past_key, past_value, last, total, cos, sin, positions = unpacked(node, 10)
    given = options(
        node,
        *("smooth_softmax", "qk_output", *_CACHE_OPTIONS),
        num_heads=1,
        kv_num_heads=1,
        scale=0.0,
        softcap=0.0,
        local_window_size=-1,
        do_rotary=0,
        rotary_interleaved=0,
        causal=1,
        **dict.fromkeys(("q_norm_epsilon", "k_norm_epsilon", "qk_norm_epsilon")),
    )
    if not given["causal"]:
        raise Unsupported("GroupQueryAttention that is not causal")
    heads = [given["num_heads"], given["kv_num_heads"], given["kv_num_heads"]]
    if k:
        q, k, v = (_by_head(draft, x, count) for x, count in zip((q, k, v), heads, strict=True))
    else:
        q, k, v = known.parts(draft, _by_head(draft, q, sum(heads)), 1, 3, draft.integers(heads, "split"))
    count, zero = known.size(draft, q, 2), draft.integers(0, "zero")
    lengths = draft.add("Add", draft.add("Cast", last, to=7), draft.integers(1, "one"))
    lengths = draft.reshaped(lengths, -1, 1)
    before = draft.add("Max", draft.add("Sub", lengths, count), zero)  # 0 in a first prompt, padded or not
    places = draft.add("Add", before, known.places(draft, q, 2))
    if given["do_rotary"]:
        if not (angles := draft.shape(cos)) or angles[-1] is None:
            raise Unsupported("GroupQueryAttention on angles whose size is not known")
        turn = {"interleaved": given["rotary_interleaved"], "rotary_embedding_dim": 2 * angles[-1]}
        q, k = (draft.add("RotaryEmbedding", x, cos, sin, positions or places, **turn) for x in (q, k))
    room = draft.reshaped(draft.add("Cast", total, to=7))
    if past_key:
        room = draft.add("Max", room, known.size(draft, past_key, 2))
    slots = draft.add("Range", zero, room, draft.integers(1, "step"))
    k, v = (
        _cached(draft, old, new, slots, places, node.outputs[i : i + 1])
        for i, (old, new) in enumerate(((past_key, k), (past_value, v)), 1)
    )
    behind = draft.add("Sub", draft.unsqueezed(places, 1, 3), slots)
    allowed = draft.add("GreaterOrEqual", behind, zero)
    if (window := given["local_window_size"]) >= 0:
        allowed = draft.add("And", allowed, draft.add("Less", behind, draft.integers(window, "window")))
    _attend(draft, q, k, v, allowed, node.outputs[0], given["scale"], softcap=given["softcap"])


def _cached(draft: Draft, old: str, new: str, slots: str, places: str, outputs: Sequence[str]) -> str:
    """The cache, with the new tokens at places[row, token] and zeros after them."""
    first = draft.add("Gather", places, draft.integers([0], "index"), axis=1)
    index, zero = draft.add("Sub", slots, first), draft.integers(0, "zero")
    is_old, count = draft.add("Less", index, zero), known.size(draft, new, 2)
    index = draft.add("Min", index, count)  # one token of zeros follows the new ones
    pool = draft.add("Pad", new, draft.integers([0, 0, 0, 0, 0, 0, 1, 0], "pads"))
    if old:
        index = draft.add("Where", is_old, slots, draft.add("Add", index, known.size(draft, old, 2)))
        pool = draft.add("Concat", old, pool, axis=2)
    by_token = draft.add("Transpose", pool, perm=(0, 2, 1, 3))
    picked = draft.add("GatherND", by_token, draft.unsqueezed(index, 2), batch_dims=1)
    return draft.add("Transpose", picked, outputs=outputs, perm=(0, 2, 1, 3))
