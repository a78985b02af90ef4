"""Edits of the graph itself: masks, bounds, inputs and whole operators. They have no slope."""

from collections.abc import Iterator
from functools import partial
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import NDArray

from exact.formats import Format
from exact.nets.graph import Node
from exact.nets.operators.operands import is_discrete
from exact.verify.bounds.interval import rounded
from exact.verify.edits.edit import Edit, Problem, of_node
from exact.verify.edits.sum_edits import NARROW_INPUTS, format_cost, inputs_cause, narrower

OFF_BY_ONE = "mask off by one"
COMPARISONS = {"Less": "<", "LessOrEqual": "≤", "Greater": ">", "GreaterOrEqual": "≥"}
ACTIVATIONS: dict[str, tuple[str, dict[str, Any]]] = {
    "ReLU": ("Relu", {}),
    "SiLU": ("Swish", {}),
    "GELU": ("Gelu", {}),
    "GELU in its tanh form": ("Gelu", {"approximate": "tanh"}),
    "sigmoid": ("Sigmoid", {}),
}
SWAPS = {
    "Max": "Min", "Min": "Max", "Softmax": "LogSoftmax", "LogSoftmax": "Softmax", "ReduceSum": "ReduceMean",
    "ReduceMean": "ReduceSum", "ReduceMax": "ReduceMin", "RMSNormalization": "LayerNormalization",
}  # fmt: skip
SWITCHES = {
    ("CumSum", "exclusive"): ("index off by one", "The running sum is off by one"),
    ("CumProd", "exclusive"): ("index off by one", "The running product is off by one"),
    ("CumSum", "reverse"): ("other direction", "The running sum starts from the other end"),
    ("Attention", "is_causal"): ("other mask", "The causal mask is switched on or off"),
    ("AveragePool", "count_include_pad"): ("other count", "The padding is counted the other way"),
    ("RotaryEmbedding", "interleaved"): ("other rotary pairs", "Interleaved pairs and halves are swapped"),
}  # fmt: skip
NORMS = ("Softmax", "LogSoftmax", "LayerNormalization", "RMSNormalization", "GroupNormalization")


def _leaf_of(problem: Problem, name: str) -> str | None:
    """The leaf that a value only moves, casts or negates."""
    while name not in problem.leaves:
        node = problem.makers[name]
        if not (node.operator.moves or node.op in ("Cast", "Not")) or node.op == "Concat":
            return None
        name = node.inputs[0]
    return name


def is_mask(value: NDArray[Any]) -> bool:
    """Truth values, or zeros with ones or with a huge negative number."""
    has_rows = value.ndim and value.shape[-1] > 1 and value.dtype.kind != "U"
    if not has_rows or len(np.unique(value.flat[:64])) > 2:
        return False
    low, high = value.min(), value.max()
    two = value.dtype == bool or ((low, high) == (0, 1) or (high == 0 and low < -1e3))
    return bool(two and low != high and ((value == low) | (value == high)).all())


def _slid(mask: NDArray[Any], step: int, along_diagonals: bool) -> NDArray[Any]:
    """Each row moved by one. What enters at its end comes from the next row of a band, or stays as it was."""
    moved, end = np.roll(mask, step, -1), 0 if step > 0 else -1
    moved[..., end] = mask[..., end]
    if along_diagonals and mask.ndim > 1:
        later, earlier = slice(1, None), slice(-1)
        moved[..., earlier if step > 0 else later, end] = mask[..., later if step > 0 else earlier, end]
    return moved


def moved_masks(problem: Problem, node: Node) -> Iterator[Edit]:
    for place, name in enumerate(node.inputs):
        masks = node.op in ("Where", "Add", "Mul", "And", "Or") or (node.op, place) == ("Attention", 3)
        if not (name and masks and (leaf := _leaf_of(problem, name)) and is_mask(problem.leaves[leaf])):
            continue
        mask = problem.leaves[leaf]

        def moved(combine: Any, step: int, leaf: str = leaf, mask: NDArray[Any] = mask) -> Problem:
            band = mask.ndim > 1 and np.array_equal(mask[..., 1:, 1:], mask[..., :-1, :-1])
            return problem.with_leaves({leaf: combine(mask, _slid(mask, step, band))})

        for combine, step in product((np.maximum, np.minimum), (1, -1)):
            detail = f"The mask's bound is off by one: it lies one place {'later' if step > 0 else 'earlier'}"
            yield of_node(node, OFF_BY_ONE, detail, 2, partial(moved, combine, step), subtle=True)
        for step in 1, -1:
            detail = f"The mask is off by one: all of it lies one place {'later' if step > 0 else 'earlier'}"
            yield of_node(node, OFF_BY_ONE, detail, 3, partial(moved, lambda _, slid: slid, step))
        for fill in mask.min(), mask.max():
            make = partial(problem.with_leaves, {leaf: np.broadcast_to(fill, mask.shape)})
            yield of_node(node, "missing mask", "The mask is left out", 2, make)
        if mask.ndim > 1 and mask.shape[-2] > 1:
            yield from _causal_part(problem, node, leaf)


def _causal_part(problem: Problem, node: Node, leaf: str) -> Iterator[Edit]:
    """A plain causal mask in place of a window, or of one that is aligned with the other corner."""
    mask = problem.leaves[leaf]
    rows, columns = mask.shape[-2:]

    def causal(offset: int) -> Problem:
        low, high = mask.min(), mask.max()
        seen, hidden = (high, low) if mask.flat[columns - 1] == low else (low, high)
        plain = np.where(np.tri(rows, columns, offset, bool), seen, hidden)
        return problem.with_leaves({leaf: np.broadcast_to(plain, mask.shape)})

    for offset, corner in {columns - rows: "last", 0: "first"}.items():
        detail = f"The mask acts as a plain causal one, aligned with the {corner} key"
        yield of_node(node, "other mask", detail, 3, partial(causal, offset))


def moved_bounds(problem: Problem, node: Node) -> Iterator[Edit]:
    whole = problem.graph.discrete.issuperset(filter(None, node.inputs))
    if node.op in COMPARISONS and not whole:
        other = node.op.removesuffix("OrEqual") if node.op.endswith("OrEqual") else f"{node.op}OrEqual"
        detail = f"The comparison is {COMPARISONS[other]}, not {COMPARISONS[node.op]}"
        yield of_node(node, "other comparison", detail, 2, partial(problem.with_node, node, op=other))
    for step in 1, -1:
        if node.op in COMPARISONS and whole and (name := node.inputs[1]) in problem.shapes:
            one = np.array(step).astype(problem.graph.dtypes[name])
            side = f"the right side of {COMPARISONS[node.op]}"
            detail = f"The mask's bound is off by one: {side} acts as 1 {'more' if step > 0 else 'less'}"
            make = partial(problem.passed_through, name, "Add", one, [node])
            yield of_node(node, OFF_BY_ONE, detail, 2, make, subtle=True)
        if node.op == "Trilu" and all(name in problem.leaves for name in node.inputs[1:]):
            own = sum(problem.leaves[name].item() for name in node.inputs[1:])
            detail = f"The mask's bound is off by one: the diagonal acts as {own + step}, not {own}"
            make = partial(problem.with_operand, node, 1, np.array(own + step))
            yield of_node(node, OFF_BY_ONE, detail, 2, make, subtle=True)


def other_operators(problem: Problem, node: Node) -> Iterator[Edit]:
    def edit(cause: str, detail: str, cost: float, **changes: Any) -> Edit:
        return of_node(node, cause, detail, cost, partial(problem.with_node, node, **changes))

    own, shape = node.op, problem.shapes.get(node.outputs[0], ())
    activation = any(own == op for op, _ in ACTIVATIONS.values())
    for words, (op, attributes) in ACTIVATIONS.items() if activation else ():
        if op != own:
            yield edit("other function", f"The {own} is computed as {words}", 3, op=op, attributes=attributes)
    if own in SWAPS:
        yield edit("other function", f"The {own} is computed as {SWAPS[own]}", 3, op=SWAPS[own])
    removable = activation or own in (*NORMS, "Clip", "Abs", "Softplus", "CumSum", "Trilu", "Where")
    cause, noun = ("missing mask", "mask") if own in ("Where", "Trilu") else ("missing step", own)
    for name in node.inputs[1:] if own == "Where" else node.inputs[:1]:
        if removable and problem.shapes.get(name) == shape:
            yield edit(cause, f"The {noun} is left out", 2.2, op="Identity", inputs=(name,), attributes={})
    for (op, key), (cause, detail) in SWITCHES.items():
        if op == own:
            yield edit(cause, detail, 2, attributes={**node.attributes, key: 1 - node.attributes.get(key, 0)})
    for axis in range(len(shape)) if own in ("Softmax", "LogSoftmax") else ():
        yield edit("other axis", f"The {own} runs along axis {axis}", 3, attributes={"axis": axis})
    if own in ("Sub", "Div") or (own == "Concat" and len(node.inputs) == 2):
        detail = f"The operands of the {own} are swapped"
        yield edit("swapped operands", detail, 4.5, inputs=node.inputs[::-1])


def narrow_arguments(problem: Problem, node: Node) -> Iterator[Edit]:
    """All inputs at once, as when they are loaded in another dtype."""
    names = [name for name in problem.graph.inputs if not is_discrete(problem.leaves[name])]

    def loaded(format: Format) -> Problem:
        return problem.with_leaves({name: rounded(problem.leaves[name], format) for name in names})

    own = problem.floats.format
    for format in narrower(NARROW_INPUTS, own) if node is problem.graph.nodes[0] and names else ():
        cost, make = 2.5 + format_cost(format, own), partial(loaded, format)
        detail = f"Every input is rounded to {format}"
        yield Edit(inputs_cause(format), detail, cost, (), graph=make, subtle=False, rounds=True)


def missing_calls(problem: Problem, node: Node) -> Iterator[Edit]:
    """A call in the user's code that became several nodes, left out wherever it ran."""
    calls = problem.calls.get(node.source, [])
    ends_first_call = calls and len(calls[0]) > 1 and calls[0][-1] is node
    if not ends_first_call or node.outputs[0] in problem.graph.discrete:
        return

    given = {*problem.graph.constants, *problem.graph.discrete}

    def operands(call: list[Node]) -> list[str]:
        own, shape = {name for each in call for name in each.outputs}, problem.shapes.get(call[-1].outputs[0])
        read = dict.fromkeys(name for each in call for name in each.inputs if name not in own)
        return [name for name in read if name not in given and problem.shapes.get(name) == shape]

    def without() -> Problem:
        edited = problem
        for call in calls:
            edited = edited.with_node(call[-1], op="Identity", inputs=tuple(operands(call)), attributes={})
        return edited

    name = node.name.rpartition(".")[0] or node.op
    if all(len(operands(call)) == 1 for call in calls):
        yield of_node(node, "missing step", f"The {name} is left out", 2.1, without)
