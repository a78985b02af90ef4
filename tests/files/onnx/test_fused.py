"""onnxruntime's own operators, against onnxruntime."""

import numpy as np
import onnx
import onnxruntime
import pytest

import exact
from tests.files.onnx.sketch import model, normal, runtime


def signed(*shape):
    return np.random.default_rng(sum(shape)).standard_normal(shape, np.float32) / 2


CONSTANTS = {
    "w": signed(32, 5),
    "wide": signed(32, 96),
    "uneven": signed(32, 48),
    "kernel": signed(3, 3, 2),
    "b": signed(32),
    "g": (32,),
    "b3": signed(3),
    "b96": signed(96),
    "b48": signed(48),
    "z": signed(2, 3, 32),
    "k": signed(2, 4, 32),
    "v": (2, 4, 32),
    "turned": signed(3, 2, 32),
    "one": signed(2, 3, 16),
    "two": (2, 3, 16),
    "packed": signed(2, 3, 64),
    "token": signed(2, 1, 16),
    "past": signed(2, 2, 2, 2, 16),
    "pk": signed(2, 2, 2, 16),
    "pv": (2, 2, 2, 16),
    "cache": (2, 1, 5, 16),
    "added": signed(1, 2, 3, 3),
    "cos": signed(9, 8),
    "sin": (9, 8),
    "table": signed(6, 32),
    "padding": np.int32([[1, 1, 0], [1, 0, 0]]),
    "lengths": np.int32([2, 1]),
    "none": np.int32([[0] * 3] * 2),
    "square": np.int32([np.tri(3), np.tri(3).T]),
    "ids": np.int32([[5, 0, 2], [1, 1, 3]]),
    "places": np.int64([[4, 0, 2], [1, 2, 3]]),
    "start": np.int64([2]),
    "first": np.int64([0]),
    "twos": np.int32([2, 2]),
    "three": np.int32(3),
    "ends": np.int32([3, 1]),
    "four": np.int32(4),
}
GROUPED = "GroupQueryAttention<num_heads=2, kv_num_heads=1"
BODIES = [
    "y = M.FusedMatMul<alpha=0.3>(x, w)",
    "y = M.FusedMatMul<transA=1>(x, z)",
    "y = M.FusedMatMul<transB=1, transBatchB=1>(x, turned)",
    'f = Flatten<axis=2>(x) y = M.FusedGemm<activation="LeakyRelu", activation_alpha=0.3, alpha=2.0>(f, w)',
    'y = M.FusedConv<activation="Clip", activation_params=[-0.5, 1.0], pads=[1,0]>(x, kernel, b3)',
    'y = M.FusedConv<activation="HardSigmoid", activation_params=[0.3, 0.4], pads=[1,0]>(x, kernel, b3, z)',
    "y = M.Gelu(x)",
    "y = M.BiasGelu(x, b)",
    "y = M.FastGelu(x, b)",
    "y = M.QuickGelu(x)",
    "y = SimplifiedLayerNormalization<axis=-1, epsilon=0.1>(x, g)",
    "y, , , s = M.SkipLayerNormalization(x, z, g, b, g)",
    "y, , , s = M.SkipSimplifiedLayerNormalization<epsilon=0.1>(x, z, g, b)",
    "y, s, t = M.EmbedLayerNormalization(ids, padding, table, table, table, g, b, padding)",
    "y, s = M.EmbedLayerNormalization<epsilon=0.1>(ids, , table, table, , g, b, , ids)",
    "y = M.Attention<num_heads=2>(x, wide, b96, padding, , added)",
    "y = M.Attention<num_heads=2>(x, wide, b96, none)",
    "y = M.Attention<num_heads=2, mask_filter_value=-1.0, scale=0.5>(x, wide, b96, lengths)",
    "y = M.Attention<num_heads=2, qkv_hidden_sizes=[8,8,32]>(x, uneven, b48, square)",
    "y, s = M.Attention<num_heads=2, unidirectional=1>(x, wide, b96, , past)",
    "y = M.MultiHeadAttention<num_heads=2>(x, k, v, b96)",
    "y = M.MultiHeadAttention<num_heads=2>(x, z, z, , padding, added)",
    "y = M.MultiHeadAttention<num_heads=2>(x, pk, pv, b96)",
    "y, s, t = M.MultiHeadAttention<num_heads=2, unidirectional=1>(x, z, x, , , , pk, pv)",
    "y = M.RotaryEmbedding(x, places, cos, sin)",
    "y = M.RotaryEmbedding<interleaved=1, num_heads=1, rotary_embedding_dim=16>(x, start, cos, sin)",
    f"y, s, t = M.{GROUPED}, softcap=2.0>(x, one, two, , , twos, three)",
    f"y, s, t = M.{GROUPED}, local_window_size=2, do_rotary=1>(packed, , , , , twos, three, cos, sin)",
    f"""q = Gather<axis=1>(x, first)
        y, s, t = M.{GROUPED}, do_rotary=1>(q, token, token, cache, cache, ends, four, cos, sin)""",
]


@pytest.mark.parametrize("body", BODIES)
def test_fused_operators(body):
    outputs = " ".join(
        name for name in "yst" if f"{name} = M" in body or f"{name}, " in body.split("= M")[0][-12:]
    )
    proto = model("float[N,3,32] x", body.replace("M.", "com.microsoft."), 17, outputs or "y", **CONSTANTS)
    x = normal(2, 3, 32)
    got = exact.load(proto).forward(x)
    for own, want in zip(got.values() if isinstance(got, dict) else [got], runtime(proto, x=x), strict=True):
        own = own if isinstance(own, np.ndarray) else own.round("float32")
        np.testing.assert_allclose(own, want, 1e-4, 3e-3 if "none" in body else 1e-5, strict=True)


def test_an_option_with_no_rewriting_is_refused():
    body = "y = com.microsoft.Attention<num_heads=2, do_rotary=1>(x, wide, b96)"
    with pytest.raises(exact.ExactError, match=r"Attention with attribute do_rotary \(at y\)"):
        exact.load(model("float[2,3,32] x", body, **CONSTANTS))


def test_an_optimised_graph_is_equivalent_to_its_source(tmp_path):
    body = """c = Conv<pads=[1,0]>(x, kernel, b3) r = Relu(c) t = Transpose<perm=[0,2,1]>(r) p = MatMul(t, x)
              y = Mul(p, half)"""
    source = model("float[1,3,2] x", body, 17, half=np.float32(0.5), **CONSTANTS)
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath, options.log_severity_level = str(tmp_path / "fused.onnx"), 3
    onnxruntime.InferenceSession(source.SerializeToString(), options)
    fused = onnx.load(tmp_path / "fused.onnx")
    assert {node.op_type for node in fused.graph.node} == {"FusedConv", "FusedMatMul"}
    assert exact.equivalent(exact.load(source), exact.load(fused)).status == "proved"
