"""Fresh exports of tiny language, vision and speech models load, and agree with PyTorch on fresh inputs."""

import warnings

import numpy as np
import pytest

import exact

torch, transformers = pytest.importorskip("torch"), pytest.importorskip("transformers")

TINY = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2}
DECODER = {**TINY, "vocab_size": 16, "num_key_value_heads": 1, "use_cache": False}
WHISPER = {
    f"{side}_{name}": size
    for side in ("encoder", "decoder")
    for name, size in (("layers", 1), ("attention_heads", 2), ("ffn_dim", 8))
} | {"d_model": 8, "num_mel_bins": 4, "max_source_positions": 3, "vocab_size": 16, "use_cache": False}
SPECIAL = dict.fromkeys(("pad_token_id", "bos_token_id", "eos_token_id", "decoder_start_token_id"), 0)


def tokens():
    return torch.randint(16, (2, 5))


def text():
    return {"input_ids": tokens(), "attention_mask": (torch.arange(5) < torch.randint(1, 5, (2, 1))).long()}


MODELS = {
    "llama": (DECODER, text),
    "gpt2": ({**TINY, "vocab_size": 16, "use_cache": False}, text),
    "mixtral": ({**DECODER, "num_local_experts": 3, "experts_implementation": "batched_mm"}, text),
    "bert": ({**TINY, "vocab_size": 16}, text),
    "vit": ({**TINY, "image_size": 4, "patch_size": 2}, lambda: {"pixel_values": torch.randn(2, 3, 4, 4)}),
    "whisper": (WHISPER, lambda: {"input_features": torch.randn(2, 4, 6), "decoder_input_ids": tokens()}),
}


class First(torch.nn.Module):
    def __init__(self, inner, names):
        super().__init__()
        self.inner, self.names = inner, names

    def forward(self, *given):
        return self.inner(**dict(zip(self.names, given, strict=True)))[0]


def exported(kind, path, **options):
    """The module, and fresh inputs for it."""
    torch.manual_seed(0)
    sizes, inputs = MODELS[kind]
    config = transformers.AutoConfig.for_model(kind, **sizes, **SPECIAL, initializer_range=0.3)
    example = inputs()
    module = First(transformers.AutoModel.from_config(config), list(example)).eval()
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            module, (*example.values(),), path, input_names=list(example), verbose=False, **options
        )
    return module, inputs()


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        *((kind, {"dynamo": False}) for kind in ("llama", "gpt2", "bert", "vit")),
        ("whisper", {"opset_version": 23}),  # with the Attention operator
        ("mixtral", {}),
    ],
)
def test_an_export_agrees_with_its_module(kind, options, tmp_path):
    pytest.importorskip("onnxscript")
    module, inputs = exported(kind, tmp_path / "m.onnx", **options)
    got = exact.load(tmp_path / "m.onnx").forward({name: x.numpy() for name, x in inputs.items()})
    np.testing.assert_allclose(got.round("float32"), module(*inputs.values()).detach(), 1e-4, 1e-5)
