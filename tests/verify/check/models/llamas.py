"""A tiny random Llama, and the faults that are planted in ports of it or of a real one."""

from copy import deepcopy
from functools import partial

import pytest

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")
functional = torch.nn.functional


def tiny(layers=2):
    torch.manual_seed(0)
    config = transformers.LlamaConfig(
        vocab_size=50,
        hidden_size=32,
        intermediate_size=48,
        num_hidden_layers=layers,
        num_attention_heads=4,
        num_key_value_heads=2,
        initializer_range=0.2,
    )
    return transformers.LlamaForCausalLM(config).eval().requires_grad_(False)


def tokens(count=12):
    return torch.randint(50, (1, count), generator=torch.Generator().manual_seed(1))


def attention(own, hidden_states, position_embeddings, fault=None, **_):
    """Causal attention written by hand, as a porter would. It keeps no cache."""
    projections = own.q_proj, own.k_proj, own.v_proj
    q, k, v = (p(hidden_states).unflatten(-1, (-1, own.head_dim)).transpose(1, 2) for p in projections)
    cos, sin = (table[:, None] for table in position_embeddings)

    def turned(x):
        if fault in ("interleaved", "permuted"):
            c, s = (t[..., : own.head_dim // 2].repeat_interleave(2, -1) for t in (cos, sin))
            return x * c + torch.stack([-x[..., 1::2], x[..., ::2]], -1).flatten(-2) * s
        first, second = x.chunk(2, -1)
        return x * cos + torch.cat([-second, first], -1) * sin

    q, k, groups = turned(q), turned(k), q.shape[1] // k.shape[1]
    k = k.repeat(1, groups, 1, 1) if fault == "tiled" else k.repeat_interleave(groups, 1)
    scores = q @ k.mT * (1.1 * own.scaling if fault == "scale" else own.scaling)
    ahead = torch.ones(scores.shape[-2:], dtype=torch.bool).triu({"mask": 2, "nan": 0}.get(fault, 1))
    y = scores.masked_fill(ahead, -torch.inf).softmax(-1) @ v.repeat_interleave(groups, 1)
    return own.o_proj(y.transpose(1, 2).flatten(2)), None


def attend(fault, model, layer):
    layer.self_attn.forward = partial(attention, layer.self_attn, fault=fault)


def drop_residual(model, layer):
    def forward(hidden_states, **others):
        x = layer.self_attn(hidden_states=layer.input_layernorm(hidden_states), **others)[0]
        return x + layer.mlp(layer.post_attention_layernorm(x))

    layer.forward = forward


def other_epsilon(model, layer):
    layer.input_layernorm.variance_epsilon = 1e-3


def other_theta(model, layer):
    model.model.rotary_emb.inv_freq **= 0.8


def swap_gate_and_up(model, layer):
    mlp = layer.mlp
    mlp.forward = lambda x: mlp.down_proj(mlp.act_fn(mlp.up_proj(x)) * mlp.gate_proj(x))


def gelu_for_silu(model, layer):
    layer.mlp.act_fn = torch.nn.GELU()


FAULTS = {
    "interleaved rotary pairs": (partial(attend, "interleaved"), "model.layers.1.self_attn"),
    "a mask off by one": (partial(attend, "mask"), "model.layers.1.self_attn"),
    "another softmax scale": (partial(attend, "scale"), "model.layers.1.self_attn"),
    "tiled key heads": (partial(attend, "tiled"), "model.layers.1.self_attn"),
    "NaN attention": (partial(attend, "nan"), "model.layers.1.self_attn"),
    "a dropped residual": (drop_residual, "model.layers.1"),
    "another epsilon": (other_epsilon, "model.layers.1.input_layernorm"),
    "another rope theta": (other_theta, "model.rotary_emb"),
    "gate and up swapped": (swap_gate_and_up, "model.layers.1.mlp"),
    "GELU for SiLU": (gelu_for_silu, "model.layers.1.mlp.act_fn"),
}
"""What plants each, and the module where it lies."""


def ported(original, change):
    port = deepcopy(original)
    change(port, port.model.layers[1])
    return port
