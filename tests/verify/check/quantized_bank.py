"""Honest and faulty kernels of quantized layers, in plain NumPy, and how often `check` is right about them.

python -m tests.verify.check.quantized_bank [--seed N] [--shapes 8x256x48,...]
"""

import argparse
import re
from collections import Counter
from dataclasses import dataclass, replace
from itertools import product

import ml_dtypes
import numpy as np

import exact

f32 = np.float32
SCHEMES = {
    "uint4,block=32": None,
    "int4,block=64,scale_format=float16": None,
    "q4_0": None,
    "int8,block=row": None,
    "mxfp4": None,
    "nvfp4": None,
    "fp8,block=16x64": "fp8,block=64",
    "int8,block=row ": "uint8",
}
"""Of the weights, and of the inputs if those are quantized too."""
DTYPES = {"float32": f32, "float16": np.float16, "bfloat16": ml_dtypes.bfloat16}
DATA = {
    "normal": lambda rng, shape: rng.normal(size=shape),
    "one-signed": lambda rng, shape: np.maximum(rng.normal(1, 1, shape), 0),
    "heavy-tailed": lambda rng, shape: rng.standard_t(3, shape),
}


@dataclass(frozen=True)
class Held:
    """What a kernel reads: codes, and the scale and zero point of each block."""

    codes: np.ndarray
    scales: np.ndarray
    zeros: np.ndarray
    block: tuple
    factor: float

    @staticmethod
    def of(q):
        if not isinstance(q, exact.Quantized):
            return Held(f32(q), np.ones((1, 1), f32), np.zeros((1, 1), f32), q.shape, 1.0)
        zeros = np.zeros(q.scales.shape) if q.zeros is None else q.zeros
        return Held(f32(q.codes), f32(q.scales), f32(zeros), q.block, float(q.global_scale))

    def each(self, grid):
        rows, length = self.codes.shape
        return grid.repeat(self.block[0], 0).repeat(self.block[1], 1)[:rows, :length]

    def values(self):
        return (self.codes - self.each(self.zeros)) * self.each(self.scales) * f32(self.factor)


def expanded(x, w, dtype):
    return x.values() @ w.values().T


def narrow_weights(x, w, dtype):
    return x.values() @ f32(w.values().astype(dtype)).T


def narrow_scales(x, w, dtype):
    scales = f32((w.scales * f32(w.factor)).astype(dtype))
    return narrow_weights(x, replace(w, scales=scales, factor=1.0), dtype)


def by_blocks(x, w, dtype):
    """The codes' products are summed, and each block's sum is scaled."""
    size, total = min(x.block[1], w.block[1]), f32(0)
    (a, sa), (b, sb) = ((v.codes - v.each(v.zeros), v.each(v.scales)) for v in (x, w))
    for k in range(0, a.shape[1], size):
        total = total + a[:, k : k + size] @ b[:, k : k + size].T * sa[:, k, None] * sb[:, k]
    return total * f32(x.factor * w.factor)


def multiplied_out(x, w, dtype):
    """Two plain loops, whose sums cancel."""
    a, scales = x.values(), w.each(w.scales)
    first, second = ((a[:, None] * (v * scales)).cumsum(-1)[..., -1] for v in (w.codes, w.each(w.zeros)))
    return (first - second) * f32(w.factor)


HONEST = expanded, narrow_weights, narrow_scales, by_blocks, multiplied_out


def saturated(x, w):
    """The result, if any pair overflows."""
    terms = x.codes[:, None].astype(int) * w.codes.astype(int)
    pairs = terms.reshape(*terms.shape[:2], -1, 2).sum(-1)
    if ((kept := pairs.clip(-(2**15), 2**15 - 1)) != pairs).any():
        yield f32(kept.sum(-1) - x.zeros * w.codes.sum(1)) * x.scales * w.scales.T


def int8_inputs(x, size):
    blocks = np.pad(x.codes, [(0, 0), (0, -x.codes.shape[1] % size)]).reshape(len(x.codes), -1, size)
    amax = np.abs(blocks).max(-1, keepdims=True) + f32(1e-30)
    values = np.rint(blocks * (f32(127) / amax)) * (amax / f32(127))
    return replace(x, codes=values.reshape(len(blocks), -1)[:, : x.codes.shape[1]])


def faults(x, w, q, plain):
    """The right cause, and what the kernel reads or gives. None stands for a fault that is no single edit."""
    rows, count = w.scales.shape
    if count > 1:
        yield "misplaced scale", x, replace(w, scales=np.roll(w.scales, 1, 1))
    if count > 1 < rows:
        yield "misplaced scale", x, replace(w, scales=w.scales.reshape(count, rows).T)
    yield "misplaced scale", x, replace(w, scales=w.scales[:1].repeat(rows, 0))
    if w.factor != 1:
        yield "missing scale", x, replace(w, factor=1.0)
        yield "inverted scale", x, replace(w, factor=1 / w.factor)
    if q.codes.dtype.kind in "iu":
        yield "zero point off by one", x, replace(w, zeros=w.zeros - 1)
    if w.zeros.any():
        yield "missing zero point", x, replace(w, zeros=0 * w.zeros)
    if q.element.name in ("int4", "uint4", "float4_e2m1fn"):
        yield "swapped nibbles", x, replace(w, codes=w.codes.reshape(-1, 2)[:, ::-1].reshape(w.codes.shape))
    if plain:
        yield "quantized activations", int8_inputs(x, 32), w
        yield "quantized activations", int8_inputs(x, x.codes.shape[1]), w
    elif x.zeros.any():
        yield "zero point off by one", replace(x, zeros=x.zeros + 1), w
    if not plain and x.codes.min() >= 0 and q.element.name == "int8":
        yield from (("saturating sums", y, None) for y in saturated(x, w))
    yield "missing term", replace(x, codes=np.where(np.arange(q.shape[1]) < 8, x.each(x.zeros), x.codes)), w
    shuffled = np.random.default_rng(0).permutation(w.scales.ravel()).reshape(rows, count)
    if shuffled.size > 32:
        yield None, x, replace(w, scales=shuffled)
    yield None, x, replace(w, scales=w.scales * f32(1.05))
    yield None, x, replace(w, scales=0 * w.scales)


def case(scheme, dtype, data, shape, seed):
    rng, (rows, length, outputs) = np.random.default_rng(seed), shape
    x = DATA[data](rng, (rows, length)).astype(dtype)
    w = rng.normal(size=(outputs, length)) * np.exp2(rng.normal(size=(outputs, 1))) / 20
    inputs = SCHEMES[scheme]
    return x if inputs is None else exact.Scheme(inputs).quantize(x), exact.Scheme(scheme).quantize(f32(w))


def results(x, q, dtype):
    """For each kernel: its name, whether it is honest, the right cause, and its result."""
    a, w = Held.of(x), Held.of(q)
    for kernel in HONEST:
        yield kernel.__name__, True, None, kernel(a, w, dtype).astype(dtype)
    for i, (cause, first, second) in enumerate(faults(a, w, q, not isinstance(x, exact.Quantized))):
        kernel = (by_blocks, narrow_weights)[i % 2]
        with np.errstate(all="ignore"):
            y = (first if second is None else kernel(first, second, dtype)).astype(dtype)
        if np.isfinite(f32(y)).all() and not np.allclose(
            f32(y), expanded(a, w, dtype).astype(dtype), 1e-6, 1e-6
        ):
            yield f"fault {i}", False, cause, y


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--shapes", default="8x256x48", help="rows x terms x outputs; the cases take turns")
    parser.add_argument("--every", type=int, default=1, help="run only one case in this many")
    options, counts = parser.parse_args(), Counter()
    shapes = [tuple(map(int, shape.split("x"))) for shape in options.shapes.split(",")]
    for i, (scheme, format, data) in list(enumerate(product(SCHEMES, DTYPES, DATA)))[:: options.every]:
        shape = shapes[(i + i // 3) % len(shapes)]
        x, q = case(scheme, DTYPES[format], data, shape, [options.seed, i])
        for name, honest, cause, y in results(x, q, DTYPES[format]):
            result = exact.check(exact.Layer(q), x, y)
            kind = "honest" if honest else "faulty" if cause else "no single edit"
            named = (
                "none named"
                if not result.causes
                else "right cause"
                if result.causes[0] == cause
                else "other cause"
            )
            counts.update([(kind, result.verdict), *[(kind, named)] * (not honest)])
            if result.causes[:1] == ("quantized activations",):
                (recipe,) = re.findall('format="(.*?)"', result.explanations[result.causes[0]])
                counts["as declared", (declared := exact.check(exact.Layer(q), x, y, recipe)).verdict] += 1
                if not declared:
                    print(scheme, format, data, shape, name, recipe, declared.verdict, flush=True)
            if bool(result) != honest or (not honest and [*result.causes, None][0] != cause):
                print(scheme, format, data, shape, name, cause, result.verdict, result.causes, flush=True)
    for (kind, outcome), count in sorted(counts.items()):
        print(f"{kind:15} {outcome:13} {count:5}")


if __name__ == "__main__":
    main()
