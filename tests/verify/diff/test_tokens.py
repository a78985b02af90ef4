"""Networks whose inputs are token ids and masks."""

from dataclasses import replace

import numpy as np
import pytest

import exact
from exact import Net, diff, equivalent
from tests.verify.equivalence.samples import Draft, changed, normal, weights

VOCABULARY, WIDTH = 40, 4


def encoder(masked=False, length=3, scale=None, use_mask=True):
    """An embedding, one head of attention, and logits."""
    rng, draft = np.random.default_rng(0), Draft(None, length)
    table = normal(rng, VOCABULARY, WIDTH)
    h = draft("Gather", table, "x")
    h = draft("Mul", h, scale) if scale else h
    q, k, v = (draft("Dense", h, normal(rng, WIDTH, WIDTH) / 2) for _ in range(3))
    scores = draft("MatMul", q, draft("Transpose", k, perm=(0, 2, 1)))
    if masked and use_mask:
        keep = draft("Unsqueeze", draft("Cast", "mask", to=9), np.array([1]))
        scores = draft("Where", keep, scores, np.float32(-1e4))
    h = draft("Add", h, draft("MatMul", draft("Softmax", scores), v))
    draft("Dense", draft("LayerNormalization", h, normal(rng, WIDTH)), normal(rng, 2, WIDTH))
    inputs = dict.fromkeys(["x", "mask"][: 1 + masked], (None, length))
    return Net(replace(draft.net().graph, inputs=inputs, types=dict.fromkeys(inputs, "int64")))


def with_row_changed(net):
    table = net.graph.constants["gather0.0"].round("float32").copy()
    table[37, 1] += 1
    return changed(net, {"gather0.0": table})


def test_a_proof_covers_all_tokens_and_a_rare_row_refutes():
    net = encoder()
    assert equivalent(net, net).status == "proved"
    proof = equivalent(net, with_row_changed(net))
    assert proof.status == "refuted" and 37 in proof.counterexample
    table = net.graph.constants["gather0.0"]
    assert equivalent(encoder(scale=2.0), changed(net, {"gather0.0": 2 * table})).status == "proved"


def test_tokens_in_another_order_are_not_the_same():
    table = normal(np.random.default_rng(0), 2, 2)
    nets = []
    for order in ([0, 1, 2], [2, 1, 0]):
        draft = Draft(3)
        draft("Gather", table, draft("Gather", "x", np.array(order)))
        nets.append(Net(replace(draft.net().graph, types={"x": "int64"})))
    assert equivalent(*nets).status == "refuted"
    draft = Draft(3)
    draft("Gather", table, "x")
    plain = Net(replace(draft.net().graph, types={"x": "int64"}))
    draft("Gather", table, draft("Transpose", draft("Slice", "x", *np.array([[-1], [-4], [0], [-1]]))))
    assert equivalent(plain, Net(replace(draft.net().graph, types={"x": "int64"}))).status == "refuted"


@pytest.mark.parametrize("masked", [False, True])
def test_a_cast_holds_and_a_row_that_the_inputs_skip_does_not(masked):
    net = encoder(masked)
    inputs = {"x": np.array([[1, 2, 3]]), "mask": np.array([[1, 1, 0]])} if masked else np.array([[1, 2, 3]])
    cast = changed(net, {name: w.round("float16") for name, w in weights(net).items()})
    assert diff(net, cast, inputs).verdict == "rounding"
    result = diff(net, with_row_changed(net), inputs)
    assert (result.verdict, result.off[0].name) == ("wrong", "gather0.0")
    assert result.off[0].weights[0].index == (37, 1)


def test_a_mask_is_tried_and_nothing_is_proved_of_it():
    net, careless = encoder(masked=True), encoder(masked=True, use_mask=False)
    ones = {"x": np.array([[1, 2, 3]]), "mask": np.ones((1, 3), int)}
    result = diff(net, net, ones)
    assert result.verdict == "rounding" and "mask" in result.notes[-1]
    assert diff(net, careless, ones).verdict == "wrong"
    assert equivalent(net, careless).status == "refuted"
    assert equivalent(net, net, time_limit=0.5).status != "proved"


def test_an_example_settles_the_length_and_a_saved_copy_holds(tmp_path):
    net, inputs = encoder(masked=True, length=None), (np.array([[5, 6]]), np.array([[1, 0]]))
    with pytest.raises(exact.ExactError, match="example inputs"):
        diff(net, net)
    result = diff(net, exact.save(net, tmp_path / "copy.onnx"), inputs)
    assert result.verdict == "rounding" and "(2,) and (2,)" in result.notes[0]


def test_a_routed_network_holds_only_if_no_expert_is_changed():
    rng, draft = np.random.default_rng(0), Draft(1, 3)
    choice = draft("ArgMax", draft("Dense", "x", normal(rng, 4, 3)), axis=1, keepdims=0)
    draft("MatMul", "x", draft("Gather", normal(rng, 4, 3, 2), choice))
    net = draft.net()
    assert diff(net, net).verdict == "rounding"
    for expert in range(4):
        stack = net.graph.constants["gather2.0"].round("float32").copy()
        stack[expert, 1, 1] *= np.float32(1.000001)
        assert not diff(net, changed(net, {"gather2.0": stack}))
