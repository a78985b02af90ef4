"""Whole reports, with the six default recipes and seeded inputs, and the start-up of the command. No other
tool makes such a report, so most rows have no peer."""

from pathlib import Path

import numpy as np

import exact
from exact.nets.graph import Graph, Node
from tests.benchmarks.harness import Case, Cold, Process, command, data, scratch

LAYER = """
import numpy as np, exact
x, w = (np.random.default_rng(n).normal(size=(n, 300)).astype("f4") for n in (16, 40))
assert exact.check(exact.Layer(w), x, x @ w.T)
assert exact.check(exact.Layer(w), x, x[:, :-1] @ w[:, :-1].T).causes == ("missing term",)
"""
README = (Path(__file__).parents[2] / "README.md").read_text(encoding="utf-8")
COMPILED = "import exact.compiled, exact.cli; exact.compiled.PATIENCE = 0; exact.cli.main(['report'])"


def cold_starts():
    torch = "`import torch`", Process("-c", "import torch"), 1 / 3, True
    yield Case("Two checks of a small layer, empty kernel cache", Cold("-c", LAYER), *torch)
    example = README.split("```python\n")[1].split("```")[0]
    yield Case("The README's two checks of attention, empty kernel cache", Cold("-c", example), *torch)
    warm = "a full cache", Process("-c", COMPILED), 1 / 2, True
    yield Case("`exact report`, the tour, empty kernel cache", Cold("-m", "exact", "report"), *warm)


def convolution(channels, rng):
    constants = {"w": exact.array(rng.normal(size=(64, channels, 3, 3)).astype("f4"))}
    node = Node("Conv", ("x", "w"), ("y",), {"pads": (1, 1, 1, 1)})
    net = exact.Net(Graph({"x": (None, channels, 224, 224)}, (node,), constants, ("y",)))
    x = rng.normal(size=(1, channels, 224, 224)).astype("f4")
    return Case(
        f"`compare`, one recipe, a 3×3 convolution of {channels}×224×224 to 64 channels",
        lambda: exact.compare(net, x, "float32"),
        "its exact and float runs",
        lambda: (net.forward(x), net.forward(x, exact.Floats("float32"))),
        1 / 10,
        main=channels == 64,
    )


def cases():
    yield Case("`exact --help`", command("--help"), "`import numpy`", Process("-c", "import numpy"), 1 / 3)
    yield Case("`exact report`, the tour", command("report"))
    yield from cold_starts()
    rng = np.random.default_rng(0)
    layer = exact.Layer(rng.normal(size=(1000, 300)).astype("f4"), rng.normal(size=1000).astype("f4"))
    x = rng.normal(size=(1000, 300)).astype("f4")
    observed, y = layer.forward(x, exact.Floats("float32")), layer.forward(x)
    yield Case("`ulps`, a million outputs", lambda: exact.ulps(observed, y))
    yield Case("`compare`, one recipe, a million outputs", lambda: exact.compare(layer, x, "float32"))
    for channels in (64, 3):
        yield convolution(channels, rng)
    if folder := data():
        model = folder / "models" / "acasxu_1_1.onnx"
        for count in (100, 10_000, 100_000):
            job = command("report", model, "--count", count)
            yield Case(f"`exact report`, acasxu_1_1, {count:,} inputs", job, main=count != 10_000)
        np.save(scratch() / "x.npy", rng.random((10_000, 5), np.float32))
        yield Case("`exact run`, acasxu_1_1, one input", command("run", model, "-x", "0.1,0.2,0.3,0.4,0.5"))
        yield Case(
            "`exact run`, acasxu_1_1, 10,000 inputs to CSV",
            command("run", model, "--inputs", "x.npy", "-o", "y.csv"),
        )
        for name in ("mnist_cntk_8", "mnist_keras_sigmoid", "dronet"):
            yield Case(f"`exact report`, {name}", command("report", folder / "models" / f"{name}.onnx"))
