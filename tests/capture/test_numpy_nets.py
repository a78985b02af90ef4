"""A NumPy function as a network: loaded, called again, checked and compared."""

import cProfile

import numpy as np
import pytest

import exact
from exact.errors import ExactError
from tests.capture.traced import OTHER_A, TABLE, A, V


def attention(q, k, scale=1.0):
    scores = q @ k.T * scale
    weights = np.exp(scores - scores.max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True) @ TABLE[: len(k)].astype(q.dtype)


def test_a_loaded_function_takes_its_own_arguments():
    net = exact.load(attention, example=(A, OTHER_A, 0.5))
    for given in (OTHER_A, A, 0.5), (A, TABLE / 8, 0.5), (A, A, 2.0):
        np.testing.assert_allclose(net.forward(given).round("float64"), attention(*given), 1e-12)
    branching = exact.load(lambda x: x if x[0] > 0 else -2 * x, example=V)
    assert branching.forward(-V).tolist() == (2 * V).tolist()
    assert branching.forward([1, 2, 3]).tolist() == [1, 2, 3]


@pytest.mark.parametrize("function", [lambda v, i: v[i], lambda v, i: v * (i + i) + i * 100 * 2])
def test_another_integer_dtype_is_captured_anew(function):
    dtypes = (bool, np.int8, np.int64)
    for loaded in dtypes:
        net = exact.load(function, example=(V, np.array([1, 1, 0], loaded)))
        for given in (np.array([1, 0, 1], dtype) for dtype in dtypes):
            assert net.forward((V, given)).tolist() == function(V, given).tolist()


def test_a_profiler_keeps_running():
    with cProfile.Profile() as profile:
        exact.load(np.tanh, example=V)
        attention(A, A)
    assert attention.__code__ in [entry.code for entry in profile.getstats()]


def test_changed_weights_are_not_captured_in_silence():
    w = np.ones(3)
    net = exact.load(lambda x: x * w, example=A)
    w *= 2
    assert net.forward(A).tolist() == A.tolist()
    with pytest.raises(ExactError, match="load it again"):
        net.forward(TABLE)


def test_check_takes_a_numpy_reference():
    q, k = np.random.default_rng(0).standard_normal((2, 4, 8)).astype(np.float32)
    assert exact.check(attention, (q, k, 0.25), attention(q, k, 0.25)).verdict == "rounding"
    assert exact.check(attention, (q, k, 0.25), attention(q, k, 0.26)).verdict == "wrong"


def test_recipes_and_equivalent_take_numpy_functions():
    def layer(x):
        return np.maximum(x @ TABLE.T / 4, 0)

    same = [exact.Layer(TABLE / 4), "relu"]
    assert exact.equivalent(layer, same).status == exact.equivalent(layer, same, example=A).status == "proved"
    assert exact.equivalent(layer, exact.Layer(TABLE / 4)).status == "refuted"
    x = OTHER_A / 3
    found = exact.load(lambda x: x * x + x, example=x).forward(x, exact.Floats("float16"))
    np.testing.assert_array_equal(found, (half := x.astype(np.float16)) * half + half)
    assert exact.compare(layer, x, ["bfloat16"]).recipes


def test_a_function_of_one_input_is_not_handed_a_batch_of_trials():
    left, right = lambda x: x * np.exp(2 * x.mean()), lambda x: x * np.exp(x.sum() / 3) ** 2
    assert exact.equivalent(left, right, example=V).status == "proved"
    assert exact.equivalent(lambda x: x[x > 0], lambda x: x[::2], example=V).status == "unknown"
