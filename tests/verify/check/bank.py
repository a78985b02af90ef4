"""A bank of honest and faulty dense kernels, in plain NumPy so that it owes nothing to the float engine.

`python -m tests.verify.check.bank` runs it all, and prints the counts for `assert_close` beside ours.
A fault *shows* if some output is further from every honest kernel's than four times the greatest error that
any of them made before its cast, relative to Σ|w·x|.
"""

import argparse
import zlib
from collections import Counter
from copy import copy
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import product

import numpy as np
from ml_dtypes import bfloat16

import exact

f32, f64 = np.float32, np.float64
FORMATS = {"float32": f32, "bfloat16": bfloat16, "float16": np.float16}
LENGTHS = (24, 333, 3000)
VARIED = ("normal", "relu", "heavy", "small")
"""The kinds of data on which the true cause must come first."""


def _tiny(rng, shape, dtype):
    return rng.normal(size=shape) * (2.0**-9 if dtype == np.float16 else 2.0**-65)


DATA = {
    "normal": lambda rng, shape, dtype: rng.normal(size=shape),
    "relu": lambda rng, shape, dtype: np.maximum(rng.normal(size=shape), 0) - 0.1 * (shape[0] == 23),
    "heavy": lambda rng, shape, dtype: np.clip(rng.standard_t(1.5, size=shape), -900, 900) / 8,
    "small": lambda rng, shape, dtype: rng.normal(size=shape) * 0.02,
    "tiny": _tiny,
    "positive": lambda rng, shape, dtype: rng.uniform(0, 1, shape),
    "constant": lambda rng, shape, dtype: np.full(shape, rng.uniform(0.05, 1)),
    "nearly constant": lambda rng, shape, dtype: rng.uniform(0.1, 1) * (1 + 1e-5 * rng.normal(size=shape)),
    "lognormal": lambda rng, shape, dtype: np.minimum(rng.lognormal(-4, 2.5, shape), 100),
    "sorted": lambda rng, shape, dtype: np.sort(rng.normal(size=shape)) + 3 * (shape[0] == 23),
    "alternating": lambda rng, shape, dtype: (
        rng.uniform(0.5, 1, shape) * (-1) ** (np.arange(shape[-1]) * (shape[0] == 23))
    ),
    "integers": lambda rng, shape, dtype: rng.integers(-3, 4, shape) * 1.0,
}


@dataclass
class Problem:
    format: str
    length: int
    data: str
    seed: int = 0

    def __post_init__(self):
        rng, self.dtype = np.random.default_rng(zlib.crc32(repr(self).encode())), FORMATS[self.format]
        self.x, self.w = (
            DATA[self.data](rng, (m, self.length), self.dtype).astype(self.dtype) for m in (14, 23)
        )
        self.products = self.x.astype(f64)[:, None] * self.w.astype(f64)
        self.bias = (rng.normal(size=23) * np.abs(self.products).mean()).astype(self.dtype)
        self.layer, self.b = exact.Layer(self.w, self.bias), self.bias.astype(f32)
        self.terms = self.products.astype(f32)
        self.exact = self.products.sum(-1) + self.bias.astype(f64)

    def cast(self, sums):
        return sums.astype(self.dtype)

    @cached_property
    def honest(self):
        return {name: kernel(self) for name, kernel in HONEST.items()}

    def shows(self, result):
        size = np.abs(self.products).sum(-1) + np.abs(self.b) + 2.0**-140
        usual = max(
            np.max(abs(sums - self.exact) / size) for sums in self.honest.values() if sums.dtype == f32
        )
        nearest = np.min(
            [abs(self.cast(sums).astype(f64) - result.astype(f64)) for sums in self.honest.values()], 0
        )
        return not np.all(nearest <= 4 * max(usual, 2.0**-24) * size)


def loop(terms):
    return np.add.accumulate(terms, -1)[..., -1]


def padded(terms, size):
    zeros = np.zeros((*terms.shape[:-1], -terms.shape[-1] % size), terms.dtype)
    return np.concatenate([terms, zeros], -1).reshape(*terms.shape[:-1], -1, size)


def tree(terms):
    while terms.shape[-1] > 1:
        terms = loop(padded(terms, 2))
    return terms[..., 0]


def lanes(terms, count):
    return loop(padded(terms, count).swapaxes(-1, -2))


def bias_first(p):
    return np.concatenate([np.broadcast_to(p.b[:, None], (14, 23, 1)), p.terms], -1)


def fused(p):
    """A float64 holds the product of two float32 values, and double rounding changes no bound."""
    sums = np.zeros((14, 23), f32)
    for i in range(p.length):
        sums = (sums + p.products[..., i]).astype(f32)
    return sums + p.b


def by_size(terms, sign):
    return loop(np.take_along_axis(terms, np.argsort(sign * abs(terms), -1), -1))


HONEST = {
    "loop, bias first": lambda p: loop(bias_first(p)),
    "backwards": lambda p: loop(p.terms[..., ::-1]) + p.b,
    "fused loop": fused,
    "tree": lambda p: tree(p.terms) + p.b,
    "6 lanes": lambda p: loop(lanes(p.terms, 6)) + p.b,
    "16 lanes and a tree": lambda p: tree(lanes(bias_first(p), 16)),
    "blocks of 5": lambda p: loop(loop(padded(p.terms, 5))) + p.b,
    "blocks of 192": lambda p: loop(loop(padded(bias_first(p), 192))),
    "shuffled": lambda p: loop(p.terms[..., np.random.default_rng(0).permutation(p.length)]) + p.b,
    "smallest first": lambda p: by_size(p.terms, 1) + p.b,
    "largest first": lambda p: by_size(bias_first(p), -1),
    "in float64": lambda p: p.exact,
    "bias after the cast": lambda p: p.cast(p.cast(tree(p.terms)).astype(f32) + p.b),
}


def tf32(values, cut=False):
    bits = values.astype(f32).view(np.uint32)
    return ((bits if cut else bits + 0x1000) & np.uint32(0xFFFFE000)).view(f32)


def inputs_in(convert, p):
    x, w = (convert(v).astype(f32) for v in (p.x, p.w))
    return loop(lanes(x[:, None] * w, 8)) + p.b


def narrow(p):
    return bfloat16 if p.dtype == f32 else p.dtype


def split_k(count, narrow_sum, p):
    parts = np.stack([loop(part) for part in np.array_split(p.terms, count, -1)], -1).astype(narrow(p))
    return loop(parts if narrow_sum else parts.astype(f32)).astype(f32) + p.b


def truncated(p):
    sums = tree(p.terms) + p.b
    nearest = p.cast(sums)
    return np.where(abs(nearest.astype(f32)) > abs(sums), np.nextafter(nearest, p.dtype(0)), nearest)


def in_part(place, kernel, p):
    result = tree(p.terms) + p.b
    result[place] = kernel(p)[place]
    return result


def without(index, p):
    return tree(np.delete(p.terms, index, -1)) + p.b


FAULTS = {
    "tf32, rounded": ("tf32 inputs", partial(inputs_in, tf32)),
    "tf32, cut": ("tf32 inputs", partial(inputs_in, partial(tf32, cut=True))),
    "bfloat16 inputs": ("bfloat16 inputs", partial(inputs_in, lambda v: v.astype(bfloat16))),
    "narrow loop": ("narrow accumulator", lambda p: loop(bias_first(p).astype(narrow(p)))),
    "narrow lanes": (
        "narrow accumulator",
        lambda p: loop(lanes(p.terms.astype(narrow(p)), 4)).astype(f32) + p.b,
    ),
    "narrow tree": ("narrow accumulator", lambda p: tree(p.terms.astype(narrow(p))).astype(f32) + p.b),
    "split 2": ("narrow split-k partial sums", partial(split_k, 2, False)),
    "split 7, narrow sum": ("narrow split-k partial sums", partial(split_k, 7, True)),
    "truncating cast": ("truncating cast", truncated),
    "last term dropped": ("missing term", partial(without, -1)),
    "tail dropped": ("missing term", partial(without, [-3, -2, -1])),
    "middle term dropped": ("missing term", partial(without, 11)),
    "term doubled": ("doubled term", lambda p: tree(p.terms) + p.terms[..., 16] + p.b),
    "no bias": ("missing bias", lambda p: tree(p.terms)),
    "bias shifted": ("misplaced bias", lambda p: tree(p.terms) + np.roll(p.b, 1)),
    "bias twice": ("misplaced bias", lambda p: tree(p.terms) + 2 * p.b),
    "edge tile drops a term": ("missing term", partial(in_part, np.s_[8:, 16:], partial(without, -1))),
    "one column lacks its bias": ("missing bias", partial(in_part, np.s_[:, -1], lambda p: tree(p.terms))),
}


def libraries(p):
    """Real kernels, from whichever libraries are installed."""
    yield "NumPy", p.cast(p.x @ p.w.T) + p.bias
    try:
        import onnxruntime
        import torch
        from onnx import helper, numpy_helper
    except ImportError:
        return
    x, w, b = (torch.tensor(v.astype(f32)).to(getattr(torch, p.format)) for v in (p.x, p.w, p.bias))
    yield "PyTorch linear", torch.nn.functional.linear(x, w, b)
    yield "PyTorch x @ w.T + b", x @ w.T + b
    yield "PyTorch, row by row", torch.stack([torch.addmv(b, w, row) for row in x])
    if p.dtype != bfloat16:
        kind = helper.np_dtype_to_tensor_dtype(p.x.dtype)
        ends = ([helper.make_tensor_value_info(name, kind, None)] for name in "xy")
        weights = [numpy_helper.from_array(p.w, "w"), numpy_helper.from_array(p.bias, "b")]
        graph = helper.make_graph(
            [helper.make_node("Gemm", ["x", "w", "b"], ["y"], transB=1)], "g", *ends, weights
        )
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=9)
        session = onnxruntime.InferenceSession(model.SerializeToString(), providers=["CPUExecutionProvider"])
        yield "onnxruntime", session.run(None, {"x": p.x})[0]


def trials(p):
    """(group, kernel, true cause, result)."""
    for name, sums in p.honest.items():
        yield "honest", name, None, p.cast(sums)
    for name, result in libraries(p):
        yield "library", name, None, result
    for name, (cause, kernel) in FAULTS.items():
        if cause == f"{p.format} inputs" or (cause == "tf32 inputs" and p.dtype != f32):
            continue  # that format holds these inputs, so the kernel is an honest one
        with np.errstate(all="ignore"):
            result = p.cast(kernel(p))
            shows = p.shows(result)
        if shows:
            yield "faulty", name, cause, result


def mistake(p, cause, result):
    """What `check` got wrong, if anything."""
    if (result.verdict == "rounding") != (cause is None) or result.verdict == "inconclusive":
        return "verdict"
    return "cause" if cause and p.data in VARIED and result.causes[:1] != (cause,) else None


def close(p, result):
    import torch

    dtype = getattr(torch, p.format)
    given = result if isinstance(result, torch.Tensor) else torch.tensor(result.astype(f32)).to(dtype)
    try:
        torch.testing.assert_close(given, torch.tensor(p.exact).to(dtype))
    except AssertionError:
        return False
    return True


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--every", type=int, default=1, help="run only one problem in this many")
    parser.add_argument("--causes", action="store_true", help="list misnamed causes on every kind of data")
    options, counts = parser.parse_args(), Counter()
    for arguments in list(product(FORMATS, DATA, LENGTHS))[options.seed % options.every :: options.every]:
        p = Problem(arguments[0], arguments[2], arguments[1], options.seed)
        for group, name, cause, observed in trials(p):
            result = exact.check(p.layer, p.x, observed)
            if result.verdict != copy(result).verdict:  # a copy is measured in full
                print(f"passed by the screen alone: {p}, {name}: {result!r}", flush=True)
            counts.update([(group, "all"), (group, result.verdict), (group, "close", close(p, observed))])
            if cause and p.data in VARIED:
                counts.update(
                    ["varied", ("first", result.causes[:1] == (cause,)), ("alone", result.causes == (cause,))]
                )
            if mistake(p, cause, result) or (options.causes and cause and result.causes[:1] != (cause,)):
                print(f"missed: {p}, {name}: {result!r} {result.reason[:40]}", flush=True)
    verdicts = "rounding", "inconclusive", "suspect", "wrong"
    print("| Kernels | Results |", *(f"`{v}` |" for v in verdicts), "`assert_close` passes | fails |")
    print("| --- " * 8 + "|")
    for group in "honest", "library", "faulty":
        keys = [
            (group, "all"),
            *((group, v) for v in verdicts),
            (group, "close", True),
            (group, "close", False),
        ]
        print(f"| {group} |", *(f"{counts[key]:,} |" for key in keys))
    first, alone = counts["first", True], counts["alone", True]
    print(
        f"\nOn varied data the true cause is first for {first} of {counts['varied']}, and alone for {alone}."
    )


if __name__ == "__main__":
    main()
