"""Layers are rows × terms × outputs. The NumPy loop adds one outer product at a time, from operands that
were rounded and transposed beforehand, and in ml_dtypes' arrays for narrow formats. Its bits must equal ours.
Another order of addition may cost 3× the plain one. Tensor cores have a peer only if `mmasim` is installed.
The cast of ml_dtypes rounds a float64 twice, so it does not always give our bits.
"""

import importlib.util
from functools import partial

import gmpy2
import numpy as np

import exact
from exact import Floats, Format
from exact.formats import round_floats
from tests.benchmarks.harness import Case, command, scratch

MAIN = 128, 768, 768
SHAPES = MAIN, (1, 768, 3072), (1000, 50, 50), (4096, 100, 10), (33, 3000, 77), (1, 24, 12)
ORDERS = "reversed", "pairwise", "halving", "lanes:8", "split:4:bfloat16/lanes:16", "random:1"


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape)


def layer(recipe, shape):
    (m, k, n), floats = shape, Floats.parse(recipe)
    x, w, bias = floats.lift(normal(m, k)), floats.lift(normal(n, k) / 8), floats.lift(normal(n))
    return partial(floats.dot, x, exact.array(w), exact.array(bias)), x, w, bias


def numpy_loop(x_terms, w_terms, start):
    total, product = start.copy(), np.empty_like(start)
    for x, w in zip(x_terms, w_terms, strict=True):
        total += np.multiply(x, w, out=product)
    return total


def checked(name, ours, peer, theirs, target):
    yield Case(name, ours, peer, theirs, target, main=name.endswith(size(MAIN)) or name.startswith("exp"))
    assert np.array_equal(np.ravel(ours()).astype(float), np.ravel(np.asarray(theirs())).astype(float)), name


def size(shape):
    return "×".join(map(str, shape))


def layers():
    for name, target in (
        ("bfloat16", 10),
        ("float32", 3),
        ("float16", 10),
        ("float64", 3),
        ("float8_e5m2", 10),
    ):
        for shape in SHAPES if name in ("bfloat16", "float32") else [(32, 768, 768)]:
            ours, x, w, bias = layer(name, shape)
            loop = partial(numpy_loop, x.T.copy()[..., None], w.T.copy(), np.tile(bias, (len(x), 1)))
            yield from checked(
                f"{name} layer, {size(shape)}", ours, "NumPy loop", loop, target if w.size > 400 else 2
            )
    for name in "float32", "bfloat16":
        floats = Floats(name)
        x, w = floats.lift(normal(2048, 1, 768)), floats.lift(normal(2048, 1, 768)[::-1])
        theirs = lambda x=x, w=w: np.cumsum(x * w, axis=-1)[..., -1]  # noqa: E731
        yield from checked(
            f"{name}, 2,048 separate sums of 768", partial(floats.dot, x, w), "cumsum", theirs, 2
        )


def orders():
    for name in "float32", "bfloat16":
        for shape in MAIN, (33, 3000, 77):
            plain = layer(name, shape)[0]
            for order in ORDERS if shape == MAIN else ("pairwise", "random:2"):
                yield Case(
                    f"{name} {order}, {size(shape)}",
                    layer(f"{name},{order}", shape)[0],
                    "sequential",
                    plain,
                    1 / 3,
                    main=(name, order) == ("float32", "random:1"),
                )
    for recipe in "float32,kahan", "float32,exact", "float32,rounding=up", "bfloat16,rounding=stochastic":
        yield Case(f"{recipe}, {size(MAIN)}", layer(recipe, MAIN)[0])
    yield Case("float32,ascending, 16×768×768", layer("float32,ascending", (16, 768, 768))[0])
    ours, x, w, bias = layer("float64,fma,rounding=up", (4, 256, 128))
    unit, (x, w) = (
        gmpy2.context(round=gmpy2.RoundUp),
        ([[*map(gmpy2.mpfr, row)] for row in side] for side in (x, w)),
    )

    def mpfr_sum(row, weights, total):
        for a, b in zip(row, weights, strict=True):
            total = unit.fma(a, b, total)
        return total

    theirs = lambda: [[mpfr_sum(row, *pair) for pair in zip(w, bias, strict=True)] for row in x]  # noqa: E731
    yield from checked("float64,fma,rounding=up, 4×256×128", ours, "MPFR loop", theirs, 2)


def tensor_cores():
    for shape in MAIN, (16, 4096, 40):
        ours, x, w, bias = layer("float16,accumulate=float32,output=float32,h100", shape)
        name = f"H100 float16 layer, {size(shape)}"
        if not importlib.util.find_spec("mmasim"):
            yield Case(name, ours, main=shape == MAIN)
            continue
        import torch
        from mmasim.nv_ptx.sim import WGMMA

        a, b, c = map(torch.tensor, (x, w.T, np.tile(bias.astype(np.float32), (len(x), 1))))
        unit = WGMMA("Hopper", "m64n256k16.f32.f16.f16")
        yield from checked(name, ours, "mmasim", partial(unit, a, b, c), 20)


def elementwise():
    for name in "bfloat16", "float8_e4m3fn":
        for count in 10**5, 10**7:
            values = normal(count)
            cast = partial(values.astype, Format.of(name).dtype)
            ours, main = partial(round_floats, values, name), (name, count) == ("bfloat16", 10**7)
            yield Case(f"Round {count:,} float64 to {name}", ours, "ml_dtypes", cast, main=main)
    values = normal(20_000)
    for function in "exp", "erf":
        ours = partial(Floats("float64").apply, function, values)
        theirs = lambda function=function: [*map(getattr(gmpy2, function), values.tolist())]  # noqa: E731
        yield from checked(f"{function} of 20,000 float64, correctly rounded", ours, "MPFR", theirs, 2)


def cases():
    for group in layers, orders, tensor_cores, elementwise:
        yield from group()
    _, x, w, bias = layer("float32", MAIN)
    np.save(scratch() / "x.npy", x)
    np.savez(scratch() / "layer.npz", weight=w, bias=bias)
    recipe = "bfloat16,accumulate=float32,h100"
    yield Case(
        f"exact run --floats {recipe}, {size(MAIN)}",
        command("run", "layer.npz", "--inputs", "x.npy", "--floats", recipe),
    )
