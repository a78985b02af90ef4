"""Code as people write it, in NumPy and in PyTorch."""

from collections import Counter

import numpy as np
import pytest

import exact
from tests.verify.theorems.differential import verdict

torch = pytest.importorskip("torch")
pytest.importorskip("scipy")
from tests.verify.theorems.identities import SETS, status  # noqa: E402


@pytest.mark.parametrize("name", [*SETS["core"], "stable_sigmoid", "integer_zero_point"])
def test_an_identity_holds_and_its_twin_is_refuted(name):
    proof = status(name)
    assert proof.outcome == "holds", proof
    assert status(name, wrong=True).status == "refuted"


def test_no_verdict_on_random_expressions_is_false():
    found = Counter([*map(verdict, range(18)), *(verdict(seed, torch) for seed in range(100, 103))])
    assert found["proved"] >= 6 and found["refuted"] >= 3


def routed(x, wrong=False):
    weights, chosen = x.softmax(-1).topk(2)
    return torch.zeros_like(x).scatter(0, chosen, weights / (1 if wrong else weights.sum()))


def by_logits(x):
    top = x.topk(2)
    return torch.full_like(x, -torch.inf).scatter(0, top.indices, top.values).softmax(-1)


@pytest.mark.parametrize(
    ("left", "right", "wrong"),
    [
        (by_logits, routed, lambda x: routed(x, wrong=True)),
        (lambda x: x[np.argmax(x)], lambda x: np.sort(x)[-1], lambda x: np.sort(x)[1]),
        (
            lambda x: np.exp(np.where(x > 0, x, -np.inf)),
            lambda x: np.exp(x) * (x > 0),
            lambda x: np.exp(x) * (x >= 0),
        ),
        (lambda x: np.where(x > 0, np.sqrt(x) ** 2, 0), lambda x: np.maximum(x, 0), lambda x: abs(x)),
        (lambda x: np.where(x != 0, x / x, 0), lambda x: abs(np.sign(x)), lambda x: x**0),
    ],
)
def test_a_decision_within_the_graph_is_taken_each_way(left, right, wrong):
    proof = exact.prove(left, right, {"x": (3,)}, floats=None)
    assert proof.status == "proved" and "cases of the graphs' comparisons" in str(proof), proof
    assert exact.prove(left, wrong, {"x": (3,)}, floats=None).status == "refuted"


def test_a_case_that_has_no_value_or_differs_is_not_passed_over():
    assert not exact.prove(lambda x: np.where(x >= 0, x / x, 1), lambda x: x**0, {"x": (2,)}, floats=None)
    assert not exact.prove(
        lambda x: np.exp(np.where(x * 977 == 13, -np.inf, x)), np.exp, {"x": (2,)}, floats=None
    )


def test_each_side_may_be_of_either_library():
    proof = exact.prove(lambda x: np.maximum(x, 0), lambda x: torch.relu(x), {"x": (2,)})
    assert proof.status == "proved" and proof.floats.gap == 0
    assert "the left side takes NumPy's arrays, and the right PyTorch's tensors" in proof.conditions


def test_a_side_that_runs_under_both_is_read_as_the_other_is():
    """`var` divides by n in NumPy, and by n − 1 in PyTorch."""
    assert exact.prove(lambda x: x.var(), lambda x: torch.var(x), {"x": (2,)}, floats=None)
    assert exact.prove(lambda x: x.var(), lambda x: np.var(x), {"x": (2,)}, floats=None)


@pytest.mark.parametrize("size", [2, "n"])
def test_a_side_condition_is_read_as_the_sides_are(size):
    """NumPy's `transpose(0, 1)` changes nothing."""

    def prove(given):
        return exact.prove(torch.t, torch.clone, {"a": (size, size)}, given=given, floats=None)

    assert prove(lambda a: a >= a.transpose(0, 1)).status != "refuted"
    assert prove(lambda a: np.transpose(np.asarray(a), (0, 1)) >= a).status == "refuted"


def test_the_float_search_does_not_capture_a_gradient_for_each_trial(monkeypatch):
    from exact.verify import gradients

    captures, capture = Counter(), gradients.capture
    monkeypatch.setattr(gradients, "capture", lambda *given: captures.update("n") or capture(*given))
    proof = exact.prove(exact.gradient(lambda x: x**3), lambda x, dy: 3 * dy * x * x, {"x": 2, "dy": 2})
    assert proof.floats.trials > 200 and proof.floats.typical < 1e-6 and captures["n"] < 20
    assert not proof.floats.promoted


def test_the_float_search_follows_a_function_that_changes_between_gradients():
    def both(x, dy):
        def power(x):
            return x**k

        k = 2
        first = exact.gradient(power)(x, dy)
        k = 3
        return first + exact.gradient(power)(x, dy)

    found = exact.prove(both, lambda x, dy: dy * (2 * x + 3 * x * x), {"x": 2, "dy": 2}).floats
    assert found.typical < 1e-6 and found.left == pytest.approx(found.exact)


def test_a_librarys_first_parameter_takes_the_shape_that_is_left():
    def backward(z, dy):
        return dy * z.sigmoid() * (1 + z * (1 - z.sigmoid()))

    shapes, silu = {"dy": (), "z": ()}, torch.nn.functional.silu
    assert exact.prove(exact.gradient(silu), backward, shapes, floats=None).status == "proved"
    assert exact.prove(exact.gradient(torch.exp), lambda z, dy: dy * z.exp(), shapes, floats=None)
    with pytest.raises(exact.ExactError, match="takes input, which has no shape"):
        exact.prove(silu, backward, shapes)


@pytest.mark.parametrize(
    "left",
    [
        lambda x: torch.relu(x) + (x.dtype is torch.bfloat16),
        lambda x: torch.relu(x) if isinstance(x, torch.Tensor) else x,
        lambda x: torch.relu(x) + (torch.rand(()) < 1e-9),
        lambda x: torch.relu(x) + bool(np.random.default_rng().random() < 1e-9),
        lambda x: torch.relu(x) + (x[0].item() * 977 == 13),
        lambda x: torch.relu(x) if x[0] * 977 != 13 else x,
    ],
)
def test_pytorch_code_that_could_take_another_path_is_not_proved(left):
    assert exact.prove(left, lambda x: torch.relu(x), {"x": (1,)}, floats=None).status == "unknown"


def test_mish_has_no_threshold():
    def by_one_exponential(x):
        n = x.exp() * (x.exp() + 2)
        return x * n / (n + 2)

    proof = exact.prove(lambda x: torch.nn.functional.mish(x), by_one_exponential, {"x": ()}, floats=None)
    assert proof.status == "proved"
