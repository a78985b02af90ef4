"""The logits of SmolLM2-135M-Instruct, from Hugging Face, correctly rounded to float32. PyTorch's float64
forward pass proves nothing, and is there for scale. The cold start also loads and captures the model."""

from copy import deepcopy
from importlib.util import find_spec

import numpy as np

import exact

NAME = "HuggingFaceTB/SmolLM2-135M-Instruct"
PROMPT = "The capital of France is Paris, and"


def loaded():
    from transformers import AutoModelForCausalLM, AutoTokenizer

    model = AutoModelForCausalLM.from_pretrained(NAME, dtype="float32", use_cache=False)
    ids = AutoTokenizer.from_pretrained(NAME)(PROMPT, return_tensors="pt").input_ids
    assert ids.shape == (1, 8)
    return model, ids, exact.load(model, example=ids)


def true_logits(net, ids):
    return net.forward(ids).round("float32")


def cases():
    if not find_spec("transformers"):
        return
    from tests.benchmarks.harness import Case, Process

    model, ids, net = loaded()
    wide = deepcopy(model).double().requires_grad_(False)
    assert np.allclose(true_logits(net, ids), wide(ids).logits, rtol=0, atol=1e-3)
    yield Case("Logits of 8 tokens", lambda: true_logits(net, ids), "float64", lambda: wide(ids), None, True)
    yield Case("The same from a cold start", Process("-P", __file__), main=True)


if __name__ == "__main__":
    _, ids, net = loaded()
    true_logits(net, ids)
