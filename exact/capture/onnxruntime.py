"""Runs an ONNX model under onnxruntime, in the model's own dtypes, and records every value.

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
from exact.files.paths import reading
from exact.floats import Floats
from exact.rational.reading import is_float

Values = dict[str, NDArray[Any]]

PROVIDERS: dict[str, dict[str, str]] = {
    "CUDAExecutionProvider": {"use_tf32": "0"},
    "CPUExecutionProvider": {},
}
"""The preferred one first, with its options. By default CUDA cuts the factors of float32 products to tf32."""


def recordings(model: onnx.ModelProto, given: Any) -> Iterator[Values]:
    """For each run that the inputs take, every value by name. All values become outputs of `model`."""
    stored = {tensor.name: numpy_helper.to_array(tensor) for tensor in model.graph.initializer}
    shown = {output.name for output in model.graph.output}
    made = [name for node in model.graph.node for name in node.output if name and name not in shown]
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in made)
    loaded = session(model)
    return (stored | feed | run(loaded, feed) for feed in feeds(model, given))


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
