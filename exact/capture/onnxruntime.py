"""Runs an ONNX model under onnxruntime, in the model's own dtypes, one node at a time.

So no node is fused with another, none hands the next a wider value than its type says, and a value is dropped
after its last reader.
"""

import math
import os
import re
from collections.abc import Container, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper, numpy_helper

from exact.arithmetic import squeezed
from exact.errors import ExactError
from exact.files.paths import reading
from exact.floats import Floats
from exact.rational.reading import is_float

Values = dict[str, NDArray[Any]]

PROVIDERS: dict[str, dict[str, str]] = {
    "CUDAExecutionProvider": {"use_tf32": "0"},
    "CPUExecutionProvider": {},
}
"""The preferred one first, with its options. By default CUDA cuts the factors of float32 products to tf32."""
_NARROW = re.compile(r"int[24]\b|float[48]")


@dataclass(frozen=True)
class NodeRun:
    node: onnx.NodeProto
    computed: Values
    """What it read that depends on the model's inputs."""
    fixed: Values
    results: Values


def node_runs(model: onnx.ModelProto, feed: Values) -> Iterator[NodeRun]:
    stored = {tensor.name: tensor for tensor in model.graph.initializer}
    last = {name: i for i, node in enumerate(model.graph.node) for name in (*node.output, *_reads(node))}
    values, varying = dict(feed), set(feed)
    for i, node in enumerate(model.graph.node):
        read = {name: values[name] for name in _reads(node) if name in values}
        computed = {name: v for name, v in read.items() if name in varying or not isinstance(v, np.ndarray)}
        fixed = {name: value for name, value in read.items() if name not in computed}
        outputs = list(filter(None, node.output))
        results = _results(model, node, computed, fixed, outputs)
        fixed |= {name: numpy_helper.to_array(stored[name]) for name in _reads(node) if name in stored}
        yield NodeRun(node, computed, fixed, results)
        varying.update(outputs if computed else ())
        values = {name: value for name, value in (values | results).items() if last.get(name, i) > i}


def _results(
    model: onnx.ModelProto, node: Any, computed: Values, fixed: Values, outputs: list[str]
) -> Values:
    """onnxruntime cannot pass int4 or fp8 to or from NumPy. They go in as constants, and out as floats."""
    narrow = {name: v for name, v in computed.items() if _NARROW.search(str(getattr(v, "dtype", "")))}
    feed, fixed = {name: v for name, v in computed.items() if name not in narrow}, fixed | narrow
    first = session(excerpt(model, [node], feed, fixed, outputs))
    types = {y.name: y.type[len("tensor(") : -1] for y in first.get_outputs() if _NARROW.search(y.type)}
    if not types:
        return run(first, feed)
    wide = {name: f"{name}.as_float" if name in types else name for name in outputs}
    casts = [helper.make_node("Cast", [name], [wide[name]], to=onnx.TensorProto.FLOAT) for name in types]
    found = run(session(excerpt(model, [node, *casts], feed, fixed, list(wide.values()))), feed)
    for name, kind in types.items():
        dtype = helper.tensor_dtype_to_np_dtype(onnx.TensorProto.DataType.Value(kind.upper()))
        found[wide[name]] = found[wide[name]].astype(dtype)
    return {name: found[wide[name]] for name in outputs}


def excerpt(
    model: onnx.ModelProto,
    nodes: Sequence[onnx.NodeProto],
    feed: Values,
    fixed: Values,
    outputs: Sequence[str],
) -> onnx.ModelProto:
    """A model of these nodes alone, with inputs like `feed`, and the initializers that they read."""
    read = {name for node in nodes for name in _reads(node)} - feed.keys() - fixed.keys()
    stored = [tensor for tensor in model.graph.initializer if tensor.name in read]
    stored += [numpy_helper.from_array(value, name) for name, value in fixed.items()]
    graph = helper.make_graph(
        nodes,
        "excerpt",
        [_declared(name, value) for name, value in feed.items()],
        [onnx.ValueInfoProto(name=name) for name in outputs],
        stored,
        sparse_initializer=[t for t in model.graph.sparse_initializer if t.values.name in read],
    )
    return helper.make_model(
        graph,
        opset_imports=model.opset_import,
        ir_version=max(model.ir_version, 4),
        functions=model.functions,
    )


def leading_to(model: onnx.ModelProto, value: str, stops: Container[str]) -> tuple[list[Any], list[str]]:
    """The nodes that compute a value from the `stops`, and those of the stops that they read."""
    needed, nodes, read = {value}, [], dict[str, None]()
    for node in reversed(model.graph.node):
        if not needed.isdisjoint(node.output):
            nodes.append(node)
            needed.update(name for name in _reads(node) if name not in stops)
            read.update(dict.fromkeys(name for name in _reads(node) if name in stops))
    return nodes[::-1], list(read)


def _reads(node: onnx.NodeProto) -> list[str]:
    """Its inputs, and all the names that its subgraphs read, since those may be the outer graph's."""
    graphs = [graph for attribute in node.attribute for graph in (attribute.g, *attribute.graphs)]
    inner = [name for graph in graphs for part in graph.node for name in _reads(part)]
    returned = [output.name for graph in graphs for output in graph.output]
    return list(filter(None, dict.fromkeys([*node.input, *inner, *returned])))


def _declared(name: str, value: Any) -> onnx.ValueInfoProto:
    if isinstance(value, np.ndarray):
        return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(value.dtype), value.shape)
    dtype = np.asarray(value[0] if value else np.float32(0)).dtype  # an empty sequence does not tell its own
    return helper.make_tensor_sequence_value_info(name, helper.np_dtype_to_tensor_dtype(dtype), None)


def read(model: Any) -> onnx.ModelProto:
    if isinstance(model, onnx.ModelProto):
        return model
    with reading(model):
        os.stat(model)
    try:
        return onnx.load(os.fspath(model), format="protobuf")
    except Exception as error:  # protobuf and onnx share no root for their errors
        raise ExactError(f"{model}: cannot read this as ONNX ({error}); export or copy it again") from None


def input_names(model: onnx.ModelProto) -> list[str]:
    stored = {tensor.name for tensor in model.graph.initializer}
    return [value.name for value in model.graph.input if value.name not in stored]


def session(model: onnx.ModelProto) -> Any:
    try:
        import onnxruntime
    except ImportError:
        raise ExactError(
            "running an ONNX model needs onnxruntime; install it, or give the observed output"
        ) from None
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 4
    available = onnxruntime.get_available_providers()
    providers = [(name, settings) for name, settings in PROVIDERS.items() if name in available]
    try:
        return onnxruntime.InferenceSession(model.SerializeToString(), options, providers)
    except Exception as error:  # its errors derive from Exception directly
        raise ExactError(
            f"onnxruntime cannot load the model ({error}); give the observed output instead"
        ) from None


def run(session: Any, feed: Values) -> Values:
    try:
        return dict(
            zip((output.name for output in session.get_outputs()), session.run(None, feed), strict=True)
        )
    except Exception as error:
        raise ExactError(f"onnxruntime fails on x ({error}); check the shapes of the inputs") from None


def feeds(model: onnx.ModelProto, given: Any) -> Iterator[Values]:
    """The inputs in their declared dtypes. A model of fixed size is run once for each input of a batch."""
    names = input_names(model)
    if not isinstance(given, Mapping):
        given = dict(zip(names, given if isinstance(given, list) else [given], strict=False))
    if set(given) != set(names):
        raise ExactError(f"the model's inputs are {', '.join(names)}; give a dict with an array for each")
    runs = {}
    for value in (value for value in model.graph.input if value.name in given):
        kind, array = value.type.tensor_type, given[value.name]
        dtype, shape = helper.tensor_dtype_to_np_dtype(kind.elem_type), [d.dim_value for d in kind.shape.dim]
        if is_float(dtype) or not isinstance(array, np.ndarray):
            array = Floats(dtype.name if is_float(dtype) else "float64").lift(array)
        runs[value.name] = _by_run(value.name, array, shape).astype(dtype)
    if len({len(array) for array in runs.values()}) > 1:
        raise ExactError("the inputs come in batches of different sizes; give the same number of each")
    return (
        dict(zip(runs, map(np.asarray, arrays), strict=True)) for arrays in zip(*runs.values(), strict=True)
    )


def _by_run(name: str, array: NDArray[Any], shape: list[int]) -> NDArray[Any]:
    """With a first axis for the runs. A size of 0 is open. Each input has its shape, or is laid flat."""
    sample = shape if all(shape) else shape[1:]
    if not shape or not all(sample):
        return array[None]
    given, wanted = map(squeezed, (array.shape, sample))
    if given[len(given) - len(wanted) :] != wanted and given[-1:] != [math.prod(sample)]:
        raise ExactError(
            f"input {name} has shape {array.shape}; give {tuple(sample)}, or a batch of that shape"
        )
    return array.reshape(-1, *shape) if all(shape) else array.reshape(1, -1, *sample)
