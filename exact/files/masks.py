"""Gives attention masks of −inf their meaning without infinities: a softmax that leaves those elements out.

A value that may hold −inf becomes a finite one, with a new name, and truth values that broadcast to its shape
and say where. −inf that reaches anything but a softmax has no real meaning, and is refused.
"""

from collections.abc import Iterable
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from exact.errors import ExactError
from exact.nets.graph import Node
from exact.nets.operators import OPERATORS
from exact.nets.operators.discrete import REAL_TYPES
from exact.rational.reading import is_float

if TYPE_CHECKING:
    from exact.files.drafts import Draft


def remove_infinities(draft: "Draft", outputs: Iterable[str]) -> None:
    finite: dict[str, str] = {}
    masks: dict[str, str] = {}
    for name, values in list(draft.constants.items()):
        if is_float(values.dtype) and (masked := values == -np.inf).any():
            draft.place = name
            finite[name] = draft.constant(np.where(masked, np.zeros_like(values), values), "finite")
            masks[finite[name]] = draft.constant(masked, "masked")
    if not masks:
        return
    nodes, draft.nodes = draft.nodes, []
    for node in nodes:
        draft.place = node.name
        node = replace(node, inputs=tuple(finite.get(name, name) for name in node.inputs))
        read = node.inputs[:1] if node.op == "CastLike" else node.inputs
        if masks.keys().isdisjoint(read) or node.op in ("Shape", "Size"):
            draft.nodes.append(node)
        elif node.op == "Softmax":
            draft.nodes.append(replace(node, inputs=(node.inputs[0], masks[node.inputs[0]])))
        else:
            finite.update({name: draft.name(f"{name}.finite") for name in node.outputs})
            draft.nodes.append(node := replace(node, outputs=tuple(finite[name] for name in node.outputs)))
            masks.update(zip(node.outputs, _masks_after(draft, node, masks), strict=True))
    if infinite := [name for name in outputs if name in finite]:
        raise _refusal(f"the output {infinite[0]}")


def _masks_after(draft: "Draft", node: Node, masks: dict[str, str]) -> list[str]:
    def mask(name: str) -> str:
        return masks.get(name) or draft.constant(False, "unmasked")

    def is_positive(name: str) -> bool:
        return name in draft.constants and bool((draft.constants[name] > 0).all())

    inputs, own = node.inputs, [masks[name] for name in node.inputs if name in masks]
    if node.op == "Add":
        return [draft.add("Or", *own)] if len(own) > 1 else own
    if node.op == "Where" and inputs[0] not in masks:
        yes = draft.add("And", inputs[0], mask(inputs[1]))  # onnxruntime has no Where of truth values
        return [draft.add("Or", yes, draft.add("And", draft.add("Not", inputs[0]), mask(inputs[2])))]
    if (
        (node.op == "Cast" and node.attributes["to"] in REAL_TYPES)
        or node.op == "CastLike"
        or (node.op in ("Div", "Mul") and len(own) == 1 and is_positive(inputs[1]))
    ):
        return own[:1]
    if OPERATORS[node.op].kind != "layout":
        raise _refusal(f"node {node.label}")
    moved = range(len(inputs)) if node.op == "Concat" else (0, 2) if node.op == "Pad" else (0,)
    given = (
        draft.add("Expand", mask(name), draft.add("Shape", name)) if name and i in moved else name
        for i, name in enumerate(inputs)
    )
    results = [draft.name(f"{name}.masked") for name in node.outputs]
    draft.add(node.op, *given, outputs=results, **node.attributes)
    return results


def _refusal(place: str) -> ExactError:
    return ExactError(
        f"-inf reaches {place}, and has an exact meaning only as the mask of a Softmax; "
        "use the least float in its place"
    )
