"""Whatever orders this machine's libraries use, the recipe must give their bits on inputs it never saw."""

import numpy as np
import pytest
from threadpoolctl import threadpool_limits

import exact
from exact.verify.reveal import examine, kernels
from tests.formats.oracle import assert_same

NAMES = ["numpy.sum", "numpy.dot", "numpy.matmul", "torch.linear", "onnxruntime.matmul"]


def assert_replays(kernel, x, w):
    recipe = exact.Floats.parse(str(exact.reveal(kernel, x, w)))
    random = np.random.default_rng(99)
    for _ in range(3):
        x[...], w[...] = (random.standard_normal(a.shape) * 2 ** random.normal(0, 3, a.shape) for a in (x, w))
        assert_same(exact.Layer(np.atleast_2d(w)).forward(x, recipe).ravel(), np.ravel(kernel(x, w)))


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("format", ["float32", "float64"])
@pytest.mark.parametrize(
    "sizes", [(1, 1, 203), (1, 37, 131), (33, 1, 77), (33, 19, 301), (2, 3, 1), (3, 2, 2)]
)
def test_libraries(name, format, sizes):
    pytest.importorskip(name.partition(".")[0])
    assert_replays(kernels.known(name, False), *kernels.operands(*sizes, format, 0))


@pytest.mark.parametrize("batch", [1, 33])
def test_two_threads(batch):
    with threadpool_limits(2):
        assert_replays(lambda x, w: x @ w.T, *kernels.operands(batch, 301, 401, "float32", 0))


def test_the_layout_in_memory_is_kept():
    x, w = kernels.operands(5, 9, 140, "float32", 0)
    assert_replays(lambda x, w: x @ w.T, x[:, 1::2], np.asfortranarray(w[:, :70]))
    assert_replays(np.dot, x[0, ::-1], w[0])


def test_tensors_stay_tensors():
    torch = pytest.importorskip("torch")
    x, w = map(torch.from_numpy, kernels.operands(3, 5, 40, "float32", 0))
    recipe = exact.reveal(torch.nn.functional.linear, x, w.requires_grad_())
    assert_same(exact.Layer(w).forward(x, recipe), torch.nn.functional.linear(x, w).detach())


@pytest.mark.parametrize("kernel", [np.sum, lambda x, w: np.sum(x * w), lambda x, w: float(np.sum(x))])
def test_numpy_sum_of_8192_terms_takes_few_calls(kernel):
    x = np.random.default_rng(0).standard_normal(8192).astype(np.float32)
    found = examine(kernel, x, None if kernel is np.sum else np.ones_like(x))
    assert found.calls <= 10_000 and found.recipe.sum(x) == np.sum(x)
