"""The peer is FPRev's algorithm (arXiv:2411.00442), written here in NumPy. It finds the shape of one output's
tree. `reveal` also finds how every step rounds, does so for every output, and confirms the recipe. Each row
gives the calls that both made.
"""

from collections import defaultdict
from functools import partial

import numpy as np

from exact.verify.reveal import examine, kernels
from tests.benchmarks.harness import Case, command


def fprev(kernel, x, w=None):
    """The first term is asked against all others, and so again within each group of equal answers."""
    x, w = np.ones_like(x), [] if w is None else [np.ones_like(w)]
    row, calls, groups = np.atleast_2d(x)[0], 0, [list(range(x.shape[-1]))]
    while groups:
        first, *others = groups.pop()
        found, row[first] = defaultdict(list), 2.0**120
        for other in others:
            row[other] = -(2.0**120)
            found[kernel(x, *w).item(0)].append(other)
            row[other] = 1
        row[first], calls = 1, calls + len(others)
        groups += found.values()
    return calls


def backward(x):
    return np.cumsum(x[::-1])[-1]


def cases():
    matmul = kernels.known("numpy.matmul", False)
    jobs = {
        "numpy.sum of 8,192": (np.sum, np.ones(8192, np.float32)),
        "numpy.dot of 1,003": (np.dot, *kernels.operands(None, None, 1003, "float32", 0)),
        "A reversed loop of 700": (backward, np.ones(700)),
        "numpy.matmul 33×257×1,031": (matmul, *kernels.operands(33, 257, 1031, "float32", 0)),
        "numpy.matmul 128×768×768": (matmul, *kernels.operands(128, 768, 768, "float32", 0)),
    }
    for name, job in jobs.items():
        calls = f"{examine(*job).calls:,} calls against {fprev(*job):,}"
        yield Case(
            f"{name}: {calls}", partial(examine, *job), "FPRev", partial(fprev, *job), main="768" in name
        )
    yield Case("`exact reveal numpy.sum -n 8192`", command("reveal", "numpy.sum", "-n", 8192))
