"""A captured language model's true logits, against its graph on `arb` balls and against PyTorch."""

import numpy as np
import pytest
from flint import arb

import exact
from exact.precision import working_precision
from exact.rational.plain import Balls

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

IDS = torch.tensor([[3, 1, 4, 1, 5]])
SIZES = {"vocab_size": 40, "hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4}


def tiny(kind):
    torch.manual_seed(0)
    own = {"intermediate_size": 48, "num_key_value_heads": 2} if kind == "llama" else {}
    config = transformers.AutoConfig.for_model(kind, **SIZES, **own, initializer_range=0.5)
    return transformers.AutoModelForCausalLM.from_config(config).eval().requires_grad_(False)


@pytest.mark.parametrize("kind", ["llama", "gpt2"])
def test_logits_are_correctly_rounded(kind):
    model = tiny(kind)
    net = exact.load(lambda ids: model(ids, use_cache=False).logits, example=IDS)
    true = net.forward(IDS)
    with working_precision(400):
        balls = net.forward(IDS, Balls())
        assert max(ball.rad() for ball in balls.flat) < arb(2) ** -200
    assert np.array_equal(true.round("float64"), balls.astype(float))
    assert np.allclose(true.round("float32"), model(IDS).logits, atol=1e-3)


def test_the_true_logits_settle_a_pick_that_floats_cannot():
    """Word 1 is word 0 but for the last bit of one tiny weight, which raises its logit."""
    model = tiny("llama")
    features = model.model(IDS).last_hidden_state[0, -1]
    head = model.lm_head.weight
    head[0] = head[1] = features
    head[0, 0] = head[1, 0] = 2.0**-40
    head[1, 0] += 2.0**-63 * features[0].sign()

    prefill = model(IDS).logits[0, -1]
    decoded = model(IDS[:, -1:], past_key_values=model(IDS[:, :-1]).past_key_values).logits[0, -1]
    true = exact.load(lambda ids: model(ids, use_cache=False).logits[0, -1], example=IDS).forward(IDS)
    assert {int(prefill.argmax()), int(decoded.argmax())} <= {0, 1}
    assert true.round("float64")[0] == true.round("float64")[1] and true.argmax() == 1
    assert abs(exact.ulps(prefill, true)[:2]).max() < 100
