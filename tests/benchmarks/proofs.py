"""A collapse is the proof that two affine layers equal their product. The peer multiplies SymPy matrices of
symbols and expands their difference; SymPy's cache is cleared for both."""

import sympy

import exact
from proofs import attention, collapse, parallel, rewrites
from tests.benchmarks.harness import Case, Process, command

ALL_SIZES = (
    *(attention.softmax_shift, attention.online_softmax, attention.split_key_attention),
    *(parallel.column_parallel, parallel.row_parallel, parallel.variance_merge),
    *(rewrites.norm_gain_fold, rewrites.batchnorm_fold),
)

PEER = """
import sympy
from sympy.core.cache import clear_cache

def expand(n, m, k):
    clear_cache()
    sizes = {"u": (m, n), "b": (m, 1), "v": (k, m), "c": (k, 1), "x": (n, 1)}
    w1, b1, w2, b2, x = (
        sympy.Matrix(*size, lambda i, j: sympy.Symbol(f"{name}{i}_{j}")) for name, size in sizes.items()
    )
    assert (w2 * (w1 * x + b1) + b2 - (w2 * w1 * x + w2 * b1 + b2)).expand().is_zero_matrix
"""


def proved(theorem, *sizes):
    def run():
        sympy.core.cache.clear_cache()
        assert theorem(*sizes).status == "proved"

    return run


def refuted():
    wrong = exact.prove(
        collapse.two_layers, lambda W1, W2, b2, x: W2 @ W1 @ x + b2, collapse.shapes(64, 32, 10)
    )
    assert wrong.status == "refuted"


def cases():
    peer = {}
    exec(PEER, peer)
    for sizes, target in [((4, 3, 2), 2), ((24, 12, 6), 2), ((64, 32, 10), 10), ((13, 50, 17), 10)]:
        name = f"Collapse, entry by entry, {'-'.join(map(str, sizes))}"
        ours = proved(collapse.collapse_entries, *sizes)
        yield Case(
            name, ours, "SymPy `expand`", lambda sizes=sizes: peer["expand"](*sizes), target, sizes[0] == 64
        )
    yield Case("A wrong collapse at 64-32-10, refuted and shrunk", refuted)
    yield Case("Collapse, all sizes", proved(collapse.collapse_all_sizes))
    for theorem in ALL_SIZES:
        yield Case(
            f"`{theorem.name}`, all sizes",
            proved(theorem),
            main=theorem is attention.online_softmax,
            most_seconds=2,
        )
    yield Case(
        "BatchNorm fold, 64 inputs and 32 channels, with the float search",
        proved(rewrites.batchnorm_fold, 64, 32),
    )
    yield Case(
        "`exact prove collapse_entries`",
        command("prove", "collapse_entries"),
        "SymPy script",
        Process("-c", PEER + "expand(4, 3, 2)"),
    )
    yield Case("`exact prove`, every bundled theorem", command("prove"), main=True)
