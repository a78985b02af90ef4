"""Operators for which ONNX gives no function, written as other operators."""

from collections.abc import Callable

from exact.files.drafts import Draft, Unsupported
from exact.files.onnx import known
from exact.files.onnx.known import options, unpacked
from exact.nets.graph import Node


def _index(draft: Draft, x: str, axis: int) -> str:
    """Each element's own index along the axis."""
    ones = draft.add("Expand", draft.integers(1, "one"), draft.add("Shape", x))
    return draft.add("CumSum", ones, draft.integers(axis, "axis"), exclusive=1)


def hardmax(draft: Draft, x: str, *, axis: int, outputs: tuple[str, ...] = ()) -> str:
    best = draft.add("Equal", _index(draft, x, axis), draft.add("ArgMax", x, axis=axis))
    return draft.add("CastLike", best, x, outputs=outputs)


def _one_hot(draft: Draft, node: Node, version: int) -> None:
    axis, zero = options(node, axis=-1)["axis"], draft.integers(0, "zero")
    indices, depth = (draft.add("Cast", name, to=7) for name in unpacked(node, 3)[:2])
    if version >= 11:
        from_the_end = draft.add("Less", indices, zero)
        indices = draft.add("Where", from_the_end, draft.add("Add", indices, depth), indices)
    indices = draft.unsqueezed(indices, axis)
    classes = draft.add("Range", zero, draft.add("Squeeze", depth), draft.integers(1, "step"))
    hot = draft.add("Equal", indices, known.along(draft, classes, indices, axis))
    draft.add("Gather", node.inputs[2], draft.add("Cast", hot, to=7), outputs=node.outputs)


def _eye_like(draft: Draft, node: Node, version: int) -> None:
    (x,), given = unpacked(node, 1), options(node, k=0, dtype=0)
    offsets = draft.add("Sub", _index(draft, x, 1), _index(draft, x, 0))
    diagonal = draft.add("Equal", offsets, draft.integers(given["k"], "k"))
    if given["dtype"]:
        draft.add("Cast", diagonal, outputs=node.outputs, to=given["dtype"])
    else:
        draft.add("CastLike", diagonal, x, outputs=node.outputs)


def _compress(draft: Draft, node: Node, version: int) -> None:
    (x, condition), axis = unpacked(node, 2), options(node, axis=None)["axis"]
    places = draft.add("Gather", draft.add("NonZero", condition), draft.integers(0, "index"))
    source = draft.reshaped(x, -1) if axis is None else x
    draft.add("Gather", source, places, outputs=node.outputs, axis=axis or 0)


def _reverse_sequence(draft: Draft, node: Node, version: int) -> None:
    (x, lengths), given = unpacked(node, 2), options(node, batch_axis=1, time_axis=0)
    lengths, time = known.along(draft, lengths, x, given["batch_axis"]), _index(draft, x, given["time_axis"])
    mirrored = draft.add("Sub", draft.add("Sub", lengths, draft.integers(1, "one")), time)
    places = draft.add("Where", draft.add("Less", time, lengths), mirrored, time)
    draft.add("GatherElements", x, places, outputs=node.outputs, axis=given["time_axis"])


def _tensor_scatter(draft: Draft, node: Node, version: int) -> None:
    (cache, update, starts), given = unpacked(node, 3), options(node, axis=-2, mode="linear")
    places = _index(draft, update, axis := given["axis"])
    if starts:
        places = draft.add("Add", places, known.along(draft, starts, update, 0))
    if given["mode"] == "circular":
        places = draft.add("Mod", places, known.size(draft, cache, axis))
    elif given["mode"] != "linear":
        raise Unsupported(f"TensorScatter with mode {given['mode']}")
    draft.add("ScatterElements", cache, places, update, outputs=node.outputs, axis=axis)


def normalized(draft: Draft, x: str, norm: str, axis: int, outputs: tuple[str, ...]) -> None:
    """x over its norm along the axis. Where that is zero, x is left as it is."""
    size = draft.add(norm, x, draft.integers([axis], "axes"))
    zero, one = (draft.constant(value, "number") for value in (0.0, 1.0))
    draft.add("Div", x, draft.add("Where", draft.add("Equal", size, zero), one, size), outputs=outputs)


def _lp_normalization(draft: Draft, node: Node, version: int) -> None:
    (x,), given = unpacked(node, 1), options(node, axis=-1, p=2)
    if given["p"] not in (1, 2):
        raise Unsupported(f"{node.op} with p={given['p']}")
    normalized(draft, x, f"ReduceL{given['p']:.0f}", given["axis"], node.outputs)


COMPOSITES: dict[str, Callable[[Draft, Node, int], None]] = {
    "Compress": _compress,
    "EyeLike": _eye_like,
    "LpNormalization": _lp_normalization,
    "OneHot": _one_hot,
    "ReverseSequence": _reverse_sequence,
    "TensorScatter": _tensor_scatter,
}
