"""A normalisation works in its `stash_type`. Where that is narrower than its input, the graph casts to it."""

from dataclasses import replace

from exact.files.drafts import Draft
from exact.formats import Format
from exact.nets.graph import Graph, Node
from exact.nets.operators.discrete import REAL_TYPES

STASHING = "GroupNormalization", "LayerNormalization", "RMSNormalization"


def add_norm(draft: Draft, node: Node) -> None:
    attributes = dict(node.attributes)
    stash = attributes.pop("stash_type", 1)
    if not _narrows(draft, node.inputs[0], stash):
        draft.add(node.op, *node.inputs, outputs=node.outputs, **attributes)
        return
    inputs = [name and draft.add("Cast", name, to=stash) for name in node.inputs]
    outputs = draft.name(f"{draft.place}.stashed"), *node.outputs[1:]
    result = draft.add(node.op, *inputs, outputs=outputs, **attributes)
    draft.nodes[-1] = replace(draft.nodes[-1], name=result)
    draft.add("CastLike", result, node.inputs[0], outputs=node.outputs[:1])


def _narrows(draft: Draft, x: str, stash: int) -> bool:
    if draft.unsupported or stash not in REAL_TYPES:
        return False
    dtype = Graph(draft.inputs, tuple(draft.nodes), draft.constants, (x,), draft.types).pruned().dtypes.get(x)
    return dtype in REAL_TYPES.values() and not Format.of(REAL_TYPES[stash]).holds(Format.of(dtype))
