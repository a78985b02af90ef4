"""Tiny random models of the published architectures, against PyTorch on inputs that the capture never saw."""

import pytest

import exact
from tests.capture.real import assert_same, torch

transformers = pytest.importorskip("transformers")

SIZES = {
    "vocab_size": 32, "hidden_size": 16, "intermediate_size": 24, "num_hidden_layers": 1,
    "num_attention_heads": 2, "initializer_range": 0.3,
    "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2,
}  # fmt: skip
SPEECH = {
    "num_mel_bins": 4, "max_source_positions": 6, "decoder_layers": 1, "decoder_attention_heads": 2,
    "encoder_ffn_dim": 8, "decoder_ffn_dim": 8, "decoder_start_token_id": 1,
}  # fmt: skip


def tokens(rows):
    return {"input_ids": torch.randint(3, 32, (rows, 5))}


def padded(rows):
    return {**tokens(rows), "attention_mask": (torch.arange(5) < torch.randint(2, 5, (rows, 1))).long()}


def images(rows):
    return {"pixel_values": torch.randn(rows, 3, 8, 8)}


def speech(rows):
    return {"input_features": torch.randn(rows, 4, 12), "decoder_input_ids": tokens(rows)["input_ids"]}


def translation(rows):
    return {**tokens(rows), "decoder_input_ids": tokens(rows)["input_ids"]}


MODELS = {
    "LlamaForCausalLM": ({"num_key_value_heads": 1}, tokens),
    "GPT2LMHeadModel": ({}, tokens),
    "MixtralForCausalLM": ({"num_key_value_heads": 1, "num_local_experts": 4}, tokens),
    "BertModel": ({}, padded),
    "ViTModel": ({"image_size": 8, "patch_size": 4}, images),
    "WhisperForConditionalGeneration": (SPEECH, speech),
    "Gemma2ForCausalLM": ({"num_key_value_heads": 1, "head_dim": 8, "sliding_window": 3}, tokens),
    "T5ForConditionalGeneration": ({"d_ff": 8, "num_decoder_layers": 1}, translation),
}


def built(name):
    torch.manual_seed(0)
    kind, (options, draw) = getattr(transformers, name), MODELS[name]
    return kind(kind.config_class(**SIZES, **options)).eval(), draw


@pytest.mark.parametrize("name", MODELS)
def test_exact_outputs_agree_with_pytorch(name):
    model, draw = built(name)
    net = exact.load(model, example=draw(2))
    same_size, other_size = draw(2), draw(3)
    assert_same(exact.Net(net.graph).forward(same_size), model(**same_size), 3e-5)  # one graph, any routing
    assert_same(net.forward(other_size), model(**other_size), 3e-5)


def test_a_decoding_step_takes_a_cache():
    model, draw = built("LlamaForCausalLM")

    def step():
        with torch.no_grad():
            return {
                "input_ids": torch.randint(32, (1, 1)),
                "past_key_values": model(**draw(1)).past_key_values,
            }

    example, fresh = step(), step()
    net = exact.load(model, example=example)
    assert example["past_key_values"].get_seq_length() == 5
    assert "model.layers.0.mlp.up_proj.weight" in net.graph.constants and len(net.layers) == 8
    assert_same(net.forward(fresh), model(**fresh), 3e-5)
