"""PyTorch's layers, as nodes. Each function takes the draft, then the arguments that PyTorch's takes."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from torch import nn
from torch.nn import functional

from exact.errors import ExactError
from exact.files.drafts import Draft, Unsupported
from exact.files.torch.values import Ref, each, node, rank, real, whole

_EVAL = "is in training mode; call model.eval() first"


def linear(draft: Draft, input: Ref, weight: Ref, bias: Ref | None = None) -> Ref:
    if all(name in draft.constants for name in (weight, bias) if name) and draft.rank(weight) == 2:
        return node(draft, "Dense", input, weight, bias)
    product = node(draft, "MatMul", input, node(draft, "Transpose", weight))
    return node(draft, "Add", product, bias) if bias else product


def convolution(n: int) -> Callable[..., Ref]:
    def call(
        draft: Draft,
        input: Ref,
        weight: Ref,
        bias: Ref | None = None,
        stride: Any = 1,
        padding: Any = 0,
        dilation: Any = 1,
        groups: int = 1,
    ) -> Ref:
        pads: dict[str, Any] = {"auto_pad": "SAME_UPPER"} if padding == "same" else {}
        if not isinstance(padding, str):
            pads = {"pads": each(padding, n) * 2}
        moves = {"strides": each(stride, n), "dilations": each(dilation, n)}
        return node(draft, "Conv", input, weight, bias, group=groups, **moves, **pads)

    return call


def _window(n: int, kernel_size: Any, stride: Any, padding: Any, ceil_mode: bool) -> dict[str, Any]:
    return {
        "kernel_shape": each(kernel_size, n),
        "strides": each(stride or kernel_size, n),
        "pads": each(padding, n) * 2,
        "ceil_mode": int(ceil_mode),
    }


def max_pool(n: int) -> Callable[..., Ref]:
    def call(
        draft: Draft,
        input: Ref,
        kernel_size: Any,
        stride: Any = None,
        padding: Any = 0,
        dilation: Any = 1,
        ceil_mode: bool = False,
        return_indices: bool = False,
    ) -> Ref:
        if return_indices:
            raise Unsupported("a max pool with return_indices")
        window = _window(n, kernel_size, stride, padding, ceil_mode)
        return node(draft, "MaxPool", input, dilations=each(dilation, n), **window)

    return call


def average_pool(n: int) -> Callable[..., Ref]:
    def call(
        draft: Draft,
        input: Ref,
        kernel_size: Any,
        stride: Any = None,
        padding: Any = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
        divisor_override: int | None = None,
    ) -> Ref:
        if divisor_override:
            raise Unsupported("an average pool with divisor_override")
        window = _window(n, kernel_size, stride, padding, ceil_mode)
        return node(draft, "AveragePool", input, count_include_pad=int(count_include_pad), **window)

    return call


def adaptive_pool(op: str, n: int) -> Callable[..., Ref]:
    def call(draft: Draft, input: Ref, output_size: Any, return_indices: bool = False) -> Ref:
        wanted = each(output_size, n)
        if return_indices or rank(draft, input) != n + 2:
            raise Unsupported("an adaptive pool with return_indices, or without a batch axis")
        if set(wanted) == {1}:
            return node(draft, f"Global{op}", input)
        pairs = list(zip((draft.shape(input) or ())[2:], wanted, strict=True))
        if any(size is None or size % count for size, count in pairs):
            raise Unsupported("an adaptive pool whose windows may differ in size")
        kernel = tuple(size // count for size, count in pairs)
        return node(draft, op, input, kernel_shape=kernel, strides=kernel)

    return call


def _affine(draft: Draft, shape: Any, weight: Ref | None, bias: Ref | None) -> tuple[Ref, Ref]:
    """With ones and zeros for what is left out."""
    if not (weight and bias) and None in shape:
        raise Unsupported("a normalisation over an unknown number of channels")
    return (
        weight or Ref(draft.constant(np.ones(shape), "weight")),
        bias or Ref(draft.constant(np.zeros(shape), "bias")),
    )


def _channels(draft: Draft, x: Ref) -> tuple[int | None, ...]:
    return (draft.shape(x) or (None, None))[1:2]


def batch_norm(
    draft: Draft,
    input: Ref,
    running_mean: Ref | None,
    running_var: Ref | None,
    weight: Ref | None = None,
    bias: Ref | None = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Ref:
    if training and running_mean:
        raise ExactError(f"{draft.place} {_EVAL}")
    shape = draft.shape(known) if (known := running_mean or weight) else _channels(draft, input)
    scale, shift = _affine(draft, shape, weight, bias)
    if training:  # it keeps no statistics, and uses those of the batch
        return node(
            draft, "BatchNormalization", input, scale, shift, shift, scale, epsilon=eps, training_mode=1
        )
    return node(
        draft, "BatchNormalization", input, scale, shift, running_mean, running_var, epsilon=float(eps)
    )


def group_norm(
    draft: Draft,
    input: Ref,
    num_groups: int,
    weight: Ref | None = None,
    bias: Ref | None = None,
    eps: float = 1e-5,
) -> Ref:
    parts = _affine(draft, draft.shape(weight) if weight else _channels(draft, input), weight, bias)
    return node(draft, "GroupNormalization", input, *parts, num_groups=num_groups, epsilon=float(eps))


def instance_norm(
    draft: Draft,
    input: Ref,
    *,
    weight: Ref | None,
    bias: Ref | None,
    eps: float,
    use_input_stats: bool,
    **_: Any,
) -> Ref:
    if not use_input_stats:
        raise Unsupported("instance_norm with stored statistics")
    parts = _affine(draft, draft.shape(weight) if weight else _channels(draft, input), weight, bias)
    return node(draft, "InstanceNormalization", input, *parts, epsilon=float(eps))


def batched(draft: Draft, input: Ref, axes: int) -> Ref:
    """For a layer that would take a tensor with one axis fewer as having no batch axis."""
    if rank(draft, input) != axes:
        raise Unsupported("a layer whose input has no batch axis")
    return input


def layer_norm(
    draft: Draft,
    input: Ref,
    normalized_shape: Any,
    weight: Ref | None = None,
    bias: Ref | None = None,
    eps: float = 1e-5,
) -> Ref:
    shape = each(normalized_shape, 1)
    scale = weight or Ref(draft.constant(np.ones(shape), "weight"))
    return node(draft, "LayerNormalization", input, scale, bias, axis=-len(shape), epsilon=float(eps))


def rms_norm(
    draft: Draft, input: Ref, normalized_shape: Any, weight: Ref | None = None, eps: float | None = None
) -> Ref:
    shape = each(normalized_shape, 1)
    if eps is None:
        if (dtype := next(iter(draft.types.values()))) not in ("float32", "float64"):
            raise Unsupported(f"an RMSNorm in {dtype} that does not state its eps")
        eps = float(np.finfo(dtype).eps)
    scale = weight or Ref(draft.constant(np.ones(shape), "weight"))
    return node(draft, "RMSNormalization", input, scale, axis=-len(shape), epsilon=float(eps))


def dropout(draft: Draft, input: Ref, p: float = 0.5, training: bool = True) -> Ref:
    if training and p:
        raise ExactError(f"{draft.place} {_EVAL}")
    return input


def embedding(
    draft: Draft, input: Ref, weight: Ref, padding_idx: Any = None, max_norm: Any = None, *_: Any, **__: Any
) -> Ref:
    if max_norm is not None:
        raise Unsupported("an embedding with max_norm")
    if input in draft.inputs:
        draft.types[input] = "int64"
    return Ref(draft.add("Gather", weight, input))


def attention(
    draft: Draft,
    query: Ref,
    key: Ref,
    value: Ref,
    attn_mask: Any = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
) -> Ref:
    if dropout_p or (attn_mask is not None and attn_mask not in draft.constants):
        raise Unsupported("attention with dropout or a computed mask")
    n = rank(draft, key)
    scores = node(draft, "MatMul", query, node(draft, "Transpose", key, perm=(*range(n - 2), n - 1, n - 2)))
    if scale is None:
        width = draft.add("Cast", draft.add("Shape", query, start=-1), to=1)
        scores = node(draft, "Div", scores, node(draft, "Sqrt", Ref(width)))
    else:
        scores = node(draft, "Mul", scores, scale)
    if is_causal:
        square = draft.add("Expand", draft.constant(True, "true"), draft.add("Shape", scores, start=-2))
        scores = masked_fill(draft, scores, Ref(draft.add("Trilu", square, whole(draft, 1))), -math.inf)
    if attn_mask is not None and draft.constants[attn_mask].dtype == bool:  # true takes part
        scores = node(draft, "Where", attn_mask, scores, -math.inf)
    elif attn_mask is not None:
        scores = node(draft, "Add", scores, attn_mask)
    return node(draft, "MatMul", node(draft, "Softmax", scores), value)


def masked_fill(draft: Draft, input: Ref, mask: Ref, value: Any) -> Ref:
    return Ref(draft.add("Where", draft.add("Cast", mask, to=9), real(draft, value), input))


def _batch_norm_layer(self: Any, input: Any) -> Any:
    training = self.training or self.running_mean is None
    parts = self.running_mean, self.running_var, self.weight, self.bias
    return functional.batch_norm(input, *parts, training=training, eps=self.eps)


def _instance_norm_layer(self: Any, input: Any) -> Any:
    input = input.batched(3 + isinstance(self, nn.InstanceNorm2d) + 2 * isinstance(self, nn.InstanceNorm3d))
    if self.track_running_stats:
        return _batch_norm_layer(self, input)
    return functional.instance_norm(input, weight=self.weight, bias=self.bias, eps=self.eps)


def _attention_layer(
    self: Any, query: Any, key: Any, value: Any, need_weights: bool = True, **options: Any
) -> Any:
    options.pop("average_attn_weights", None)
    masked = any(option is not None and option is not False for option in options.values())
    if masked or self.in_proj_weight is None or self.bias_k is not None or self.add_zero_attn:
        raise ExactError(
            "MultiheadAttention has masks, extra keys or unequal widths; export it to ONNX and load that"
        )
    width, order = self.embed_dim, (0, 2, 1, 3) if self.batch_first else (1, 2, 0, 3)

    def heads(i: int, x: Any) -> Any:
        rows = slice(i * width, (i + 1) * width)
        bias = None if self.in_proj_bias is None else self.in_proj_bias[rows]
        return (
            functional.linear(x, self.in_proj_weight[rows], bias)
            .unflatten(2, (self.num_heads, -1))
            .permute(order)
        )

    q, k, v = (heads(i, x) for i, x in enumerate((query, key, value)))
    weights = (q @ k.transpose(2, 3) / math.sqrt(q.size(3))).softmax(-1)
    mixed = functional.dropout(weights, self.dropout, self.training) @ v
    merged = mixed.permute((0, 2, 1, 3) if self.batch_first else (2, 0, 1, 3)).flatten(2)
    return self.out_proj(merged), weights.mean(1) if need_weights else None


def _encoder_layer(self: Any, src: Any) -> Any:
    def attend(x: Any) -> Any:
        return self.dropout1(self.self_attn(x, x, x, need_weights=False)[0])

    def feed(x: Any) -> Any:
        return self.dropout2(self.linear2(self.dropout(self.activation(self.linear1(x)))))

    for norm, block in ((self.norm1, attend), (self.norm2, feed)):
        src = src + block(norm(src)) if self.norm_first else norm(src + block(src))
    return src


def _encoder(self: Any, src: Any) -> Any:
    for layer in self.layers:
        src = layer(src)
    return src if self.norm is None else self.norm(src)


STAND_INS: dict[Any, Callable[..., Any]] = {
    nn.BatchNorm1d.forward: _batch_norm_layer,
    nn.InstanceNorm1d.forward: _instance_norm_layer,
    nn.MultiheadAttention.forward: _attention_layer,
    nn.TransformerEncoderLayer.forward: _encoder_layer,
    nn.TransformerEncoder.forward: _encoder,
}
"""Each `forward` that branches on its input, and so cannot be traced, with one of the same meaning."""
