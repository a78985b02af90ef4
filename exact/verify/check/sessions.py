"""Runs an ONNX model under onnxruntime, and records what each node receives and returns.

Graph optimisations are off, since a fused node has no inputs and outputs of its own to record.
"""

import math
import os
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper, numpy_helper

from exact.errors import ExactError
from exact.files.onnx.read import from_proto
from exact.files.paths import reading
from exact.nets.graph import fresh
from exact.nets.operators import OPERATORS
from exact.rational import as_numpy
from exact.rational.reading import is_float
from exact.verify.bounds.interval import rounded
from exact.verify.check.arguments import inputs_of
from exact.verify.check.layerwise import Call, Skip

Values = dict[str, NDArray[Any]]


def calls(model: Any, x: object) -> Iterator[Call | Skip]:
    whole = read(model)
    stored = {tensor.name: numpy_helper.to_array(tensor) for tensor in whole.graph.initializer}
    shown = {output.name for output in whole.graph.output}
    made = [name for node in whole.graph.node for name in node.output if name and name not in shown]
    whole.graph.output.extend(onnx.ValueInfoProto(name=name) for name in made)
    session = _session(whole)
    for feed in _feeds(whole, x):
        values, names = stored | feed | _run(session, feed), set[str]()
        computed = set(feed)
        for node in whole.graph.node:
            names.add(name := fresh(node.name or node.output[0], names))
            if not computed.isdisjoint(node.input):
                computed.update(node.output)
                yield _call(name, node, whole, values, computed)


def read(model: Any) -> onnx.ModelProto:
    """A copy that may be changed."""
    if isinstance(model, onnx.ModelProto):
        copy = onnx.ModelProto()
        copy.CopyFrom(model)
        return copy
    with reading(model):
        os.stat(model)
    try:
        return onnx.load(os.fspath(model), format="protobuf")
    except Exception as error:  # protobuf and onnx share no root for their errors
        raise ExactError(f"{model}: cannot read this as ONNX ({error}); export or copy it again") from None


def input_names(model: onnx.ModelProto) -> list[str]:
    stored = {tensor.name for tensor in model.graph.initializer}
    return [value.name for value in model.graph.input if value.name not in stored]


def _session(model: onnx.ModelProto) -> Any:
    try:
        import onnxruntime
    except ImportError:
        raise ExactError(
            "running an ONNX model needs onnxruntime; install it, or give the observed output"
        ) from None
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 4
    providers = [
        name
        for name in ("CUDAExecutionProvider", "CPUExecutionProvider")
        if name in onnxruntime.get_available_providers()
    ]
    try:
        return onnxruntime.InferenceSession(model.SerializeToString(), options, providers)
    except Exception as error:  # its errors derive from Exception directly
        raise ExactError(
            f"onnxruntime cannot load the model ({error}); give the observed output instead"
        ) from None


def _run(session: Any, feed: Values) -> Values:
    try:
        return dict(
            zip((output.name for output in session.get_outputs()), session.run(None, feed), strict=True)
        )
    except Exception as error:
        raise ExactError(f"onnxruntime fails on x ({error}); check the shapes of the inputs") from None


def _feeds(model: onnx.ModelProto, x: object) -> Iterator[Values]:
    """The inputs in their declared dtypes. A model of fixed size is run once for each input of a batch."""
    names = input_names(model)
    given = inputs_of(as_numpy(x), len(names))
    if not isinstance(given, Mapping):
        given = dict(zip(names, given if isinstance(given, list) else [given], strict=False))
    if set(given) != set(names):
        raise ExactError(f"the model's inputs are {', '.join(names)}; give a dict with an array for each")
    runs = {}
    for value in (value for value in model.graph.input if value.name in given):
        kind, array = value.type.tensor_type, given[value.name]
        dtype, shape = helper.tensor_dtype_to_np_dtype(kind.elem_type), [d.dim_value for d in kind.shape.dim]
        if is_float(dtype) or not isinstance(array, np.ndarray):
            array = rounded(array, dtype.name if is_float(dtype) else "float64")
        size = math.prod(filter(None, shape))
        if all(shape) and shape and array.size % size == 0:
            array = array.reshape(-1, *shape)
        elif shape and all(shape[1:]) and array.size % size == 0:
            array = array.reshape(1, -1, *shape[1:])
        else:
            array = array[None]
        runs[value.name] = array.astype(dtype)
    if len({len(array) for array in runs.values()}) > 1:
        raise ExactError("the inputs come in batches of different sizes; give the same number of each")
    return (
        dict(zip(runs, map(np.asarray, arrays), strict=True)) for arrays in zip(*runs.values(), strict=True)
    )


def _call(
    name: str, node: onnx.NodeProto, whole: onnx.ModelProto, values: Values, computed: set[str]
) -> Call | Skip:
    result, names = values.get(node.output[0]), [name for name in dict.fromkeys(node.input) if name]
    if not all(isinstance(v, np.ndarray) for v in (result, *map(values.get, names))) or result is None:
        return Skip(name, node.op_type, "it takes or returns something other than plain tensors")
    real = [name for name in names if name in computed and is_float(values[name].dtype)]
    moves = node.op_type.startswith("Cast") or (
        node.op_type in OPERATORS and OPERATORS[node.op_type].kind == "layout"
    )
    if moves or not real or not is_float(result.dtype) or not result.size:
        return Skip(name, node.op_type, "it only moves or converts values, or works on integers")
    # Only inputs may hold infinities, as an attention mask does.
    feed = {name: values[name] for name in names if name == real[0] or not np.isfinite(values[name]).all()}
    graph = helper.make_graph(
        [node],
        "layer",
        [
            helper.make_tensor_value_info(k, helper.np_dtype_to_tensor_dtype(v.dtype), v.shape)
            for k, v in feed.items()
        ],
        [onnx.ValueInfoProto(name=node.output[0])],
        [numpy_helper.from_array(values[name], name) for name in names if name not in feed],
    )
    single = helper.make_model(
        graph,
        opset_imports=whole.opset_import,
        ir_version=max(whole.ir_version, 4),
        functions=whole.functions,
    )
    try:
        net = from_proto(single)
        if (
            result.itemsize < 4
        ):  # on a CPU, such nodes may hand float32 to each other behind the recorded values
            result = _run(_session(single), feed)[node.output[0]]
    except ExactError as error:
        return Skip(name, node.op_type, str(error))
    return Call(name, node.op_type, net, feed, result)
