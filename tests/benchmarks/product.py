"""Exact products of normal data, m×k times k×n. Our time includes converting the NumPy arrays. FLINT's does
so only in the rows that end with a rounded array. FLINT gets as many threads as BLAS."""

from fractions import Fraction

import flint
import numpy as np

import exact
from exact.threads import workers
from tests.benchmarks.harness import Case


def integers(a):
    """An fmpz_mat and the exponent that scales it."""
    bits = np.finfo(a.dtype).nmant + 1
    mantissas, exponents = np.frexp(a.astype(float))
    least = int(exponents.min())
    scaled = np.ldexp(mantissas, bits).astype(np.int64).astype(object) << (exponents - least).astype(object)
    return flint.fmpz_mat(*a.shape, scaled.ravel().tolist()), least - bits


def through_flint(a, b):
    (x, e), (y, f) = integers(a), integers(b)
    return np.ldexp([float(int(v)) for v in (x * y).entries()], e + f).reshape(len(a), -1)


def fractions(a):
    return np.frompyfunc(Fraction, 1, 1)(a.astype(float))


def ours(a, b):
    return lambda: exact.array(a) @ exact.array(b)


def against_flint(label, a, b, rounded):
    x, y = integers(a)[0], integers(b)[0]
    yield Case(f"Exact product, {label}", ours(a, b), "`fmpz_mat`", lambda: x * y, main=len(a) == 512)
    if rounded:
        yield Case(
            f"Arrays in, rounded array out, {label}",
            lambda: ours(a, b)().round("float64"),
            "`fmpz_mat`",
            lambda: through_flint(a, b),
            10,
            main=a.shape[0] == 512 and a.dtype == np.float32,
        )


def cases():
    flint.ctx.threads = workers()
    rng = np.random.default_rng(0)
    for dtype in ("float32", "float64"):
        for m, k, n in ((256, 784, 256), (512, 768, 3072), (333, 2500, 129), (4000, 60, 60)):
            a, b = rng.normal(size=(m, k)).astype(dtype), rng.normal(size=(k, n)).astype(dtype)
            yield from against_flint(f"{dtype} {m}×{k}×{n}", a, b, rounded=m in (256, 512))
            if dtype == "float32" and m in (256, 512):
                tiny = b.copy()
                tiny.flat[rng.choice(b.size, 40)] = 10 ** rng.uniform(-37, -15, 40)
                tiny[0, 0] = 1e-37
                name = f"Exact product, {dtype} {m}×{k}×{n}, 41 weights down to 1e-37"
                yield Case(name, ours(a, tiny), "ours without them", ours(a, b), 1 / 3)

    a, b = rng.normal(size=(32, 100)).astype("f4"), rng.normal(size=(100, 32)).astype("f4")
    x, y = fractions(a), fractions(b)
    p, q = exact.array(a).to_sympy(), exact.array(b).to_sympy()
    yield from against_flint("float32 32×100×32", a, b, rounded=False)
    yield Case("Exact product, float32 32×100×32", ours(a, b), "Fraction arrays", lambda: x @ y, 2)
    yield Case("Exact product, float32 32×100×32", ours(a, b), "SymPy matrices", lambda: p * q, 2)

    numbers = [Fraction(k % 13 - 6, 10) for k in range(378)]
    ruler, start = exact.Net.from_flat(numbers, (24, 12, 6)), [Fraction(i % 5 - 2, 2) for i in range(24)]

    def loop():
        row, at = start, 0
        for n, m in ((24, 12), (12, 6)):
            row = [
                sum((numbers[at + j * n + i] * row[i] for i in range(n)), numbers[at + n * m + j])
                for j in range(m)
            ]
            at += (n + 1) * m
        return row

    yield Case("Ruler network, one pass", lambda: ruler.forward(start).tolist(), "Fraction loop", loop, 1)
