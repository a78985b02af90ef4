"""Networks that choose: by a comparison, a label, a mask, a special token or a branch in Python."""

from dataclasses import replace

import numpy as np
import pytest

import exact
from exact import Net, diff, equivalent
from tests.verify.equivalence.samples import Draft, chain, normal


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.mark.parametrize("comparison", ["Greater", "Less"])
@pytest.mark.parametrize("shift", [-100.0, 100.0])
def test_a_branch_that_no_input_takes_is_compared(comparison, shift):
    def net(rare):
        draft = Draft(1)
        chosen = draft(comparison, draft("Tanh", "x"), draft("Add", draft("Mul", "x", 0.01), shift))
        sides = draft("Sin", "x"), draft(rare, "x")
        draft("Where", chosen, *sides[:: 1 if (comparison == "Greater") == (shift < 0) else -1])
        return draft.net()

    assert diff(net("Erf"), net("Erf"))
    assert not diff(net("Erf"), net("Sigmoid"))


def test_labels_are_wrong_only_if_they_differ(rng):
    w, label = normal(rng, 4, 3), ("ArgMax", {"axis": 0})
    before = chain((3,), ("Dense", w), "Softmax", label)
    assert diff(before, chain((3,), ("Dense", w), label)).verdict != "wrong"
    assert diff(before, chain((3,), ("Dense", 2 * w), "Softmax", label)).verdict != "wrong"
    after = chain((3,), ("Dense", -w), "Softmax", label)
    result = diff(before, after)
    assert result.verdict == "wrong"
    assert before.forward(result.counterexample) != after.forward(result.counterexample)


def test_a_value_that_is_dropped_is_not_one_that_is_multiplied_by_zero():
    nets = []
    for op in ("Where", "Mul"):
        draft, keep = Draft(2), np.array([1, 0])
        roots = draft("Sqrt", "x")
        draft(op, *((draft("Cast", keep, to=9), roots, 0.0) if op == "Where" else (roots, 1.0 * keep)))
        nets.append(draft.net())
    assert "undefined" in equivalent(*nets).reason
    assert diff(*nets).verdict == "inconclusive"
    assert [equivalent(net, net).status for net in nets] == ["proved", "proved"]


def test_a_token_that_is_treated_apart_is_tried(rng):
    table, nets = normal(rng, 5000, 2), []
    for special in (False, True):
        draft = Draft(3)
        rows = draft("Gather", table, "x")
        if special:
            draft("Where", draft("Unsqueeze", draft("Equal", "x", np.array(4321)), np.array([1])), 0.0, rows)
        nets.append(Net(replace(draft.net().graph, types={"x": "int64"})))
    assert diff(*nets, np.array([1, 2, 3])).verdict == "wrong"


@pytest.mark.parametrize("loaded", [False, True])
def test_a_path_that_the_example_does_not_take_is_compared(loaded):
    torch = pytest.importorskip("torch")

    def careful(x, mask, scale=2):
        return scale * x if mask.all() else scale * x * mask

    def always(x, mask, scale=2):
        return scale * x * mask

    def never(x, mask, scale=2):
        return scale * x + 0 * mask

    example = torch.randn(2, 3), torch.ones(2, 3, dtype=torch.long)
    nets = [exact.load(f, example=example) if loaded else f for f in (careful, always, never)]
    assert diff(nets[0], nets[1], example if loaded else (*example, 3))
    assert diff(nets[0], nets[2], example if loaded else (*example, 3)).verdict == "wrong"


def test_a_transformer_holds_against_its_export_until_a_weight_changes(tmp_path):
    pytest.importorskip("onnxscript")
    from tests.verify.diff.exports import verdicts

    same, changed = verdicts("Llama", tmp_path)
    assert (same.verdict, changed.verdict) == ("rounding", "wrong")
    assert [tensor.off for tensor in changed.off] == [1]


@pytest.mark.parametrize(("test", "steps"), [("IsNaN", ["Sqrt"]), ("IsInf", ["Abs", "Log"])])
def test_what_stands_in_for_a_value_that_is_not_finite_counts(test, steps):
    def net(stand_in):
        draft, value = Draft(2), "x"
        for step in (*steps, test):
            value = draft(step, value)
        draft("Where", value, stand_in, "x")
        return draft.net()

    assert equivalent(net(1.0), net(2.0), time_limit=0.5).status != "proved"
    assert not diff(net(1.0), net(2.0))


@pytest.mark.parametrize("square", [("Mul", "x"), ("Pow", 2.0)])
def test_a_norm_is_defined_everywhere(square):
    net = chain((2,), square, ("Add", 0.25), "Sqrt", "Reciprocal")
    proof = equivalent(net, net)
    assert (proof.status, proof.conditions) == ("proved", ())


@pytest.mark.parametrize("signed", [("Pow", 3.0), ("Mul", "other")])
def test_other_products_have_no_known_sign(signed):
    draft = Draft(2)
    other = draft("Neg", "x")
    product = draft(signed[0], "x", other if signed[1] == "other" else signed[1])
    rectified = draft("Relu", product)
    assert equivalent(draft.net(product), draft.net(rectified)).status == "refuted"


def test_ties_are_tried():
    def net(comparison):
        draft = Draft(2)
        draft("Where", draft(comparison, "x", draft("Gather", "x", np.array([1, 0]))), "x", 0.0)
        return draft.net()

    assert diff(net("Greater"), net("GreaterOrEqual")).verdict == "wrong"
    assert equivalent(chain((2,), "Round"), chain((2,), ("Add", 0.5), "Floor")).status == "refuted"


@pytest.mark.parametrize("step", [("Min", np.array(1000)), ("Cast", {"to": 3})])
def test_integers_past_the_example_are_tried(step):
    nets = (chain((3,), *steps, ("Cast", {"to": 1})) for steps in ([], [step]))
    typed = [Net(replace(net.graph, types={"x": "int64"})) for net in nets]
    assert diff(*typed, np.array([1, 2, 3])).verdict == "wrong"


def test_a_route_may_be_counted_in_floats(rng):
    draft = Draft(1, 3)
    choice = draft("ArgMax", draft("Dense", "x", normal(rng, 4, 3)), axis=1, keepdims=0)
    half = draft("Cast", draft("Mul", draft("Cast", choice, to=1), 0.5), to=7)
    draft("MatMul", "x", draft("Gather", normal(rng, 2, 3, 2), half))
    assert diff(draft.net(), draft.net()).verdict == "rounding"


def test_a_mask_that_only_after_stores_lies_on_the_route_if_it_feeds_the_choice():
    torch = pytest.importorskip("torch")
    router, experts = torch.linspace(-1, 2, 12).reshape(3, 4).sin(), torch.arange(24.0).reshape(4, 3, 2).cos()

    def routed(mask):
        def function(x):
            h = (x @ x.mT + mask()).softmax(-1) @ x
            return h[:, None] @ experts[(h @ router).argmax(-1)]

        return function

    def causal(masked=-torch.inf, diagonal=1):
        return torch.full((4, 4), masked).triu(diagonal)

    x = torch.linspace(-1, 1, 12).reshape(4, 3).cos()
    right, wrong = (causal(torch.finfo(x.dtype).min, diagonal) for diagonal in (1, 2))
    assert diff(routed(causal), routed(lambda: right), x).verdict == "rounding"
    assert not diff(routed(causal), routed(lambda: wrong), x)


def test_attention_under_a_mask_lines_up_with_its_spelled_out_form():
    torch = pytest.importorskip("torch")
    root = float(np.float32(2**-0.25))

    def fused(x, mask):
        return torch.nn.functional.scaled_dot_product_attention(x, x.sin(), x, mask)

    def spelled_out(x, mask):
        scores = (x * root) @ (x.sin().mT * root)
        return (scores + torch.where(mask, 0, torch.finfo(x.dtype).min)).softmax(-1) @ x

    x, mask = torch.linspace(-1, 1, 8).reshape(1, 1, 4, 2), torch.tensor([[[[True, True, False, True]]]])
    result = diff(fused, spelled_out, (x, mask))
    assert result.verdict == "rounding" and not any("rescaled" in note for note in result.notes)
