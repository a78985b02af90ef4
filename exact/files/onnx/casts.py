"""Casts, and the attributes that give part of an operator a type of its own."""

from dataclasses import replace

from exact.files.drafts import Draft, Unsupported
from exact.files.onnx import known
from exact.files.onnx.known import NARROW_INTEGERS, options, unpacked
from exact.formats import Format
from exact.formats.integers import Integers
from exact.nets.graph import Node
from exact.nets.operators.discrete import REAL_TYPES, TYPE_NUMBERS, WORKING_TYPES
from exact.nets.operators.traits import is_real_type

_NUMBERS = TYPE_NUMBERS | {name: number for number, name in NARROW_INTEGERS.items()}


def cast(draft: Draft, node: Node, version: int) -> None:
    (x,), given = unpacked(node, 1), options(node, to=0, saturate=1, round_mode="up")
    if (to := given["to"]) in NARROW_INTEGERS:
        return _wrapped(draft, x, NARROW_INTEGERS[to], node.outputs[0])
    if to in REAL_TYPES and to not in WORKING_TYPES and given["saturate"]:
        largest = float(Format.of(REAL_TYPES[to]).largest)
        x = x if is_real_type(known.dtype(draft, x)) else draft.add("Cast", x, to=TYPE_NUMBERS["float32"])
        x = draft.add("Clip", x, draft.constant(-largest, "min"), draft.constant(largest, "max"))
    draft.add("Cast", x, outputs=node.outputs, to=to)


def _wrapped(draft: Draft, x: str, dtype: str, output: str) -> None:
    """An integer keeps its low bits. A float is cut, and gives 0 out of range, where ONNX defines nothing."""
    element = Integers(int(dtype[-1]), signed=not dtype.startswith("u"))
    least, span = draft.integers(element.least, "least"), draft.integers(2**element.bits, "span")
    whole = draft.add("Cast", x, to=TYPE_NUMBERS["int64"])
    low = draft.add("Add", draft.add("Mod", draft.add("Sub", whole, least), span), least)
    if is_real_type(known.dtype(draft, x)):
        low = draft.add("Where", draft.add("Equal", low, whole), low, draft.integers(0, "zero"))
    draft.add("Cast", low, outputs=[output], to=TYPE_NUMBERS["int8"])
    draft.types[output] = dtype


def cast_like(draft: Draft, node: Node, version: int) -> None:
    x, like = unpacked(node, 2)
    if (dtype := known.dtype(draft, like)) in _NUMBERS:
        attributes = {**node.attributes, "to": _NUMBERS[dtype]}
        cast(draft, replace(node, inputs=(x,), attributes=attributes), version)
    elif dtype:
        raise Unsupported(f"CastLike to {dtype}")
    else:
        draft.add("CastLike", x, like, outputs=node.outputs)


def staged(draft: Draft, node: Node, version: int) -> None:
    """The attribute is kept only where it is not the operand's own type, which a recipe may replace."""
    key, usual = ("softmax_precision", 0) if node.op == "Attention" else ("stash_type", 1)
    attributes = dict(node.attributes)
    if (number := attributes.pop(key, usual)) and number not in WORKING_TYPES:
        raise Unsupported(f"{node.op} with {key} {number}")
    if number and node.inputs and known.dtype(draft, node.inputs[0]) not in ("", WORKING_TYPES[number]):
        attributes[key] = number
    draft.add(node.op, *node.inputs, outputs=node.outputs, **attributes)
