"""Where the layers do not line up, the result names a node."""

import numpy as np
import pytest

from exact import diff
from tests.verify.equivalence.samples import chain, normal

WINDOW = {"kernel_shape": (3, 3), "strides": (2, 2)}
PADS = np.array([0, 0, 1, 1, 0, 0, 1, 1])


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_a_zero_pad_folded_into_a_max_pool_is_wrong_at_the_pool(rng, dtype):
    w, v, shape = normal(rng, 3, 2, 1, 1), normal(rng, 2, 27), (1, 2, 5, 5)

    def nets(*start):
        before = ("Conv", w), *start, ("Pad", PADS), ("MaxPool", WINDOW), "Flatten", ("Dense", v)
        pool = ("MaxPool", {**WINDOW, "pads": (1, 1, 1, 1)})
        after = ("Conv", w.astype(dtype)), *start, pool, "Flatten", ("Dense", v)
        return chain(shape, *before), chain(shape, *after)

    result = diff(*nets())
    assert (result.verdict, result.first) == ("wrong", "maxpool1 (MaxPool)")
    assert "maxpool1 (MaxPool)" in str(result)
    assert diff(*nets("Relu"))  # nothing is below the zeros


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        ("Tanh", "Sigmoid"),
        ("Floor", "Round"),
        ("Sin", "Cos"),
        (("Softmax", {"axis": 0}), ("Softmax", {"axis": 1})),
        ("Identity", ("Transpose", {"perm": (1, 0)})),
    ],
)
def test_a_swapped_step_is_named_past_a_fold_and_a_shuffle(rng, ours, theirs):
    w, v, u = normal(rng, 3, 4, 4)
    order = rng.permutation(4)
    before = chain((4, 4), ("Dense", w), ("Mul", 3.0), "Relu", ("Dense", v), ours, ("Dense", u), "Erf")
    after = chain(
        (4, 4), ("Dense", 3 * w[order]), "Relu", ("Dense", v[:, order]), theirs, ("Dense", u), "Erf"
    )
    result = diff(before, after)
    assert (result.verdict, result.first) == ("wrong", after.graph.nodes[3].label)


def test_an_identity_that_the_form_lacks_is_inconclusive_at_its_first_step(rng):
    w = normal(rng, 3, 3)
    halves = ("Mul", 0.5), "Tanh", ("Add", 1.0), ("Mul", 0.5)
    result = diff(chain((3,), ("Dense", w), "Sigmoid"), chain((3,), ("Dense", w), *halves))
    assert (result.verdict, result.first) == ("inconclusive", "mul1 (Mul)")
