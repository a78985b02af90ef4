"""`extremes` on normal float32 terms, with its enclosure, samples and trace. The peer lists every tree and
adds NumPy scalars, which is out of reach past about 9 terms."""

from functools import partial

import numpy as np

import exact
from tests.benchmarks.harness import Case, command, data
from tests.verify.orders.oracle import trees


def brute_force(terms):
    def add(tree):
        return terms[tree] if isinstance(tree, int) else add(tree[0]) + add(tree[1])

    values = [add(tree) for tree in trees(tuple(range(len(terms))))]
    return min(values), max(values)


def cases():
    random = np.random.default_rng(7)
    terms = random.standard_normal(7).astype(np.float32)
    study, peer = exact.extremes(terms), partial(brute_force, terms)
    assert (study.least.value, study.greatest.value) == peer()
    yield Case("True extremes of 7 terms", partial(exact.extremes, terms), "all trees", peer, main=True)
    for job, n in ("True extremes", 16), ("Enclosure and search", 1000), ("Enclosure and search", 20_000):
        terms = random.standard_normal(n).astype(np.float32)
        yield Case(f"{job} of {n:,} terms", partial(exact.extremes, terms), main=n != 1000)
    yield Case("`exact orders --terms`, 4 terms", command("orders", "--terms", "16777216,1,-16777216,1"))
    if folder := data():
        yield Case(
            "`exact orders` on ACAS Xu, 8 inputs", command("orders", folder / "models" / "acasxu_1_1.onnx")
        )
        net = exact.load(folder / "models" / "mnist_cntk_8.onnx")
        x = np.load(folder / "patterns" / "mnist100.npz")["images"][:4].astype(np.float32) / 255
        yield Case("A convolutional MNIST network, 4 images", partial(exact.extremes, net, "float32", x))
