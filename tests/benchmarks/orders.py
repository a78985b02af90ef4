"""Terms are seeded normal float32 values. `extremes` is timed whole, with its enclosure, samples and trace.
One peer lists all trees and adds NumPy scalars. The other runs the same recursion over subsets, vectorised in
NumPy, and gives the two values but no trees. We know of no peer for long sums or networks.
"""

from functools import cache, partial

import numpy as np

import exact
from tests.benchmarks.harness import Case, command, data
from tests.verify.orders.oracle import trees


def brute_force(terms):
    def add(tree):
        return terms[tree] if isinstance(tree, int) else add(tree[0]) + add(tree[1])

    values = [add(tree) for tree in trees(tuple(range(len(terms))))]
    return min(values), max(values)


@cache
def halves(size):
    """For each way to cut `size` items in two, which of them are parted from the last."""
    return (np.arange(1, 2 ** (size - 1))[:, None] >> np.arange(size) & 1).astype(np.float32)


def recursion(terms):
    n = len(terms)
    subsets, (least, greatest) = np.arange(2**n), np.zeros((2, 2**n), terms.dtype)
    least[1 << np.arange(n)] = greatest[1 << np.arange(n)] = terms
    for size in range(2, n + 1):
        whole = subsets[np.bitwise_count(subsets) == size]
        bits = whole[:, None] & 1 << np.arange(n)
        part = (bits[bits > 0].reshape(-1, size).astype(np.float32) @ halves(size).T).astype(np.intp)
        rest = whole[:, None] ^ part
        least[whole] = (least[part] + least[rest]).min(axis=1)
        greatest[whole] = (greatest[part] + greatest[rest]).max(axis=1)
    return least[-1], greatest[-1]


def cases():
    random = np.random.default_rng(7)
    for n, peer, theirs in [
        (7, "all trees", brute_force),
        (13, "NumPy recursion", recursion),
        (16, "NumPy recursion", recursion),
    ]:
        terms = random.standard_normal(n).astype(np.float32)
        study = exact.extremes(terms)
        assert (study.least.value, study.greatest.value) == theirs(terms)
        yield Case(
            f"True extremes of {n} terms", partial(exact.extremes, terms), peer, partial(theirs, terms), 2
        )
    for n in (1000, 20_000):
        terms = random.standard_normal(n).astype(np.float32)
        yield Case(f"Enclosure, search and trace of {n:,} terms", partial(exact.extremes, terms))
    yield Case("`exact orders --terms`, 4 terms", command("orders", "--terms", "16777216,1,-16777216,1"))
    if folder := data():
        yield Case(
            "`exact orders` on ACAS Xu, 8 inputs", command("orders", folder / "models" / "acasxu_1_1.onnx")
        )
        net = exact.load(folder / "models" / "mnist_cntk_8.onnx")
        x = np.load(folder / "patterns" / "mnist100.npz")["images"][:4].astype(np.float32) / 255
        yield Case("A convolutional MNIST network, 4 images", partial(exact.extremes, net, "float32", x))
