"""Refuses a graph that cannot be run, with everything that is unsupported in one message."""

from collections import defaultdict
from collections.abc import Iterable
from inspect import Parameter

from exact.errors import ExactError, listed
from exact.nets.graph import Graph, Node
from exact.nets.operators import OPERATORS
from exact.nets.operators.discrete import DISCRETE_TYPES, REAL_TYPES


def refuse(unsupported: Iterable[tuple[str, str]], remedy: str = "export the model without them") -> None:
    """Raises if there is any pair of what is unsupported and the node where it is."""
    places = defaultdict(list)
    for what, where in unsupported:
        places[what].append(where)
    lists = [f"{what} (at {listed(nodes, 5)})" for what, nodes in places.items()]
    if lists:
        raise ExactError(f"unsupported operators: {', '.join(lists)}; {remedy}")


def unsupported_part(node: Node) -> str | None:
    """What the operator table lacks for this node."""
    if (operator := OPERATORS.get(node.op)) is None:
        return node.op
    parameters = operator.signature.parameters
    for name in node.attributes:
        if name == "results" or name not in parameters or parameters[name].kind is not Parameter.KEYWORD_ONLY:
            return f"{node.op} with attribute {name}"
    try:
        results = {"results": 1} if operator.several else {}
        given = operator.signature.bind(None, *node.inputs, **node.attributes, **results)
    except TypeError as error:
        return f"{node.op} as written: {error}"
    for name, value in given.arguments.items():
        parts = value if parameters[name].kind is Parameter.VAR_POSITIONAL else [value]
        if "" in parts and parameters[name].default is Parameter.empty:
            return f"{node.op} without its input {name}"
    if not node.outputs or (not operator.splits and len(node.outputs) > len(operator.gives)):
        return f"{node.op} with {len(node.outputs)} outputs"
    if node.op == "Cast" and node.attributes["to"] not in (*DISCRETE_TYPES, *REAL_TYPES):
        return f"Cast to ONNX type {node.attributes['to']}"
    return None


def checked(graph: Graph) -> Graph:
    """The graph, once every node is supported and reads only what comes before it."""
    refuse((what, node.name) for node in graph.nodes if (what := unsupported_part(node)))
    if not graph.inputs or not graph.outputs:
        raise ExactError("the model has no inputs or no outputs; export it again")
    made = {*graph.inputs, *graph.constants}
    for node in graph.nodes:
        for i, name in enumerate(node.inputs):
            if name and name not in (graph.constants if i in OPERATORS[node.op].bare else made):
                raise ExactError(
                    f"node {node.label} reads {name}, which nothing makes; export the model again"
                )
        if node.op == "Dense":
            weights, *bias = (tuple(graph.constants[name].shape) for name in node.inputs[1:] if name)
            if len(weights) != 2 or bias not in ([], [weights[:1]]):
                raise ExactError(
                    f"node {node.label}: weights must be a matrix, with a bias for each row; mend them"
                )
        for name in node.outputs:
            if name in made:
                raise ExactError(f"node {node.label} makes {name} a second time; export the model again")
            made.add(name)
    for name in graph.outputs:
        if name not in made or name in graph.constants:
            raise ExactError(f"nothing computes the output {name}; export the model again")
    return graph
