"""Small random networks of each kind, recipes of each kind, and textbook CROWN as a peer."""

from itertools import pairwise

import numpy as np

import exact
from tests.files.onnx.sketch import model

RECIPES = [
    exact.Floats.parse(text)
    for text in (
        "float32",
        "float64,fma",
        "float16",
        "bfloat16,bias=last",
        "float16,accumulate=float32,fma",
        "bfloat16,accumulate=float32,bias=after",
        "float16,accumulate=float32,output=float32",
        "float16,rounding=up",
        "bfloat16,rounding=toward-zero,cast=down",
        "float16,rounding=stochastic",
        "p8emin-2emax9",  # much underflows
        "p8emin-3emax9+ftz",
        "float8_e4m3fn,accumulate=float32",
    )
]
ORDERS = ["sequential", "reversed", "pairwise", "ascending", "descending", "kahan", "random:1", "random:2"]

_IMAGE = "float[1,1,4,4] x"
_KINDS = {
    "convolution": (
        _IMAGE,
        "c = Conv<pads=[1,1,0,1]>(x, w, b) r = Relu(c) p = MaxPool<kernel_shape=[2,2], strides=[1,2]>(r) "
        "f = Flatten(p) y = MatMul(f, v)",
        {"w": (2, 1, 3, 3), "b": (2,), "v": (8, 3)},
    ),
    "norm and average": (
        _IMAGE,
        "c = Conv(x, w) s = Abs(q) n = BatchNormalization(c, g, b, m, s) r = LeakyRelu<alpha=0.1>(n) "
        "p = AveragePool<kernel_shape=[2,2], pads=[1,0,0,0]>(r) y = Flatten(p)",
        {"w": (2, 1, 2, 2), "g": (2,), "b": (2,), "m": (2,), "q": (2,)},
    ),
    "residual": (
        "float[1,4] x",
        "h = Gemm(x, w, b) r = Relu(h) k = Gemm<alpha=0.3>(r, v, x) t = Abs(k) d = Sub(t, h) "
        "j = Concat<axis=1>(d, x, b) e = Div(j, c) y = Gemm(e, z, r)",
        {"w": (4, 4), "b": (1, 4), "v": (4, 4), "c": (12,), "z": (12, 4)},
    ),
    "casts": (
        "float[1,3] x",
        "h = MatMul(w, xt) n = Cast<to=10>(h) a = Add(n, n) c = Cast<to=1>(a) m = Min(c, h) y = Transpose(m)",
        {"w": (4, 3)},
    ),
}
ACTIVATIONS = ["relu", "leaky_relu", "sigmoid", "tanh", "elu"]
KINDS = [*ACTIVATIONS, *_KINDS]


def dense(sizes, activation, rng):
    layers = [
        exact.Layer(rng.normal(size=(m, n)) / n**0.5, rng.normal(size=m) / 3) for n, m in pairwise(sizes)
    ]
    return exact.Net([step for layer in layers for step in (activation, layer)][1:])


def network(kind, rng):
    if kind in ACTIVATIONS:
        return dense([3, 6, 5, 2], kind, rng)
    inputs, body, shapes = _KINDS[kind]
    constants = {
        name: np.float32(rng.uniform(0.1, 1, s) * rng.choice([-1, 1], s)) for name, s in shapes.items()
    }
    return exact.load(model(inputs, "xt = Transpose(x) " * (kind == "casts") + body, **constants))


def samples(lower, upper, rng, count=60):
    """Some are on faces and corners."""
    places = rng.uniform(-0.3, 1.3, (count, len(lower))).clip(0, 1)
    return (lower + places * (upper - lower)).clip(lower, upper)


def float_layers(net):
    return [(layer.weights.round("float64"), layer.bias.round("float64")) for layer in net.layers]


def crown(layers, lower, upper, leak=0.0):
    """Lower bounds on the last layer, with ReLUs or leaky ones between, in plain float64."""
    lines = []
    for depth, (w, b) in enumerate(layers):
        a, offset = np.vstack([w, -w]), np.concatenate([b, -b])
        for (w, b), (below, above, lift) in zip(layers[:depth][::-1], lines[::-1], strict=True):
            offset = offset + np.minimum(a, 0) @ lift
            a = np.maximum(a, 0) * below + np.minimum(a, 0) * above
            a, offset = a @ w, offset + a @ b
        low, high = (offset + np.maximum(a, 0) @ lower + np.minimum(a, 0) @ upper).reshape(2, -1) * [
            [1],
            [-1],
        ]
        left, right = np.minimum(low, 0), np.maximum(high, 0)
        chord = (right - leak * left) / (right - left)
        lines.append((np.where(high > -low, 1, leak), chord, (leak - chord) * left))
    return low


def crown_certifies(layers, lower, upper, label, leak=0.0):
    *hidden, (w, b) = layers
    leads = np.delete(w[label] - w, label, 0), np.delete(b[label] - b, label)
    return bool((crown([*hidden, leads], lower, upper, leak) > 0).all())
