"""Finds a network's quantizers and takes them out, so that what is left can be compared as any rewrite is."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from exact.arithmetic import reshape
from exact.files.onnx.quantized import dynamic_steps
from exact.formats.integers import element_of
from exact.nets.graph import Graph, Node, fresh
from exact.nets.net import Net
from exact.nets.simplify import with_dense_layers
from exact.quantization import Quantized
from exact.rational import Array
from exact.verify.diff.storage import SAMPLE, floats_of, real_constants


class Activation(NamedTuple):
    """output = scale·(clip(round(input / divisor), low, high) + shift)."""

    input: str
    output: str
    divisor: float
    scale: float
    low: float
    high: float
    shift: float


def originals(before: Net, after: Graph) -> dict[str, Array | None]:
    """For each quantized tensor of AFTER that BEFORE lacks, the most like it there, in the same shape.

    Likeness goes by direction first, so that a tensor with a wrong scale still finds its own.
    """
    found: dict[str, Array | None] = {}
    offered = [w for w in real_constants(before).values() if isinstance(w, Array)]
    for name, q in after.constants.items():
        if isinstance(q, Quantized) and q.size:
            alike = [w for w in offered if w.size == q.size]
            layouts = [own for w in alike for own in ([w, w.T] if w.ndim == 2 else [w]) if _fits(own, q)]
            best = max(layouts, key=lambda w: _likeness(w, q), default=None)
            if not isinstance(best, Quantized) or (best.element, best.block) != (q.element, q.block):
                found[name] = best if best is None else reshape(best, q.shape)
    return found


def _fits(w: Array, q: Quantized) -> bool:
    return [n for n in w.shape if n > 1] == [n for n in q.shape if n > 1]


def _likeness(w: Array, q: Quantized) -> tuple[float, float]:
    places = np.random.default_rng(0).integers(q.size, size=SAMPLE)
    index = np.unravel_index(places, q.shape) if q.ndim else None
    a, b = (floats_of(each[index]).astype(float) for each in (reshape(w, q.shape), q))
    cosine = np.nan_to_num(abs(a @ b) / np.sqrt((a @ a) * (b @ b)))
    return round(float(cosine), 1), -float(np.abs(a - b).sum())


def counts(graph: Graph, *ops: str) -> int:
    return sum(node.op in ops for node in graph.nodes)


def is_quantized(net: Net) -> bool:
    stored = any(isinstance(value, Quantized) for value in net.graph.constants.values())
    return stored or bool(counts(net.graph, "Round") and counts(net.graph, "Clip"))


def integer_products(graph: Graph) -> int:
    return sum(bool(node.operator.factors) and node.outputs[0] in graph.discrete for node in graph.nodes)


def _number(graph: Graph, name: str) -> float | None:
    value: Any = graph.constants.get(name)
    return float(value.item()) if isinstance(value, Array | np.ndarray) and value.size == 1 else None


def activations(graph: Graph) -> list[Activation]:
    """Each run of steps that quantizes a value to integers with one stored scale, and at once undoes that."""
    makers = {node.outputs[0]: node for node in graph.nodes}

    def number(name: str) -> float | None:
        while (node := makers.get(name)) and node.op in ("Cast", "Reshape", "Identity"):
            name = node.inputs[0]
        return _number(graph, name)

    found = []
    for last in (node for node in graph.nodes if node.op == "Mul"):
        steps, node = [], makers.get(last.inputs[0])
        while node and node.op in ("Cast", "Clip", "Add", "Sub"):
            steps.append((node, [number(name) for name in node.inputs[1:]]))
            node = makers.get(node.inputs[0])
        first = makers.get(node.inputs[0]) if node and node.op == "Round" else None
        if not first or first.op != "Div" or any(None in given for _, given in steps):
            continue
        ends, shift, wraps = np.array([-np.inf, np.inf]), 0.0, False
        for step, given in reversed(steps):
            if step.op == "Clip":
                least, most = [*given, None, None][:2]
                ends = np.clip(ends + shift, least, most) - shift
            elif step.op == "Cast" and step.outputs[0] in graph.discrete:
                dtype = graph.dtypes[step.outputs[0]].replace("64", "32")
                held: Any = element_of(dtype) if "int" in dtype else None
                wraps |= not held or not held.least <= ends[0] + shift <= ends[1] + shift <= held.largest
            elif step.op != "Cast":
                shift += (given[0] or 0) * (1 if step.op == "Add" else -1)
        divisor, scale = number(first.inputs[1]), number(last.inputs[1])
        if divisor and scale is not None and not wraps:
            low, high = ends.tolist()
            found.append(Activation(first.inputs[0], last.outputs[0], divisor, scale, low, high, shift))
    return found


def without_dynamic(graph: Graph) -> tuple[Graph, list[str]]:
    """Each (DynamicQuantizeLinear's codes × stored codes)·(both scales), as x × `Quantized`; and those x."""
    steps = dynamic_steps()
    makers, models = ({node.outputs[0]: node for node in each.nodes} for each in (graph, steps))

    def same(model: str, name: str, inputs: set[str]) -> bool:
        if (wanted := models.get(model)) is None:
            inputs.update([name] * (model in steps.inputs))
            return model in steps.inputs or _number(graph, name) == _number(steps, model)
        node = makers.get(name, replace(wanted, op=""))
        if (node.op, node.attributes, len(node.inputs)) != (wanted.op, wanted.attributes, len(wanted.inputs)):
            return False
        return all(same(*pair, inputs) for pair in zip(wanted.inputs, node.inputs, strict=True))

    nodes, constants, types, found = [*graph.nodes], {**graph.constants}, {**graph.types}, list[str]()
    for i, last in enumerate(graph.nodes):
        cast, both = (makers.get(name) for name in (last.inputs if last.op == "Mul" else ("", "")))
        if not (cast and both and (cast.op, both.op) == ("Cast", "Mul")):
            continue
        product, x = makers.get(cast.inputs[0]), set[str]()
        if not product or product.op not in ("MatMul", "Conv") or len(product.inputs) != 2:
            continue
        codes, scales = (constants.get(node.inputs[1]) for node in (product, both))
        given = zip(steps.outputs, (product.inputs[0], both.inputs[0]), strict=True)
        fits = all(same(*pair, x) for pair in given) and len(x) == 1
        q = _from_centred(codes, scales, product.op) if fits else None
        if q is not None and types.get(both.inputs[1]) == "float32":
            name = fresh(both.inputs[1].removesuffix("_scale"), {*graph.names, *constants})
            constants[name], types[name] = q, "float32"
            found += x.difference(found)
            nodes[i] = replace(product, inputs=(*x, name), outputs=last.outputs)
    plain = replace(graph, nodes=tuple(nodes), constants=constants, types=types)
    return with_dense_layers(plain.pruned()) if found else graph, found


def _from_centred(codes: Any, scales: Any, op: str) -> Quantized | None:
    """Loading has subtracted the zero points. Any that bring the codes into 8 bits give the same values."""
    if not isinstance(codes, np.ndarray) or not isinstance(scales, Array) or not codes.size:
        return None
    if scales.shape and (op, codes.ndim, scales.shape) != ("MatMul", 2, codes.shape[1:]):
        return None
    scales, block = scales.round("float32"), "column" if scales.shape else "tensor"
    if np.abs(codes).max() <= 127:
        return Quantized(codes, scales, None, block, element="int8")
    zeros = -codes.min(0 if scales.shape else None, initial=0)
    shifted = codes + zeros
    return Quantized(shifted, scales, zeros, block, element="uint8") if shifted.max() < 256 else None


def restored(before: Graph, after: Graph, weights: dict[str, Array], found: list[Activation]) -> Graph:
    """AFTER with these weights, and with each of these activations passed on as it is.

    Tools drop a Relu or a Clip whose work a quantizer's saturation does. That is put back.
    """
    theirs, ours = ({node.outputs[0]: node for node in graph.nodes} for graph in (before, after))
    constants, steps, taken = {**after.constants, **weights}, {}, after.names
    for each in found:
        steps[each.output] = Node("Identity", (each.input,), (each.output,))
        old, new = theirs.get(each.input), ours.get(each.input)
        if old and old.op in ("Relu", "Clip") and new and new.op != old.op:
            ends = [before.constants.get(name) for name in old.inputs[1:]]
            limits = [float(end.item()) for end in ends if isinstance(end, Array) and end.size == 1]
            if len(limits) < len(ends):
                continue
            least, most = [*(limits or [0]), np.inf][:2]
            if least <= (each.low + 0.5) * each.divisor and (each.high - 0.5) * each.divisor <= most:
                names = [fresh(f"{each.output}.{side}", taken) for side in ("min", "max")[: len(ends)]]
                constants.update(zip(names, ends, strict=True))
                steps[each.output] = replace(old, inputs=(each.input, *names), outputs=(each.output,))
    nodes = tuple(steps.get(node.outputs[0], node) for node in after.nodes)
    return replace(after, nodes=nodes, constants=constants).pruned()
