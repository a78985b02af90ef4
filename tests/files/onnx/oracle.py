"""Runs the published models one Python number at a time. It shares no code with the library."""

import numpy as np
import onnx
from flint import arb, arb_mat
from onnx import helper, numpy_helper


def evaluate(path, x, number):
    """`number` makes a rational or an `arb` from a float."""
    graph, each = onnx.load(path).graph, np.vectorize(lambda value: number(float(value)), [object])

    def tensor(proto):
        values = numpy_helper.to_array(proto)
        return each(values) if values.dtype.kind == "f" else values

    values = {proto.name: tensor(proto) for proto in graph.initializer}
    (name,) = {value.name for value in graph.input} - set(values)
    values[name] = each(x)
    for node in graph.node:
        given = {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}
        given = {key: number(value) if isinstance(value, float) else value for key, value in given.items()}
        operands = [values[name] for name in node.input]
        constant = node.op_type == "Constant"
        values[node.output[0]] = (
            tensor(given["value"]) if constant else RULES[node.op_type](*operands, **given)
        )
    return values[graph.output[0].name]


def product(a, b):
    if not isinstance(a.flat[0], arb):
        return a @ b
    return np.array((arb_mat(a.tolist()) * arb_mat(b.tolist())).tolist(), object)


greater = np.frompyfunc(lambda a, b: a.max(b) if isinstance(a, arb) else max(a, b), 2, 1)


def windows(image, kernel, strides):
    """[row, column, channel, kernel row, kernel column]"""
    rows, columns = (range(0, n - k + 1, s) for n, k, s in zip(image.shape[1:], kernel, strides, strict=True))
    return np.array([[image[:, i : i + kernel[0], j : j + kernel[1]] for j in columns] for i in rows])


def conv(x, w, b=None, *, kernel_shape, strides, auto_pad, pads=None, **_):
    top, left, bottom, right = [k // 2 for k in kernel_shape] * 2 if auto_pad == b"SAME_UPPER" else pads
    padded = np.pad(x[0], [(0, 0), (top, bottom), (left, right)], constant_values=x.flat[0] * 0)
    found = windows(padded, kernel_shape, strides)
    y = product(w.reshape(len(w), -1), found.reshape(-1, w[0].size).T).reshape(1, len(w), *found.shape[:2])
    return y if b is None else y + b[:, None, None]


def max_pool(x, *, kernel_shape, strides, **_):
    found = windows(x[0], kernel_shape, strides)
    return greater.reduce(found.reshape(*found.shape[:3], -1), -1).transpose(2, 0, 1)[None]


def batch_norm(x, scale, bias, mean, variance, *, epsilon, **_):
    y = (np.moveaxis(x, 1, -1) - mean) / np.sqrt(variance + epsilon) * scale + bias
    return np.moveaxis(y, -1, 1)


RULES = {
    "Add": np.add,
    "BatchNormalization": batch_norm,
    "Cast": lambda x, to: x,
    "Concat": lambda *parts, axis: np.concatenate(parts, axis),
    "Conv": conv,
    "Flatten": lambda x, axis=1: x.reshape(len(x), -1),
    "Gemm": lambda a, b, c, transB, **_: product(a, b.T if transB else b) + c,
    "Identity": lambda x: x,
    "LeakyRelu": lambda x, alpha: np.where(x > 0, x, x * alpha),
    "MatMul": product,
    "MaxPool": max_pool,
    "Relu": lambda x: greater(x, x * 0),
    "Reshape": lambda x, shape: x.reshape(shape),
    "Sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "Softmax": lambda x, axis: np.exp(x) / np.exp(x).sum(axis, keepdims=True),
    "Sub": np.subtract,
    "Transpose": lambda x, perm: x.transpose(perm),
}
