"""The graph of a list of steps: dense layers, activations by name, and whole graphs."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any

from exact.arithmetic import Value
from exact.errors import ExactError
from exact.nets.graph import Graph, Node, Shape
from exact.nets.shapes import outlines

ACTIVATIONS: dict[str, tuple[str, dict[str, Any]]] = {
    "relu": ("Relu", {}),
    "leaky_relu": ("LeakyRelu", {}),
    "sigmoid": ("Sigmoid", {}),
    "tanh": ("Tanh", {}),
    "gelu": ("Gelu", {}),
    "gelu_tanh": ("Gelu", {"approximate": "tanh"}),
    "silu": ("Swish", {}),
    "elu": ("Elu", {}),
    "selu": ("Selu", {}),
    "softplus": ("Softplus", {}),
    "softmax": ("Softmax", {}),
    "log_softmax": ("LogSoftmax", {}),
    "identity": ("Identity", {}),
}


def chain(steps: Sequence[tuple[Value, ...] | str | Graph]) -> Graph:
    """A dense layer is given as its weights, and its bias if it has one."""
    sized = [step for step in steps if not isinstance(step, str)]
    if not steps:
        raise ExactError("a Net needs at least one Layer or activation")
    for i, (before, after) in enumerate(pairwise(sized)):
        if isinstance(before, tuple) and isinstance(after, tuple) and before[0].shape[0] != after[0].shape[1]:
            raise ExactError(
                f"layer {i} has {before[0].shape[0]} outputs but layer {i + 1} takes "
                f"{after[0].shape[1]} inputs; weights are indexed [out, in]"
            )
    first = sized[0] if sized else None  # activations alone take a vector of any length
    shape = next(iter(first.inputs.values())) if isinstance(first, Graph) else (first and first[0].shape[1],)
    nodes, constants, types, value = [], {}, dict[str, str](), "input"
    needs: dict[int, tuple[str, Shape]] = {}
    for i, step in enumerate(steps):
        if isinstance(step, tuple):
            own = dict(zip((f"{i}.weight", f"{i}.bias"), step, strict=False))
            constants.update(own)
            nodes.append(Node("Dense", (value, *own), (value := f"dense{i}",), name=value))
        elif isinstance(step, Graph):
            if [len(s) for s in step.inputs.values()] != [len(shape)] or len(step.outputs) != 1:
                raise ExactError(
                    f"step {i} must have one input, with the axes of the first step's, and one output"
                )
            needs[i] = value, next(iter(step.inputs.values()))
            names = {
                **{name: f"{i}.{name}" for name in step.names},
                **dict.fromkeys(step.inputs, value),
                "": "",
            }
            constants.update({names[name]: constant for name, constant in step.constants.items()})
            types.update({names[name]: dtype for name, dtype in step.types.items() if name in step.constants})
            for node in step.nodes:
                inputs, outputs = (
                    tuple(names[name] for name in side) for side in (node.inputs, node.outputs)
                )
                nodes.append(replace(node, inputs=inputs, outputs=outputs, name=f"{i}.{node.name}"))
            value = names[step.outputs[0]]
        elif (kind := step.lower().replace("-", "_")) in ACTIVATIONS:
            op, attributes = ACTIVATIONS[kind]
            nodes.append(Node(op, (value,), (value := f"{kind}{i}",), attributes, value))
        else:
            raise ExactError(f"step {i} is {step!r}; give a Layer, a Net or one of: {', '.join(ACTIVATIONS)}")
    format = next((step.format for step in sized if isinstance(step, Graph) and step.format), "")
    if isinstance(first, Graph) and (dtype := first.types.get(next(iter(first.inputs)))):
        types = {"input": dtype, **types}
    if shape[:1] == (None,):  # one step of a fixed batch size fixes it for all
        shape = (next((own[0] for _, own in needs.values() if own[0] is not None), None), *shape[1:])
    graph = Graph({"input": shape}, tuple(nodes), constants, (value,), types, format)
    _check_shapes(graph, needs)
    return graph


def _check_shapes(graph: Graph, needs: Mapping[int, tuple[str, Shape]]) -> None:
    """A graph holds at its own shape only, since sizes may be built into its constants."""
    shapes = outlines(graph) if any(needs) else {}  # step 0 has its own
    for i, (value, own) in needs.items():
        given = shapes.get(value, own)
        clashes = (isinstance(n, int) and n != m for n, m in zip(own, given, strict=True))
        if len(given) != len(own) or any(clashes):
            message = f"step {i} takes shape {own} but is given {given}; load it for that shape"
            raise ExactError(message.replace("None", "any"))
