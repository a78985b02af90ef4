"""Lays graphs, functions and branches out as one list of nodes.

A function's nodes keep its own opsets and default attributes. An operator with no definition here is read
as the function that ONNX gives for it.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import AttributeProto, FunctionProto, GraphProto, NodeProto, helper

from exact.errors import ExactError, LimitError
from exact.files.drafts import Draft, Unsupported
from exact.files.onnx import known
from exact.files.onnx.classical import CLASSICAL
from exact.files.onnx.control import CONTROL
from exact.files.onnx.fused import FUSED
from exact.files.onnx.opsets import SUPPORTED, translate
from exact.files.onnx.sequences import SEQUENCES, Sequences
from exact.files.onnx.tensors import attribute_value, dense, sparse
from exact.formats import Format
from exact.nets.graph import Node
from exact.nets.operators.discrete import REAL_TYPES
from exact.nets.operators.traits import is_real_type

DEEPEST, MOST_NODES = 50, 100_000
"""How deep functions and loops may nest, and how many nodes they may add."""


def versions_of(imports: Iterable[onnx.OperatorSetIdProto]) -> dict[str, int]:
    versions = {_domain(opset.domain): opset.version for opset in sorted(imports, key=lambda o: o.version)}
    if (version := versions.get("", 1)) > onnx.defs.onnx_opset_version():
        raise ExactError(f"opset {version} is newer than the installed onnx knows; run `pip install -U onnx`")
    return versions


def _domain(name: str) -> str:
    return "" if name == "ai.onnx" else name


@dataclass(frozen=True)
class Scope:
    """What the names in one graph or function stand for."""

    versions: Mapping[str, int]
    names: dict[str, str] = field(default_factory=dict)
    """The draft's name for each value that has been given or made."""
    wanted: Mapping[str, str] = field(default_factory=dict)
    """Names that are kept free in the draft for values yet to be made."""
    attributes: Mapping[str, AttributeProto] = field(default_factory=dict)
    prefix: str = ""
    depth: int = 0
    working: str = ""
    """In a function of ONNX's own, the operator's dtype. The function gives a meaning, and no precision."""

    def find(self, name: str) -> str:
        return self.names.get(name, name and self.prefix + name)

    def make(self, name: str, draft: Draft) -> str:
        self.names[name] = self.wanted.get(name) or draft.name(self.prefix + name)
        return self.names[name]

    def bound(self, proto: NodeProto) -> NodeProto:
        """With the caller's value for each attribute that refers to one, and without it if there is none."""
        if not any(attribute.ref_attr_name for attribute in proto.attribute):
            return proto
        node = helper.make_node(
            proto.op_type, proto.input, proto.output, proto.name, None, proto.domain, proto.overload
        )
        for attribute in proto.attribute:
            name = attribute.ref_attr_name
            if given := self.attributes.get(name) if name else attribute:
                node.attribute.append(given)
                node.attribute[-1].name = attribute.name
        return node


class Reader:
    def __init__(self, draft: Draft, functions: Iterable[FunctionProto], home: Path | None) -> None:
        self.draft, self.home, self.added = draft, home, 0
        self.sequences: Sequences = {}
        self.functions = {(_domain(f.domain), f.name, f.overload): f for f in functions}

    def graph(self, graph: GraphProto, scope: Scope) -> list[str]:
        """Adds what the graph's outputs need, and returns their names."""
        outputs = [value.name for value in graph.output]
        nodes, needed = _needed(graph.node, outputs)
        for tensor in (t for t in graph.initializer if t.name in needed):
            known.stored(self.draft, scope.make(tensor.name, self.draft), dense(tensor, self.home))
        for part in (t for t in graph.sparse_initializer if t.values.name in needed):
            known.stored(self.draft, scope.make(part.values.name, self.draft), sparse(part, self.home))
        for node in nodes:
            self._node(scope.bound(node), scope, needed)
        return [scope.find(name) for name in outputs]

    def _node(self, proto: NodeProto, scope: Scope, needed: set[str]) -> None:
        self.added += scope.depth > 0
        if scope.depth > DEEPEST or self.added > MOST_NODES:
            raise LimitError(
                f"its functions and loops nest over {DEEPEST} deep, or add over {MOST_NODES:,} nodes; "
                "export a smaller model"
            )
        draft, inputs = self.draft, tuple(map(scope.find, proto.input))
        draft.place = place = scope.prefix + (proto.name or next(filter(None, proto.output)))
        outputs = [scope.make(k, draft) if k else draft.name(f"{place}.unused") for k in proto.output]
        while proto.output[len(outputs) - 1] not in needed and proto.op_type != "Split":
            outputs.pop()
        attributes = {attribute.name: attribute_value(attribute, self.home) for attribute in proto.attribute}
        try:
            self._translate(proto, Node(proto.op_type, inputs, tuple(outputs), attributes, place), scope)
        except Unsupported as what:
            draft.unsupported.append((str(what), place))

    def _translate(self, proto: NodeProto, node: Node, scope: Scope) -> None:
        draft, domain = self.draft, _domain(proto.domain)
        version, title = scope.versions.get(domain, 1), f"{domain}.{node.op}".lstrip(".")
        if function := self.functions.get((domain, node.op, proto.overload)):
            self._call(function, proto.attribute, node, scope)
        elif title not in SEQUENCES and not self.sequences.keys().isdisjoint(node.inputs):
            raise Unsupported(f"{title} of a sequence")
        elif title in SUPPORTED:
            if node.op == "BatchNormalization" and version < 14 and sum(map(bool, proto.output)) > 1:
                # these opsets signal training by naming the further outputs
                node = replace(node, attributes={**node.attributes, "is_test": 0})
            translate(draft, _unwidened(draft, node, scope.working) if scope.working else node, version)
            if scope.working and node.op == "Constant":
                draft.types.pop(node.outputs[0], None)
        elif title in CONTROL:
            CONTROL[title](draft, node, version, lambda *body: self._subgraph(node, scope, *body))
        elif title in SEQUENCES:
            SEQUENCES[title](draft, node, self.sequences)
        elif rewrite := FUSED.get(title) or CLASSICAL.get(title):
            rewrite(draft, node)
        else:
            function, defaults = _definition(draft, proto, node, version, title)
            before, inner = len(draft.unsupported), replace(scope, working=_dtype(draft, node.inputs[0]))
            self._call(function, [*defaults, *proto.attribute], node, inner)
            if len(draft.unsupported) > before:
                del draft.unsupported[before:]
                raise Unsupported(title)

    def _call(
        self, function: FunctionProto, given: Iterable[AttributeProto], node: Node, outer: Scope
    ) -> None:
        if len(node.inputs) > len(function.input) or len(node.outputs) > len(function.output):
            raise Unsupported(f"{node.op} with {len(node.inputs)} inputs and {len(node.outputs)} outputs")
        results = function.output[: len(node.outputs)]
        scope = Scope(
            {**outer.versions, **versions_of(function.opset_import)},
            dict.fromkeys(function.input, "") | dict(zip(function.input, node.inputs, strict=False)),
            dict(zip(results, node.outputs, strict=True)),
            {attribute.name: attribute for attribute in (*function.attribute_proto, *given)},
            f"{node.name}.",
            outer.depth + 1,
            outer.working,
        )
        body = GraphProto(node=function.node, output=[onnx.ValueInfoProto(name=name) for name in results])
        made = self.graph(body, scope)
        self.draft.place = node.name
        for name, output in zip(made, node.outputs, strict=True):
            if name != output:
                self.draft.add("Identity", name, outputs=[output])

    def _subgraph(self, node: Node, outer: Scope, graph: GraphProto, inputs: Sequence[str]) -> list[str]:
        names = outer.names | dict(zip((value.name for value in graph.input), inputs, strict=True))
        names = {name: name for name in self.draft.inputs} | names
        inner = replace(outer, names=names, wanted={}, prefix=f"{node.name}.", depth=outer.depth + 1)
        made = self.graph(graph, inner)
        self.draft.place = node.name
        return made


def _read_by(node: NodeProto) -> Iterator[str]:
    yield from filter(None, node.input)
    for graph in (attribute.g for attribute in node.attribute if attribute.HasField("g")):
        yield from (value.name for value in graph.output)
        yield from (name for inner in graph.node for name in _read_by(inner))


def _needed(nodes: Sequence[NodeProto], outputs: Iterable[str]) -> tuple[list[NodeProto], set[str]]:
    """The nodes that the outputs depend on, and the names that they read."""
    needed, kept = set(outputs), []
    for node in reversed(nodes):
        if not needed.isdisjoint(node.output):
            needed.update(_read_by(node))
            kept.append(node)
    return kept[::-1], needed


def _definition(
    draft: Draft, proto: NodeProto, node: Node, version: int, title: str
) -> tuple[FunctionProto, list[AttributeProto]]:
    """ONNX's function for the node, and the default attributes."""
    try:
        schema: Any = onnx.defs.get_schema(node.op, version, _domain(proto.domain))
    except onnx.defs.SchemaError:
        raise Unsupported(title) from None
    plain, dependent = schema.function_opset_versions, schema.context_dependent_function_opset_versions
    if not (written := [*plain, *dependent]):
        raise Unsupported(title)
    opset = max((v for v in written if v <= version), default=min(written))
    if opset in plain:
        content = schema.get_function_with_opset_version(opset)
    else:
        types = [_type(draft, name).SerializeToString() for name in node.inputs]
        content = schema.get_context_dependent_function_with_opset_version(
            opset, proto.SerializeToString(), types
        )
    if not (function := FunctionProto.FromString(content)).node:
        raise Unsupported(title)
    return function, [a.default_value for a in schema.attributes.values() if a.default_value.name]


def _type(draft: Draft, name: str) -> onnx.TypeProto:
    if not name:
        return onnx.TypeProto()
    kind = helper.np_dtype_to_tensor_dtype(np.dtype(_dtype(draft, name)))
    return helper.make_tensor_type_proto(kind, draft.shape(name))


def _dtype(draft: Draft, name: str) -> str:
    return known.dtype(draft, name) or "float32"


def _unwidened(draft: Draft, node: Node, working: str) -> Node:
    """An identity for a cast from the working type to a wider float, which no kernel is held to."""
    attribute = draft.constants.get(node.inputs[0], 0) if node.op == "CastLike" else 0
    if not is_real_type(working) and np.any(attribute % 1):  # the function would cut its fraction off
        raise Unsupported(node.op)
    target = REAL_TYPES.get(node.attributes.get("to", 0)) if node.op == "Cast" else None
    widens = target and is_real_type(working) and Format.of(target).holds(Format.of(working))
    if widens and known.dtype(draft, node.inputs[0]) == working:
        return replace(node, op="Identity", attributes={})
    return node
