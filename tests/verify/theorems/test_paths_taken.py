"""A verdict must be about what the functions do to real arrays: of any float dtype, on every call."""

import datetime
import itertools
import random
import time
import uuid
from fractions import Fraction

import numpy as np
import pytest

import exact
from exact.errors import ExactError
from exact.nets.graph import Graph, Node

X = {"x": (2, 2)}
RNG = np.random.default_rng(0)
BITS, DRAW, STEPS = np.random.PCG64(0), random.Random(0).random, itertools.count()


def written(start):
    def function(x):
        out = start(x)
        out[:] = x
        return out

    return function


def rarely(x):
    """No search finds where this differs from x."""
    return x + (x * 977 == 13)


NOT_THE_IDENTITY = {
    "isinstance": lambda x: x + isinstance(x, np.ndarray),
    "a small term": lambda x: x + 1e-12 if isinstance(x, np.ndarray) else x,
    "a far clip": lambda x: np.minimum(x, 6e4) if x.dtype.kind == "f" else x,
    "isscalar": lambda x: 2 * x if np.isscalar(x[0, 0]) else x,
    "booleans": written(lambda x: np.zeros_like(x > 0)),
    "integers": written(lambda x: np.where(x > 0, 1, 0)),
    "integers overflow": lambda x: x * (((x > 0) * 2**62 * 4) / 2**62 / 4 + (x <= 0)),
}


@pytest.mark.parametrize("name", NOT_THE_IDENTITY)
def test_the_path_of_real_arrays_is_followed(name):
    assert exact.prove(lambda x: x, NOT_THE_IDENTITY[name], X, floats=None).status == "refuted"


def by_a_kept_dtype(x):
    own = x.dtype
    return {"float16": rarely(x)}.get(str(own), x)


def through_a_conversion(x):
    narrow = np.asarray(x, np.float32)  # x itself, if that is float32
    narrow += 1
    return x


def into_a_list_of_maxima(x):
    out = np.array([[max(v, -(10**15)) for v in row] for row in x])  # of integers, if each v loses
    out[:] = x
    return out


MAY_DIFFER = {
    "an alias": (through_a_conversion, "on float32 arrays"),
    "an integer from max": (into_a_list_of_maxima, "may be of integers"),
    "a counter": (lambda x: x + (next(STEPS) > 1000), "keeps state"),
    "a bit generator": (lambda x: x + (np.random.Generator(BITS).random() < 0.01), "draws random"),
    "a bound method": (lambda x: x + (DRAW() < 0.01), "draws random"),
    "a uuid": (lambda x: x + (uuid.uuid4().int % 1000 == 0), "draws random"),
    "the date": (lambda x: x + (datetime.datetime.now().year > 9000), "reads the clock"),
    "CPU time": (lambda x: x + (time.process_time() > 1e9), "reads the clock"),
    "kind": (lambda x: x if x.dtype.kind == "f" else rarely(x), "tests a type"),
    "isinstance": (lambda x: x if isinstance(x, np.ndarray) else rarely(x), "tests a type"),
    "type": (lambda x: rarely(x) if type(x) is np.ndarray else x, "tests a type"),
    "float32": (lambda x: x + 1 if x.dtype == np.float32 else x, "on float32 arrays the right side gives"),
    "float16": (by_a_kept_dtype, "on float16 arrays"),
    "itemsize": (lambda x: x * x.itemsize / 8, "on float32 arrays"),
    "random": (lambda x: x + 1 if random.random() < 0.01 else x, "draws random"),
    "a generator": (lambda x: x + 1 if RNG.random() < 0.01 else x, "draws random"),
    "a fresh generator": (lambda x: x + 1 if np.random.default_rng().random() < 0.01 else x, "draws random"),
    "the system's": (lambda x: x + 1 if random.SystemRandom().random() < 0.01 else x, "draws random"),
    "np.matrix": (lambda x: x * np.ones((2, 2)).view(np.matrix), "no rule"),
    "byteswap": (lambda x: x.byteswap(), "no rule"),
}


@pytest.mark.parametrize("name", MAY_DIFFER)
def test_what_could_pick_another_path_is_not_proved(name):
    proof = exact.prove(lambda x: x, MAY_DIFFER[name][0], X, floats=None)
    assert proof.status == "unknown" and MAY_DIFFER[name][1] in proof.reason, proof


def test_the_device_the_layout_and_a_draw_by_pytorch_could_pick_another_path():
    torch = pytest.importorskip("torch")
    before = torch.get_rng_state()
    for left, reason in [
        (lambda x: x + 1 if x.is_cuda else x.clone(), "tests a type"),
        (lambda x: x + 1 if x.device.type == "mps" else x.clone(), "tests a type"),
        (lambda x: x + 1 if x.requires_grad else x.clone(), "tests a type"),
        (lambda x: x + 1 if x.T.is_contiguous() else x.clone(), "tests a type"),
        (lambda x: x + 1 if torch.rand([]) < 1e-6 else x, "draws random"),
    ]:
        assert reason in exact.prove(left, lambda x: x, X, floats=None).reason
    assert torch.equal(before, torch.get_rng_state())


def half_in_a_mask(x):
    out = np.zeros_like(x == 0)
    out[:] = 0.5
    return out * 1.0


@pytest.mark.parametrize(
    ("left", "wrong", "right"),
    [
        (lambda x: np.einsum("ij->i", x == 0), lambda x: (x == 0).sum(1), lambda x: (x == 0).any(1)),
        (
            lambda x: np.diff(x == 0),
            lambda x: np.diff((x == 0) * 1.0),
            lambda x: abs(np.diff((x == 0) * 1.0)),
        ),
        (half_in_a_mask, lambda x: 0 * x + 0.5, lambda x: 0 * x + 1),
        (lambda x: (x == 0) * np.uint8(200) * 2, lambda x: (x == 0) * 400, None),
        (lambda x: (x > 0) + (x > 0), lambda x: (x > 0) * 2, lambda x: x > 0),
    ],
)
def test_truth_values_and_integers_keep_their_dtypes(left, wrong, right):
    assert exact.prove(left, wrong, X, floats=None).status == "refuted"
    assert right is None or exact.prove(left, right, X, floats=None).status == "proved"


def test_a_check_of_the_arguments_decides_no_path():
    def checked(x):
        if not isinstance(x, np.ndarray) or x.ndim != 2:
            raise TypeError(f"got {type(x)}")
        assert x.dtype.kind == "f"
        return np.zeros(x.shape, x.dtype) + np.maximum(x, np.finfo(x.dtype).min)

    assert exact.prove(checked, lambda x: np.clip(x, np.finfo(x.dtype).min, None), X, floats=None)


def test_a_promoted_run_is_named_by_the_dtype_that_ran():
    def one_pass(x):
        x = x / np.sqrt(4)
        return (x**2).mean() - x.mean() ** 2

    proof = exact.prove(one_pass, lambda x: (x / np.sqrt(4)).var(), {"x": (2,)})
    assert proof.floats.promoted == "float64" and "In float64" in str(proof) and "promotes" in str(proof)


def test_nets_for_two_forms_of_an_exponential_are_proved_equal():
    def net(*nodes):
        return exact.Net(Graph({"x": (2,)}, nodes, {}, ("y",)))

    doubled = net(Node("Add", ("x", "x"), ("h",)), Node("Exp", ("h",), ("y",)))
    squared = net(Node("Exp", ("x",), ("h",)), Node("Mul", ("h", "h"), ("y",)))
    assert exact.prove(doubled.forward, squared.forward, {"x": (2,)}).status == "proved"
    assert exact.equivalent(doubled, squared).status == "proved"


@pytest.mark.parametrize(
    "left",
    [
        lambda x: (x + 1e15) - 1e15,
        lambda x: x * 2.0**-140 * 2.0**140,
        lambda x: x * 2.0**120 * 2.0**20 / 2.0**120 / 2.0**20,
        lambda x: np.log(np.exp(x)),
        lambda x: (x**2 + 1) * x / (np.sqrt(x**2 + 1) ** 2),
        lambda x: np.dot(np.stack([x + 1e6, x, x + 1e6], -1), [1, 1, -1]),
        lambda x: np.where(x > 0.1, x, np.minimum(x, 0.1)),
        lambda x: (x.astype(np.float16) + 1000).astype(np.float32) - 1000,
        lambda x: exact.Layer(np.eye(2)).forward(x),
    ],
)
def test_rounding_withdraws_no_proof(left):
    proof = exact.prove(left, lambda x: x, X, floats=None)
    assert proof.status == "proved" and "As a check" in proof.steps[-1].reason, proof


def test_a_proof_says_when_it_could_not_be_checked():
    proof = exact.prove(lambda x: np.log(np.exp(x * Fraction(1, 3))), lambda x: x / 3, X)
    assert proof.status == "proved" and "could not be checked" in proof.steps[-1].reason


def test_an_array_that_starts_with_a_mask_holds_numbers():
    def doubled(x):
        out = np.concatenate([x > 0, x])
        out[2:] = 2 * x
        return out[2:]

    assert exact.prove(doubled, lambda x: 2 * x, X).status == "proved"


def test_a_ufunc_is_not_given_an_argument_as_out():
    with pytest.raises(ExactError, match="name its arguments"):
        exact.prove(np.negative, lambda x, y: -x, {"x": (2,), "y": (2,)})


@pytest.mark.parametrize(
    "left",
    [
        written(lambda x: np.zeros(x.shape, like=x)),
        written(lambda x: np.empty(x.shape, x.dtype, like=x)),
        written(lambda x: np.zeros_like(x, dtype=np.float64)),
        lambda x: np.asarray(x, dtype=np.float64, like=x),
        lambda x: np.array([x[0], x[1]], like=x),
        lambda x: np.astype(x, np.float64),
        lambda x: x[None].mean(0, dtype=np.float64),
        lambda x: np.sum(x[None], axis=0, dtype=float),
        lambda x: np.einsum("ij,jk", x, np.eye(2), dtype=np.float64),
        lambda x: np.where(np.isnan(x), 0, x) if np.isfinite(x).all() else None,
        lambda x: x * ((x > 0).astype(int) + (x <= 0).astype(bool)),
    ],
)
def test_plain_numpy_is_accepted(left):
    proof = exact.prove(lambda x: np.maximum(left(x), 0), lambda x: np.maximum(x, 0), X, floats=None)
    assert proof.status == "proved", proof


@pytest.mark.parametrize(
    "left, right",
    [
        (lambda x: (max(x, -100) <= -100) + (max(x, -100) <= -100), lambda x: x <= -100),
        (lambda x: ~(max(x, -100) > -100), lambda x: x <= -100),
        (lambda x: np.minimum(x + 100, 0) // np.inf, lambda x: 0 * x),
    ],
)
def test_python_s_own_numbers_and_floor_division_by_infinity(left, right):
    assert left(np.float64(-200)) != right(np.float64(-200))
    assert not exact.prove(lambda x: left(x) * 1.0, lambda x: right(x) * 1.0, {"x": ()}, floats=None)
