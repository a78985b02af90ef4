"""`exact check` of a layer with 4096 inputs and 14336 outputs, on 16 rows. The int4 layer is a MatMulNBits
node with blocks of 32, and should take under 1 GB. The float32 layer has 235 MB of weights,
and should take at most 8 bytes for each beyond its file: 705 MB in all. So should its report, and its diff
against a float16 copy."""

import numpy as np
import onnx

import exact
from tests.benchmarks.harness import Case, command, scratch
from tests.files.onnx.sketch import runtime
from tests.files.onnx.test_quantized import n_bits


def cases():
    rng, folder = np.random.default_rng(0), scratch()
    x, w = (rng.standard_normal(shape, np.float32) for shape in ((16, 4096), (14336, 4096)))
    q = exact.Scheme("uint4", block=32).quantize(w)
    onnx.save(model := n_bits(q), folder / "int4.onnx")
    shifted = exact.Quantized(q.codes, np.roll(q.scales, 1, 1), q.zeros, element="uint4")
    results = {"int4": runtime(model, x=x)[0], "faulty": runtime(n_bits(shifted), x=x)[0], "float32": x @ w.T}
    for name, values in (results | {"x": x}).items():
        np.save(folder / f"{name}.npy", values)
    np.savez(folder / "float32.npz", weight=w)
    np.savez(folder / "float16.npz", weight=w.astype(np.float16))
    yield Case("Honest int4 layer", command("check", "int4.onnx", "x.npy", "int4.npy"))
    yield Case("Faulty int4 layer", command("check", "int4.onnx", "x.npy", "faulty.npy"))
    yield Case("Honest float32 layer", command("check", "float32.npz", "x.npy", "float32.npy"))
    yield Case("Faulty float32 layer", command("check", "float32.npz", "x.npy", "int4.npy"))
    yield Case("`exact report` on the float32 layer", command("report", "float32.npz", "--inputs", "x.npy"))
    yield Case("`exact diff` against float16", command("diff", "float32.npz", "float16.npz"))
