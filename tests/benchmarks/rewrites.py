"""`diff` and `equivalent`. The peer collapses dense layers over Fractions and compares the weights. We know
of no tool that gives the other verdicts."""

from fractions import Fraction

import numpy as np
from ml_dtypes import bfloat16

import exact
from tests.benchmarks.harness import Case, command, data
from tests.verify.equivalence.samples import Draft, normal, nudged


def expecting(answer, function, *args):
    def run():
        result = function(*args)
        assert getattr(result, "status", None) == answer or result.verdict == answer

    return run


def collapse_in_fractions(first, second, merged):
    a, b = (np.array([[Fraction(v) for v in row] for row in w.tolist()]) for w in (first, second))
    assert (b @ a == merged).all()


def resnet(rng, widths, blocks, size):
    """A residual network with BatchNorm, and its fold in float32."""
    before, after = Draft(1, 3, size, size), Draft(1, 3, size, size)

    def conv(xs, inputs, outputs, k, stride):
        w = normal(rng, outputs, inputs, k, k) / np.float32(np.sqrt(inputs) * k)
        gamma, beta, mean = normal(rng, 3, outputs)
        variance = rng.uniform(0.5, 2, outputs).astype(np.float32)
        s, how = (
            gamma / np.sqrt(variance + np.float32(1e-5)),
            {"pads": (k // 2,) * 4, "strides": (stride,) * 2},
        )
        y = before("BatchNormalization", before("Conv", xs[0], w, **how), gamma, beta, mean, variance)
        return y, after("Conv", xs[1], w * s[:, None, None, None], beta - mean * s, **how)

    def both(op, *operands):
        return tuple(draft(op, *own) for draft, *own in zip((before, after), *operands, strict=True))

    xs, inputs = both("Relu", conv(("x", "x"), 3, widths[0], 3, 1)), widths[0]
    for width in np.repeat(widths, blocks).tolist():
        stride = 1 + (width != inputs)
        branch = conv(both("Relu", conv(xs, inputs, width, 3, stride)), width, width, 3, 1)
        xs, inputs = (
            both("Relu", both("Add", branch, xs if stride == 1 else conv(xs, inputs, width, 1, 2))),
            width,
        )
    both("Dense", both("Flatten", both("GlobalAveragePool", xs)), [normal(rng, 10, inputs)] * 2)
    return before.net(), after.net()


def cases():
    rng = np.random.default_rng(0)
    for n, m, k in ((24, 12, 6), (784, 64, 10)):
        first, second = normal(rng, m, n), normal(rng, k, m)
        net = exact.Net([exact.Layer(first), exact.Layer(second)])
        flat = net.flatten()
        yield Case(
            f"Prove a {n}-{m}-{k} collapse",
            expecting("proved", exact.equivalent, net, flat),
            "Fraction",
            lambda a=first, b=second, c=np.asarray(flat.layers[0].weights): collapse_in_fractions(a, b, c),  # noqa: B008
            main=n > 24,
        )
    for n in (96, 768, 2048):
        w, down, up = (rng.normal(0, 0.02, shape).astype(bfloat16) for shape in ((n, n), (16, n), (n, 16)))
        merged = w + (up @ down).astype(bfloat16)
        job = expecting("rounding", exact.diff, exact.lora(w, down, up), exact.Layer(merged))
        yield Case(f"Diff a {n}×{n} bfloat16 LoRA merge", job, main=n == 2048)
    before, after = resnet(rng, (16, 32, 64), 3, 32)
    yield Case(
        "Diff ResNet-20's BatchNorm folds, 32×32", expecting("rounding", exact.diff, before, after), main=True
    )
    yield Case(
        "Prove the folded ResNet-20 equal to itself", expecting("proved", exact.equivalent, after, after)
    )
    if folder := data():
        paths = [folder / "models" / f"mnist_cntk_{name}.onnx" for name in ("8", "opt")]
        a, b = map(exact.load, paths)
        moved = nudged(b, b.graph.nodes[3].inputs[1], 52)
        yield Case("Prove mnist_cntk_8 equal to mnist_cntk_opt", expecting("proved", exact.equivalent, a, b))
        yield Case("Refute one ulp in mnist_cntk", expecting("refuted", exact.equivalent, a, moved))
        yield Case("The region map of mnist_cntk", lambda: exact.region_map(a, np.linspace(0, 1, 784)))
        yield Case("`exact diff` on mnist_cntk", command("diff", *paths), main=True)
        dronet = exact.load(folder / "models" / "dronet.onnx")
        yield Case("Prove dronet equal to itself", expecting("proved", exact.equivalent, dronet, dronet))
