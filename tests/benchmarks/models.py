"""Exact runs of published models, from float32 inputs to outputs rounded to float32. The peer is
python-flint, with its weights converted beforehand: `fmpq_mat`, or `arb_mat` at 128 bits if irrational.
An irrational run keeps a copy of a NumPy input, and none of an exact array. Exact numbers lengthen with
each layer, so ten times the depth may cost a hundred times as much."""

from functools import partial

import numpy as np
from flint import arb, arb_mat, ctx, fmpq, fmpq_mat

import exact
from exact.threads import workers
from tests.benchmarks.harness import Case, command, data, scratch

MODELS = {
    "acasxu_1_1.onnx": 10_000,
    "acasxu_1_1.nnet": 500,
    "acasxu_sisl_test2.onnx": 500,
    "skl_mlp_identity.onnx": 1000,
    "mnist_leaky_5x20.onnx": 500,
    "mnist_mlp.npz": 300,
    "mnist_bn_affine.onnx": 300,
    "mnist_keras_sigmoid.onnx": 300,
    "mnist_softmax.onnx": 300,
    "mnist_cntk_8.onnx": 100,
    "mnist_cntk_opt.onnx": 100,
    "dronet.onnx": 2,
}
MAIN = "acasxu_1_1.onnx", "mnist_bn_affine.onnx", "mnist_keras_sigmoid.onnx", "mnist_softmax.onnx"
IRRATIONAL = {"BatchNormalization", "Sigmoid", "Softmax"}


def is_irrational(net):
    return any(node.op in IRRATIONAL for node in net.graph.nodes)


def flint(net):
    """The network's function on FLINT's matrices, a row for each input."""
    irrational = is_irrational(net)
    matrix, number = (arb_mat, arb) if irrational else (fmpq_mat, lambda value: value)
    rational = np.frompyfunc(lambda value: number(fmpq(*value.as_integer_ratio())), 1, 1)
    zero = rational(0)

    def step(node):
        c = [rational(np.ravel(net.graph.constants[name])) for name in node.inputs[1:]]
        if node.op == "Dense":
            weights = matrix(len(c[0]) // (n := net.graph.constants[node.inputs[1]].shape[1]), n, list(c[0]))
            weights, bias = weights.transpose(), c[1:] and matrix([list(c[1])])
            return lambda x: x * weights + matrix([[1]] * x.nrows()) * bias if c[1:] else x * weights
        if node.op == "BatchNormalization":
            gain = c[0] / np.sqrt(c[3] + rational(node.attributes["epsilon"]))
            c = [gain, c[1] - c[2] * gain]
        alpha = rational(node.attributes.get("alpha", 0))
        rule = {
            "Add": lambda x: x + c[0],
            "BatchNormalization": lambda x: x * c[0] + c[1],
            "Div": lambda x: x / c[0],
            "LeakyRelu": lambda x: np.reshape([v if v > 0 else v * alpha for v in x.flat], x.shape),
            "Max": lambda x: np.maximum(x, c[0]),
            "Min": lambda x: np.minimum(x, c[0]),
            "Mul": lambda x: x * c[0],
            "Relu": lambda x: np.where(x > zero, x, zero),
            "Sigmoid": lambda x: 1 / (1 + np.exp(-x)),
            "Softmax": lambda x: (e := np.exp(x)) / e.sum(1, keepdims=True),
            "Sub": lambda x: x - c[0],
        }[node.op]
        return lambda x: matrix(rule(cells(x)).tolist())

    def cells(x):
        return np.fromiter(x.entries(), object).reshape(x.nrows(), -1)

    with ctx.workprec(128):
        steps = [step(node) for node in net.graph.nodes if node.op not in ("Flatten", "Identity", "Reshape")]

    def forward(inputs):
        with ctx.workprec(128):
            rows = inputs.reshape(len(inputs), -1).tolist()
            x = matrix(rows if irrational else [[fmpq(*v.as_integer_ratio()) for v in row] for row in rows])
            for each in steps:
                x = each(x)
            return np.array([float(value) for value in x.entries()], np.float32)

    return forward


def run(net, x):
    return net.forward(x).round("float32")


def depths():
    rng = np.random.default_rng(0)
    x, *weights = rng.normal(size=(101, 64, 64)).astype("f4") / 6
    deep, shallow = (
        exact.Net([s for w in some for s in (exact.Layer(w), "relu")]) for some in (weights, weights[:10])
    )
    runs = lambda: [shallow.forward(x) for _ in range(100)]  # noqa: E731
    return Case(
        "100 ReLU layers of 64, 64 inputs", partial(deep.forward, x), "100 runs of 10", runs, 1, main=True
    )


def cases():
    yield depths()
    if not (folder := data()):
        return
    ctx.threads = workers()
    with np.load(folder / "patterns/mnist100.npz") as file:
        images = np.float32(file["images"] / 255)
    for name, count in MODELS.items():
        path, options = folder / "models" / name, {"activations": "relu"} if name.endswith(".npz") else {}
        net = exact.load(path, **options)
        shape = (count, *net.input_shape)
        x = (
            np.resize(images, shape)
            if "mnist" in name
            else np.random.default_rng(0).random(shape, np.float32)
        )
        label, ours = f"{name}, {count:,} inputs", partial(run, net, x)
        if any(node.op == "Conv" for node in net.graph.nodes):
            yield Case(label, ours)
        else:
            peer = flint(net)
            assert np.allclose(peer(x[:2]), run(net, x[:2]).ravel(), 1e-6, 0), name
            yield Case(label, ours, "FLINT", partial(peer, x), 20 if is_irrational(net) else 10, name in MAIN)
        if name in ("acasxu_1_1.onnx", "mnist_keras_sigmoid.onnx"):
            np.save(inputs := scratch() / f"{name}.npy", x)
            yield Case(f"`exact run` {label}", command("run", path, "--inputs", inputs), main=name == MAIN[0])
            part = np.resize(x, (2000, *x.shape[1:]))
            tenths = lambda net=net, part=part: [run(net, part) for _ in range(10)]  # noqa: E731
            whole = partial(run, net, np.concatenate([part] * 10))
            yield Case(f"{name}, tenfold: {10 * len(part):,} inputs", whole, "ten runs", tenths, 0.8)
            if is_irrational(net):  # an exact array is not copied, so only the outputs take memory
                for held in exact.array(part), exact.array(whole.args[1]):
                    yield Case(
                        f"The same, {len(held):,} inputs as an exact array",
                        partial(run, net, held),
                        main=True,
                    )
    for name in ("mnist_bn_affine.onnx", "dronet.onnx"):
        yield Case(f"flatten {name}", exact.load(folder / "models" / name).flatten)
    yield Case(
        "`exact flatten` mnist_bn_affine.onnx to ONNX",
        command("flatten", folder / "models/mnist_bn_affine.onnx", "-o", "flat.onnx"),
    )
