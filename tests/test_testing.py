from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given

import exact
from exact import strategies, testing
from exact.errors import ExactError
from proofs.collapse import collapse_entries, collapse_through_relu


def message(assertion, *args, **options):
    with pytest.raises(AssertionError) as failure:
        assertion(*args, **options)
    return str(failure.value)


@pytest.fixture(scope="module")
def kernel():
    x, w = np.random.default_rng(0).standard_normal((2, 8, 40), np.float32)
    return exact.Layer(w), x, exact.Layer(w).forward(x, exact.Floats("float32", order="pairwise"))


def test_proofs_pass_only_when_proved():
    assert testing.assert_proved(lambda x: x + x, lambda x: 2 * x, {"x": (2,)}).status == "proved"
    assert testing.assert_proved(collapse_entries, 2, 2, k=1).name == "collapse_entries"
    unknown = message(testing.assert_proved, lambda x: x * x / x, lambda x: x, {"x": ()})
    assert "divides by x, which may be zero" in unknown and "Undecided counts as a failure" in unknown


def test_a_refutation_is_enough_to_act_on():
    shapes = dict.fromkeys(("b", "scale"), ())
    text = message(testing.assert_proved, lambda b, scale: scale * b, lambda b: b, shapes)
    assert text.startswith("Refuted") and "b*(scale - 1)" in text and "Counterexample" in text


def test_an_expected_refutation_holds_but_is_not_proved():
    proof = testing.assert_holds(collapse_through_relu())
    assert "assert_holds" in message(testing.assert_proved, proof)


def test_equivalence():
    net = exact.Net([exact.Layer([[1, 2], [3, 4]], [1, 0]), exact.Layer([["1/3", 1]])])
    assert testing.assert_equivalent(net, net.flatten()).status == "proved"
    (flat,) = net.flatten().layers
    rounded = exact.Layer(flat.weights.round("float32"), flat.bias.round("float32"))
    assert "assert_rewrite" in message(testing.assert_equivalent, net, rounded)
    assert testing.assert_rewrite(net, rounded).verdict == "rounding"
    assert message(testing.assert_rewrite, net, exact.Layer(rounded.weights))


@given(strategies.networks())
def test_every_network_is_equivalent_to_its_collapse(net):
    testing.assert_equivalent(net, net.flatten())


def test_no_result_is_an_error():
    torch = pytest.importorskip("torch")
    module, x = torch.nn.Linear(3, 2), torch.ones(4, 3)
    for call in testing.assert_rounding, exact.check:
        with pytest.raises(exact.ExactError, match="observed is None"):
            call(module, x, None)
    assert testing.assert_holds(exact.check(module, x)).layers


def test_a_collection_of_no_results_does_not_pass():
    with pytest.raises(AssertionError):
        testing.assert_holds(exact.report.gather({}))


def test_rounding(kernel):
    layer, x, observed = kernel
    assert testing.assert_rounding(layer, x, observed).verdict == "rounding"
    assert "wrong" in message(testing.assert_rounding, layer, x, observed + np.float32(0.01)).lower()


@pytest.mark.parametrize("verdict", ["suspect", "inconclusive"])
def test_an_undecided_check_fails(kernel, verdict):
    undecided = replace(exact.check(*kernel), verdict=verdict)
    assert "Undecided counts as a failure" in message(testing.assert_holds, undecided)


def test_a_tolerance_that_accepts_garbage_fails():
    net, x = exact.Net([exact.Layer(np.zeros((128, 1))), "softmax"]), np.ones((1, 1), np.float32)
    uniform = np.full((1, 128), 1 / 128, np.float32)
    assert np.allclose(0, uniform, atol=1e-2)
    assert message(testing.assert_rounding, net, x, uniform, atol=1e-2).startswith(
        "Zeros would pass atol=0.01"
    )
    assert message(testing.assert_rounding, net, x, np.zeros_like(uniform), "float32")
    assert testing.assert_rounding(net, x, uniform, atol=1e-6).verdict == "rounding"


def test_something_that_is_no_result_is_refused():
    with pytest.raises(ExactError, match="not a result"):
        testing.assert_holds(True)
