"""onnxruntime's fused operators, written as the nodes that they stand for."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from exact.files.drafts import Draft, Unsupported
from exact.files.onnx import fused_attention, known, quantized
from exact.files.onnx.casts import staged
from exact.files.onnx.known import options, unpacked
from exact.nets.graph import Node
from exact.nets.operators.operands import single

_SMALL_EPSILON = single(1e-12)
_PARAMETERS = {
    **dict.fromkeys(("Relu", "Sigmoid", "Softplus", "Softsign", "Tanh", "HardSwish"), ()),
    **dict.fromkeys(("Elu", "LeakyRelu"), ("alpha",)),
    "HardSigmoid": ("alpha", "beta"),
    "Selu": ("alpha", "gamma"),
    "Clip": ("min", "max"),
}
"""The activations that are fused into products, with their parameters in order."""


def _plus(draft: Draft, x: str, *terms: str) -> str:
    for term in filter(None, terms):
        x = draft.add("Add", x, term)
    return x


def _activated(draft: Draft, node: Node, x: str, activation: str, given: dict[str, Any]) -> None:
    if activation and activation not in _PARAMETERS:
        raise Unsupported(f"{node.op} with activation {activation}")
    if activation == "Clip":
        bounds = (draft.constant(given[end], "number") if end in given else "" for end in ("min", "max"))
        draft.add("Clip", x, *bounds, outputs=node.outputs)
    else:
        draft.add(activation or "Identity", x, outputs=node.outputs, **given)


def _conv(draft: Draft, node: Node) -> None:
    x, w, bias, residual = unpacked(node, 4)
    attributes = dict(node.attributes)
    activation, values = attributes.pop("activation", ""), attributes.pop("activation_params", ())
    y = _plus(draft, draft.add("Conv", x, w, bias, **attributes), residual)
    _activated(draft, node, y, activation, dict(zip(_PARAMETERS.get(activation, ()), values, strict=False)))


def _gemm(draft: Draft, node: Node) -> None:
    own = dict(node.attributes)
    activation = own.pop("activation", "")
    given = {k.removeprefix("activation_"): own.pop(k) for k in list(own) if k.startswith("activation_")}
    _activated(draft, node, draft.add("Gemm", *node.inputs, **own), activation, given)


def _matmul(draft: Draft, node: Node) -> None:
    given = options(node, alpha=1.0, transA=0, transB=0, transBatchA=0, transBatchB=0)
    factors = []
    for x, side in zip(unpacked(node, 2), "AB", strict=True):
        if given[f"trans{side}"] or given[f"transBatch{side}"]:
            if (rank := draft.rank(x)) is None:
                raise Unsupported(f"{node.op} on a value whose axes are not known")
            axes = [*range(1, rank - 1), 0, rank - 1] if given[f"transBatch{side}"] else [*range(rank)]
            if given[f"trans{side}"]:
                axes[-2:] = axes[-2:][::-1]
            x = draft.add("Transpose", x, perm=tuple(axes))
        factors.append(x)
    if given["alpha"] == 1:
        draft.add("MatMul", *factors, outputs=node.outputs)
    else:
        y = draft.add("MatMul", *factors)
        draft.add("Mul", y, draft.constant(given["alpha"], "number"), outputs=node.outputs)


def _gelu(approximate: str) -> Callable[[Draft, Node], None]:
    def rewrite(draft: Draft, node: Node) -> None:
        options(node)
        draft.add("Gelu", _plus(draft, *unpacked(node, 2)), outputs=node.outputs, approximate=approximate)

    return rewrite


def _quick_gelu(draft: Draft, node: Node) -> None:
    draft.add("Swish", *node.inputs, outputs=node.outputs, **options(node, alpha=single(1.702)))


def _simplified_norm(draft: Draft, node: Node) -> None:
    staged(draft, replace(node, op="RMSNormalization"), 0)


def _skip_norm(op: str, parameters: int) -> Callable[[Draft, Node], None]:
    """The fourth result is the sum. The second and third, which are for training, are never made."""

    def rewrite(draft: Draft, node: Node) -> None:
        x, skip, *weights, bias = unpacked(node, 3 + parameters)
        total = draft.add("Add", _plus(draft, x, bias), skip, outputs=node.outputs[3:])
        draft.add(op, total, *weights, outputs=node.outputs[:1], **options(node, epsilon=_SMALL_EPSILON))

    return rewrite


def _embedding_norm(draft: Draft, node: Node) -> None:
    tokens, segments, words, places, kinds, scale, shift, mask, positions = unpacked(node, 9)
    epsilon = options(node, epsilon=_SMALL_EPSILON, mask_index_type=1)["epsilon"]
    positions = positions or known.places(draft, tokens, 1)
    terms = [draft.add("Gather", words, tokens), draft.add("Gather", places, positions)]
    if segments:
        terms.append(draft.add("Gather", kinds, segments))
    total = draft.add("Add", _plus(draft, *terms[:-1]), terms[-1], outputs=node.outputs[2:])
    draft.add("LayerNormalization", total, scale, shift, outputs=node.outputs[:1], epsilon=epsilon)
    if len(node.outputs) > 1:  # how many ones each row of the mask holds, and 0 without a mask
        one = draft.constant(np.int32(1), "one")
        ones = draft.add("Equal", mask, one) if mask else draft.add("Less", tokens, tokens)
        counted = draft.add("Cast", ones, to=6)
        draft.add("ReduceSum", counted, draft.integers([1], "axes"), outputs=node.outputs[1:2], keepdims=0)


_MICROSOFT: dict[str, Callable[[Draft, Node], None]] = {
    "Attention": fused_attention.attention,
    "BiasGelu": _gelu("none"),
    "EmbedLayerNormalization": _embedding_norm,
    "FastGelu": _gelu("tanh"),
    "FusedConv": _conv,
    "FusedGemm": _gemm,
    "FusedMatMul": _matmul,
    "Gelu": _gelu("none"),
    "GroupQueryAttention": fused_attention.group_query_attention,
    "MultiHeadAttention": fused_attention.multi_head_attention,
    "QuickGelu": _quick_gelu,
    "RotaryEmbedding": fused_attention.rotary_embedding,
    "SkipLayerNormalization": _skip_norm("LayerNormalization", 2),
    "SkipSimplifiedLayerNormalization": _skip_norm("RMSNormalization", 1),
    "TransposeMatMul": _matmul,
    **quantized.OF_ONNXRUNTIME,
}
FUSED = {
    "SimplifiedLayerNormalization": _simplified_norm,
    **{f"com.microsoft.{op}": rewrite for op, rewrite in _MICROSOFT.items()},
}
