"""The saved-network format: versioned JSON that keeps every weight whole, and runs nothing when it is read.

No file can hold an irrational weight. A collapse that has some is saved as the network that it came from,
marked to be collapsed again when it is read.
"""

import base64
import json
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from exact.arithmetic import Value
from exact.errors import ExactError
from exact.nets.checks import checked
from exact.nets.graph import Graph, Node, fresh
from exact.nets.infinities import Extended, extended
from exact.nets.net import Net
from exact.nets.operators.discrete import DISCRETE_TYPES, REAL_TYPES
from exact.nets.operators.operands import holdable, is_discrete
from exact.rational import Array, array

FORMAT = "exact-nn network"
VERSION = 2


def document(net: Net) -> dict[str, Any]:
    """Plain JSON values."""
    flatten = not _is_rational(net.graph)
    graph = net.origin if flatten else net.graph
    if graph is None or not _is_rational(graph):
        raise ExactError("some weights are not rational, so no file holds them; save as .onnx to round them")
    return {**structure(graph, graph.constants), "flatten": flatten}


def structure(graph: Graph, constants: Mapping[str, Value]) -> dict[str, Any]:
    """A document that holds these of the graph's constants."""
    return {
        "format": FORMAT,
        "version": VERSION,
        "inputs": [{"name": name, "shape": list(shape)} for name, shape in graph.inputs.items()],
        "types": [{"name": name, "type": dtype} for name, dtype in graph.types.items()],
        "main_format": graph.format,
        "outputs": list(graph.outputs),
        "nodes": list(map(_entry, graph.nodes)),
        "constants": [{"name": name, "shape": list(v.shape), **_encoded(v)} for name, v in constants.items()],
    }


def dumps(saved: Mapping[str, Any]) -> str:
    """A line for each node and each constant."""

    def text(value: Any) -> str:
        rows = isinstance(value, list) and value and isinstance(value[0], dict)
        return "[\n  " + ",\n  ".join(map(json.dumps, value)) + "\n ]" if rows else json.dumps(value)

    return "{\n " + ",\n ".join(f"{json.dumps(key)}: {text(value)}" for key, value in saved.items()) + "\n}\n"


def loads(content: str | bytes, further: Mapping[str, Value] | None = None) -> Net:
    """Reads a document, by itself or in the result of `exact flatten`. `further` has constants kept apart."""
    try:
        saved = json.loads(content)
    except (ValueError, RecursionError) as error:
        raise ExactError(f"not whole JSON ({error}); save the network again") from None
    if isinstance(saved, dict) and isinstance(saved.get("record"), dict):
        saved = saved["record"].get("network")
    if not isinstance(saved, dict) or saved.get("format") != FORMAT:
        raise ExactError("this JSON is not a saved network; give one from exact.save or `exact flatten`")
    if (version := saved.get("version")) not in (1, VERSION):
        remedy = "upgrade exact-nn" if isinstance(version, int) else "write the version as a whole number"
        raise ExactError(f"saved in format {version!r}, but this reads {VERSION}; {remedy}")
    try:
        net = Net(checked(_graph(saved, further or {})))
    except ExactError:
        raise
    except (ValueError, TypeError, LookupError, AttributeError, OverflowError) as error:
        cause = f"{error} is missing" if isinstance(error, KeyError) else str(error)[:200]
        raise ExactError(f"the saved network is damaged ({cause}); save it again") from None
    return net.flatten() if saved.get("flatten") else net


def _is_rational(graph: Graph) -> bool:
    return all(isinstance(v, Array) or is_discrete(v) or _is_mask(v) for v in graph.constants.values())


def _is_mask(value: Value) -> bool:
    return isinstance(value, Extended) and value.floats is not None and not value.undefined


def _entry(node: Node) -> dict[str, Any]:
    entry = {"name": node.name, "op": node.op, "inputs": list(node.inputs), "outputs": list(node.outputs)}
    return {**entry, "attributes": dict(node.attributes)} if node.attributes else entry


def _encoded(value: Value) -> dict[str, Any]:
    if is_discrete(value):  # as text, because many JSON readers would round a long integer
        kind = "label" if value.dtype.kind == "U" else value.dtype.name
        texts = (value.astype(np.uint8) if kind == "bool" else value).astype(str)
        return {"type": kind, "values": texts.ravel().tolist()}
    if value.floats is None:
        return {"type": "rational", "values": value.arrange(np.ravel).to_text()}
    floats = value.floats.astype(value.floats.dtype.newbyteorder("<"))
    return {"type": floats.dtype.name, "base64": base64.b64encode(floats.tobytes()).decode()}


def _decoded(entry: Mapping[str, Any]) -> Value:
    kind, shape = entry["type"], tuple(entry["shape"])
    if kind in ("float32", "float64"):
        content = base64.b64decode(entry["base64"], validate=True)
        return extended(np.frombuffer(content, np.dtype(kind).newbyteorder("<")).reshape(shape))
    if kind in DISCRETE_TYPES.values():
        return np.array([int(text) for text in entry["values"]], kind).reshape(shape)
    if kind not in ("label", "rational"):
        raise ValueError(f"there is no type {kind!r}")
    return (np.array(entry["values"], str) if kind == "label" else array(entry["values"])).reshape(shape)


def _graph(saved: Mapping[str, Any], further: Mapping[str, Value]) -> Graph:
    def names(items: Any) -> tuple[str, ...]:
        if not isinstance(items, list) or not all(isinstance(item, str) for item in items):
            raise TypeError(f"{items!r} is not a list of names")
        return tuple(items)

    def node(entry: Mapping[str, Any]) -> Node:
        given = entry.get("attributes", {})
        attributes = {k: tuple(v) if isinstance(v, list) else v for k, v in given.items()}
        inputs, outputs = names(entry["inputs"]), names(entry["outputs"])
        return Node(entry["op"], inputs, outputs, attributes, str(entry["name"]))

    inputs = {entry["name"]: tuple(entry["shape"]) for entry in saved["inputs"]}
    for shape in inputs.values():
        if not all(size is None or (isinstance(size, int) and size >= 0) for size in shape):
            raise ValueError(f"{shape} is not a shape")
        holdable([size or 1 for size in shape])
    constants = {**further, **{entry["name"]: _decoded(entry) for entry in saved["constants"]}}
    types = {entry["name"]: str(entry["type"]) for entry in saved["types"]}
    graph = Graph(inputs, tuple(map(node, saved["nodes"])), constants, names(saved["outputs"]), types)
    if saved["version"] == 1:
        return _from_version_1(graph)
    if saved["main_format"] not in ("", *REAL_TYPES.values()):
        raise ValueError(f"there is no float type {saved['main_format']!r}")
    return replace(graph, format=saved["main_format"])


def _from_version_1(graph: Graph) -> Graph:
    """It has no casts, so a recipe applies to all of it. A Softmax's second input said where x was −∞."""
    nodes, constants, taken = [], dict(graph.constants), graph.names
    for node in graph.nodes:
        if node.op == "Softmax" and len(node.inputs) == 2:
            least, scores = (fresh(f"{node.outputs[0]}.{part}", taken) for part in ("least", "scores"))
            constants[least] = extended(np.array(-np.inf, np.float32))
            nodes.append(Node("Where", (node.inputs[1], least, node.inputs[0]), (scores,), name=scores))
            node = replace(node, inputs=(scores,))
        nodes.append(node)
    return replace(graph, nodes=tuple(nodes), constants=constants)
