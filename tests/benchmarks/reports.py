"""Whole reports, with the six default recipes and seeded inputs, and the start-up of the command. No other
tool makes such a report, so most rows have no peer."""

import numpy as np

import exact
from tests.benchmarks.harness import Case, Process, command, data, scratch


def cases():
    yield Case("`exact --help`", command("--help"), "`import numpy`", Process("-c", "import numpy"), 1 / 3)
    yield Case("`exact report`, the tour", command("report"))
    rng = np.random.default_rng(0)
    layer = exact.Layer(rng.normal(size=(1000, 300)).astype("f4"), rng.normal(size=1000).astype("f4"))
    x = rng.normal(size=(1000, 300)).astype("f4")
    observed, y = layer.forward(x, exact.Floats("float32")), layer.forward(x)
    yield Case("`ulps`, a million outputs", lambda: exact.ulps(observed, y))
    yield Case("`compare`, one recipe, a million outputs", lambda: exact.compare(layer, x, "float32"))
    if folder := data():
        model = folder / "models" / "acasxu_1_1.onnx"
        for count in (100, 10_000, 100_000):
            yield Case(
                f"`exact report`, acasxu_1_1, {count:,} inputs", command("report", model, "--count", count)
            )
        np.save(scratch() / "x.npy", rng.random((10_000, 5), np.float32))
        yield Case("`exact run`, acasxu_1_1, one input", command("run", model, "-x", "0.1,0.2,0.3,0.4,0.5"))
        yield Case(
            "`exact run`, acasxu_1_1, 10,000 inputs to CSV",
            command("run", model, "--inputs", "x.npy", "-o", "y.csv"),
        )
        for name in ("mnist_cntk_8", "mnist_keras_sigmoid", "dronet"):
            yield Case(f"`exact report`, {name}", command("report", folder / "models" / f"{name}.onnx"))
