"""The memory of the commands on one large layer of 4096 inputs, with 16 rows. With 14,336 outputs it may be 8
bytes a weight beyond the files, and 1 GB for a MatMulNBits node. The head has 128,000 outputs."""

import ml_dtypes
import numpy as np
import onnx
from safetensors.numpy import save_file

import exact
from tests.benchmarks.harness import Case, command, scratch
from tests.files.onnx.sketch import runtime
from tests.files.onnx.test_quantized import n_bits


def int4(x, w):
    q = exact.Scheme("uint4", block=32).quantize(w)
    shifted = exact.Quantized(q.codes, np.roll(q.scales, 1, 1), q.zeros, element="uint4")
    onnx.save(n_bits(q), scratch() / "int4.onnx")
    for name, weights, code in ("Honest", q, 0), ("Faulty", shifted, 1):
        np.save(scratch() / "y.npy", runtime(n_bits(weights), x=x)[0])
        job = command("check", "int4.onnx", "x.npy", "y.npy", code=code)
        yield Case(f"`exact check`, {name.lower()} int4 layer", job, main=True, most_bytes=1e9)


def dense(name, x, w, narrow, limit):
    """`limit` takes the bytes of the weights that a command reads."""
    folder, wide = scratch(), w.astype(np.float32, copy=False)
    save_file({"weight": w}, folder / "w.safetensors")
    save_file({"weight": narrow}, folder / "narrow.safetensors")
    save_file({"x": x.astype(w.dtype)}, folder / "x.safetensors")
    rounded = x.astype(w.dtype).astype(np.float32)
    save_file({"y": (rounded @ wide.T).astype(w.dtype)}, folder / "y.safetensors")
    save_file({"y": (rounded[:, :-1] @ wide[:, :-1].T).astype(w.dtype)}, folder / "faulty.safetensors")
    one, both = limit(w.nbytes), limit(w.nbytes + narrow.nbytes)
    check = "check", "w.safetensors", "x.safetensors"
    jobs = {
        f"`exact check`, honest {name}": (command(*check, "y.safetensors"), one),
        f"`exact check`, faulty {name}": (command(*check, "faulty.safetensors", code=1), one),
        f"`exact report`, {name}": (command("report", "w.safetensors", "--inputs", "x.npy"), one),
        f"`exact diff`, {name} against {narrow.dtype.name}": (
            command("diff", "w.safetensors", "narrow.safetensors"),
            both,
        ),
    }
    return [Case(job, process, main=True, most_bytes=most) for job, (process, most) in jobs.items()]


def cases():
    rng = np.random.default_rng(0)
    x, w = (rng.standard_normal(shape, np.float32) for shape in ((16, 4096), (14336, 4096)))
    np.save(scratch() / "x.npy", x)
    yield from int4(x, w)
    yield from dense("float32 layer", x, w, w.astype(np.float16), lambda files: files + 8 * w.size)
    head = rng.standard_normal((128_000, 4096), np.float32)
    yield from dense("float32 head", x, head, head.astype(ml_dtypes.bfloat16), lambda files: 4e9)
