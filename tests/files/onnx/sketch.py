"""Small ONNX models from their text form, and onnxruntime as a second opinion on them."""

import numpy as np
import onnx
import onnxruntime
from onnx import numpy_helper


def model(inputs, body, opset=20, outputs="y", functions="", **constants):
    """A constant given as a tuple is that shape, filled with seeded float32 values from 1/4 to 5/4."""
    header = f'<ir_version: 9, opset_import: ["": {opset}, "ai.onnx.ml": 1, "com.microsoft": 1, "local": 1]>'
    results = ", ".join(f"float[] {name}" for name in outputs.split())
    proto = onnx.parser.parse_model(f"{header} g ({inputs}) => ({results}) {{ {body} }} {functions}")
    for output in proto.graph.output:
        output.ClearField("type")
    random = np.random.default_rng(0)
    for name, value in constants.items():
        values = np.float32(random.random(value) + 0.25) if isinstance(value, tuple) else value
        proto.graph.initializer.append(numpy_helper.from_array(np.asarray(values), name))
    return proto


def runtime(source, **inputs):
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 3, 1
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    content = source.SerializeToString() if isinstance(source, onnx.ModelProto) else str(source)
    return onnxruntime.InferenceSession(content, options).run(None, inputs)


def normal(*shape):
    return np.random.default_rng(1).standard_normal(shape, np.float32)
