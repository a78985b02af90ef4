"""Networks for the tests of rewrites, and ways to change them."""

from dataclasses import replace

import numpy as np

import exact
from exact.nets.graph import Graph, Node


class Draft:
    """Writes a graph call by call. A string is a value's name, and anything else a constant."""

    def __init__(self, *shape):
        self.shape, self.nodes, self.constants = shape, [], {}

    def __call__(self, op, *operands, **attributes):
        name = f"{op.lower()}{len(self.nodes)}"
        inputs = [
            x if isinstance(x, str) else self._constant(f"{name}.{i}", x) for i, x in enumerate(operands)
        ]
        self.nodes.append(Node(op, tuple(inputs), (name,), attributes, name))
        return name

    def _constant(self, name, value):
        whole = isinstance(value, np.ndarray) and value.dtype.kind == "i"
        self.constants[name] = value if whole else exact.array(value)
        return name

    def net(self, *outputs):
        outputs = outputs or self.nodes[-1].outputs
        return exact.Net(Graph({"x": self.shape}, tuple(self.nodes), self.constants, outputs).pruned())


def chain(shape, *steps):
    """Each step is an operator's name, or (name, constants..., attributes)."""
    draft, value = Draft(*shape), "x"
    for step in steps:
        op, *rest = (step,) if isinstance(step, str) else step
        attributes = rest.pop() if rest and isinstance(rest[-1], dict) else {}
        value = draft(op, value, *rest, **attributes)
    return draft.net()


def weights(net):
    return {name: value for name, value in net.graph.constants.items() if isinstance(value, exact.Array)}


def changed(net, constants):
    new = {name: exact.array(value) for name, value in constants.items()}
    return exact.Net(replace(net.graph, constants={**net.graph.constants, **new}))


def nudged(net, name, index):
    """With one float32 weight moved up by one ulp."""
    values = net.graph.constants[name].round("float32").copy()
    values.flat[index] = np.nextafter(values.flat[index], np.float32(np.inf))
    return changed(net, {name: values})


def normal(rng, *shape):
    return rng.standard_normal(shape).astype(np.float32)


def mlp(layers, activation="relu"):
    return exact.Net([step for layer in layers for step in (exact.Layer(*layer), activation)][:-1])


def convnet(w1, b1, w2, b2, w3, b3, size=8):
    pool = ("MaxPool", {"kernel_shape": (2, 2), "strides": (2, 2)})
    pads = {"pads": (w1.shape[-1] // 2,) * 4}
    steps = ("Conv", w1, b1, pads), "Relu", pool, ("Conv", w2, b2, pads), "Relu", pool, "Flatten"
    return chain((1, w1.shape[1], size, size), *steps, ("Dense", w3, b3))


def convnet_weights(rng):
    return [normal(rng, *shape) for shape in ((4, 2, 3, 3), (4,), (5, 4, 3, 3), (5,), (3, 20), (3,))]


def moved_channels(rng, w1, b1, w2, b2, w3, b3, scales):
    """The same function, with both layers' channels shuffled and multiplied by scales(count)."""
    p, q, s, t = rng.permutation(len(b1)), rng.permutation(len(b2)), scales(len(b1)), scales(len(b2))
    w2 = (w2 * t[:, None, None, None] / s[:, None, None])[q][:, p]
    w3 = (w3.reshape(len(w3), len(b2), -1) / t[:, None])[:, q].reshape(w3.shape)
    return (w1 * s[:, None, None, None])[p], (b1 * s)[p], w2, (b2 * t)[q], w3, b3


def random_graph(rng, smooth=False):
    """Branches, joins, windows and layout steps on values[1, channel, 3, 4], with few distinct weights."""
    draft, values = Draft(1, 2, 3, 4), [("x", 2)]

    def small(*shape):
        return rng.choice([-2, -1, -0.5, 0, 0, 1, 1, 3], shape)

    for _ in range(rng.integers(2, 9)):
        x, channels = values[-1] if rng.random() < 0.7 else values[rng.integers(len(values))]
        other = rng.choice([name for name, count in values if count == channels]).item()
        match rng.integers(14 if smooth else 12):
            case 0 | 1:
                group, k, inputs = rng.choice([1, channels]).item(), rng.choice([1, 3]).item(), channels
                channels = group * rng.integers(1, 3).item()
                w = small(channels, inputs // group, k, k)
                y = draft("Conv", x, w, small(channels), group=group, pads=(k // 2,) * 4)
            case 2:
                y = draft(rng.choice(["Relu", "Relu", "LeakyRelu", "Abs", "Neg"]).item(), x)
            case 3:
                y = draft(
                    rng.choice(["MaxPool", "AveragePool"]).item(), x, kernel_shape=(2, 2), pads=(1, 0, 0, 1)
                )
            case 4:
                y = draft(rng.choice(["Add", "Sub", "Max", "Min"]).item(), x, other)
            case 5:
                y = draft(
                    rng.choice(["Add", "Mul", "Max"]).item(),
                    x,
                    small(*[(channels, 1, 1), (3, 4)][rng.integers(2)]),
                )
            case 6:
                y = draft("Dense", x, small(4, 4), small(4))
            case 7:
                y = draft("MatMul", small(3, 3), x)
            case 8:
                y = draft("Gather", x, rng.integers(0, 4, 4), axis=3)
            case 9:
                y, channels = draft("Concat", x, other, axis=1), 2 * channels
            case 10:
                y = draft("Sub", x, draft("ReduceMean", other, np.array([rng.integers(1, 4)])))
            case 11:
                y = draft("Trilu", draft("Clip", x, -1.0, 2.0))
            case 12:
                y = draft("Mul", x, other)
            case _:
                y = draft(
                    "MatMul", draft("MatMul", x, draft("Transpose", other, perm=(0, 1, 3, 2))), small(3, 4)
                )
        values.append((y, channels))
    return draft.net()
