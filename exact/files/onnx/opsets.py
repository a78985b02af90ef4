"""Rewrites a node of any opset as nodes of the newest, so that each operator has one meaning."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx import defs

from exact.files.drafts import Draft, Unsupported
from exact.files.onnx import casts, known
from exact.files.onnx.composites import COMPOSITES, hardmax
from exact.files.onnx.quantized import QUANTIZED
from exact.files.onnx.tensors import attribute_value
from exact.nets.graph import Node
from exact.nets.operators import OPERATORS

_OBSOLETE = {"broadcast", "consumed_inputs", "is_test", "output_sequence"}

_BECAME_INPUTS = {
    "Reshape": ("shape",),
    "Slice": ("starts", "ends", "axes"),
    "Split": ("split",),
    "Squeeze": ("axes",),
    "TopK": ("k",),
    "Unsqueeze": ("axes",),
    **{op: ("axes",) for op in OPERATORS if op.startswith("Reduce")},
}
"""Lists of integers that older opsets gave as attributes."""


def translate(draft: Draft, node: Node, version: int) -> None:
    node = replace(node, attributes={**_old_defaults(node.op, version), **node.attributes})
    if node.op in _REWRITES:
        _REWRITES[node.op](draft, node, version)
    else:
        _plain(draft, node)


@cache
def _old_defaults(op: str, version: int) -> dict[str, Any]:
    """The default attributes of this opset that are not those of the newest."""

    def defaults(schema: defs.OpSchema) -> dict[str, Any]:
        given = (a.default_value for a in schema.attributes.values())
        return {value.name: attribute_value(value, None) for value in given if value.name}

    if not defs.has(op, version):
        return {}
    newest = defaults(defs.get_schema(op))
    return {k: v for k, v in defaults(defs.get_schema(op, version)).items() if newest.get(k) != v}


def _plain(draft: Draft, node: Node) -> None:
    inputs, attributes = node.inputs, {k: v for k, v in node.attributes.items() if k not in _OBSOLETE}
    if any(name in attributes for name in _BECAME_INPUTS.get(node.op, ())):
        moved = ((name, attributes.pop(name, None)) for name in _BECAME_INPUTS[node.op])
        inputs = (inputs[0], *("" if v is None else draft.integers(np.ravel(v), name) for name, v in moved))
    draft.add(node.op, *inputs, outputs=node.outputs, **attributes)


def _literal(draft: Draft, name: str, values: NDArray[Any]) -> str:
    if (values != values).any():  # unlike a NaN among the weights, this one is meant
        draft.constants[name] = values
        return name
    return known.stored(draft, name, values)


def _constant(draft: Draft, node: Node, version: int) -> None:
    ((kind, value),) = node.attributes.items()
    dtype = {"value_int": np.int64, "value_float": np.float32}.get(kind.removesuffix("s"))
    _literal(draft, node.outputs[0], np.asarray(value, dtype))


def _constant_of_shape(draft: Draft, node: Node, version: int) -> None:
    value = np.reshape(np.asarray(node.attributes.get("value", np.float32(0))), ())
    name = _literal(draft, draft.name(f"{node.name}.value"), value)
    draft.add("Expand", name, *node.inputs, outputs=node.outputs)


def _dropout(draft: Draft, node: Node, version: int) -> None:
    x, ratio, training, *_ = (*node.inputs, "", "")
    off = any(name in draft.constants and not draft.constants[name].any() for name in (ratio, training))
    if (training and not off) or (version < 7 and not node.attributes.get("is_test")):
        raise Unsupported("Dropout in training mode")
    draft.add("Identity", x, outputs=node.outputs[:1])
    if len(node.outputs) > 1:
        draft.add("Expand", draft.constant(True, "kept"), draft.add("Shape", x), outputs=node.outputs[1:])


def _clip(draft: Draft, node: Node, version: int) -> None:
    x, *bounds = (*node.inputs, "", "")[:3]
    if version < 11:
        given = node.attributes
        bounds = [draft.constant(given[k], k) if k in given else "" for k in ("min", "max")]
    draft.add("Clip", x, *bounds, outputs=node.outputs)


def _pad(draft: Draft, node: Node, version: int) -> None:
    x, pads, value, *axes = (*node.inputs, "", "")[:4]
    if version < 11:
        pads = draft.integers(node.attributes["pads" if version > 1 else "paddings"], "pads")
        value = draft.constant(node.attributes.get("value", 0.0), "value")
    if value in draft.constants and not draft.constants[value].any():
        value = ""
    mode = node.attributes.get("mode", "constant")
    draft.add("Pad", x, pads, value, *axes, outputs=node.outputs, mode=mode)


def _softmax(draft: Draft, node: Node, version: int) -> None:
    """Before opset 13, softmax ran over all the axes from `axis` on."""
    if len(node.inputs) != 1:
        raise Unsupported(f"{node.op} with {len(node.inputs)} inputs")
    axis = node.attributes.get("axis", -1)
    add: Any = partial(hardmax, draft) if node.op == "Hardmax" else partial(draft.add, node.op)
    if version >= 13 or axis == -1 or draft.rank(node.inputs[0]) == axis + 1:
        add(*node.inputs, outputs=node.outputs, axis=axis)
    else:
        rows = add(draft.add("Flatten", *node.inputs, axis=axis), axis=-1)
        draft.add("Reshape", rows, draft.add("Shape", *node.inputs), outputs=node.outputs, allowzero=1)


def _from_axis(draft: Draft, x: str, other: str, axis: int) -> str:
    """`other`, with axes of size 1 after it, so that it meets x from this axis on."""
    outer, inner = draft.rank(x), draft.rank(other)
    if outer is None or inner is None:
        raise Unsupported("broadcasting by axis, on a value whose axes are not known")
    new = range(inner, outer - axis % max(outer, 1))
    return draft.unsqueezed(other, *new) if new else other


def _binary(draft: Draft, node: Node, version: int) -> None:
    """Before opset 7, an attribute could say at which axis the second operand starts."""
    if version < 7 and "axis" in node.attributes:
        a, b = node.inputs
        node = replace(node, inputs=(a, _from_axis(draft, a, b, node.attributes["axis"])), attributes={})
    _plain(draft, node)


def _prelu(draft: Draft, node: Node, version: int) -> None:
    """Before opset 7, a slope with one axis ran over the channels."""
    x, slope = node.inputs
    if version < 7 and np.ndim(draft.constants.get(slope, ())) == 1:
        slope = _from_axis(draft, x, slope, 1)
    _plain(draft, replace(node, inputs=(x, slope)))


def _batch_norm(draft: Draft, node: Node, version: int) -> None:
    attributes = dict(node.attributes)
    gives_statistics = len(node.outputs) > 1 and not attributes.get("training_mode")
    if gives_statistics or not attributes.get("is_test", version >= 7):
        raise Unsupported("BatchNormalization in training mode before opset 14")
    if not attributes.pop("spatial", 1) and np.ndim(draft.constants.get(node.inputs[1], [[]])) != 1:
        raise Unsupported("BatchNormalization with spatial=0")
    _plain(draft, replace(node, attributes=attributes))


def _group_norm(draft: Draft, node: Node, version: int) -> None:
    if version < 21:
        raise Unsupported("GroupNormalization before opset 21")
    casts.staged(draft, node, version)


def _average_pool(draft: Draft, node: Node, version: int) -> None:
    given = node.attributes
    if given.get("ceil_mode") and given.get("count_include_pad"):  # the specification has two readings
        node = replace(node, attributes={**given, "reading": int(max(given.get("dilations") or [1]) > 1)})
    _plain(draft, node)


def _concat(draft: Draft, node: Node, version: int) -> None:
    _plain(draft, replace(node, attributes={"axis": 1, **node.attributes}) if version < 4 else node)


def _resize(draft: Draft, node: Node, version: int) -> None:
    """Before opset 11, coordinates were asymmetric, and a shrinking axis took the next element up."""
    if node.op == "Resize" and version >= 11:  # an empty constant stands for an input that is left out
        x, *rest = node.inputs
        given = ("" if np.size(draft.constants.get(name, 0)) == 0 else name for name in rest)
        return _plain(draft, replace(node, inputs=(x, *given)))
    x, scales = (*node.inputs, "")[:2]
    scales = scales or draft.constant(np.float32(node.attributes["scales"]), "scales")
    mode, rounding = node.attributes.get("mode", "nearest"), "floor"
    if node.op == "Resize" and mode == "nearest":
        if (factors := draft.constants.get(scales)) is None or factors.min() < 1 < factors.max():
            raise Unsupported("Resize before opset 11 that may both shrink and grow")
        rounding = "ceil" if factors.min() < 1 else "floor"
    rules = {"mode": mode, "nearest_mode": rounding, "coordinate_transformation_mode": "asymmetric"}
    _plain(draft, replace(node, op="Resize", inputs=(x, "", scales), attributes=rules))


_REWRITES: dict[str, Callable[[Draft, Node, int], None]] = {
    **dict.fromkeys(("Add", "Sub", "Mul", "Div", "Pow"), _binary),
    **dict.fromkeys(("And", "Or", "Xor", "Equal", "Greater", "Less"), _binary),
    **dict.fromkeys(("Attention", "LayerNormalization", "RMSNormalization"), casts.staged),
    **COMPOSITES,
    **QUANTIZED,
    "AveragePool": _average_pool,
    "BatchNormalization": _batch_norm,
    "Cast": casts.cast,
    "CastLike": casts.cast_like,
    "Clip": _clip,
    "Concat": _concat,
    "Constant": _constant,
    "ConstantOfShape": _constant_of_shape,
    "Dropout": _dropout,
    "GroupNormalization": _group_norm,
    "Hardmax": _softmax,
    "LogSoftmax": _softmax,
    "Pad": _pad,
    "PRelu": _prelu,
    "Resize": _resize,
    "Scatter": lambda draft, node, version: _plain(draft, replace(node, op="ScatterElements")),
    "Softmax": _softmax,
    "Upsample": _resize,
}

SUPPORTED = sorted(op for op in {*OPERATORS, *_REWRITES} if defs.has(op))
"""The operators of ONNX's default domain that load, besides those that it defines by a function."""
