"""Folds made by PyTorch and onnxruntime themselves."""

import copy

import numpy as np
import pytest

import exact
from tests.verify.equivalence.samples import changed


def optimised(source, target):
    ort = pytest.importorskip("onnxruntime")
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.optimized_model_filepath, options.log_severity_level = str(target), 3
    ort.InferenceSession(str(source), options, providers=["CPUExecutionProvider"])
    return exact.load(target)


@pytest.fixture(scope="module")
def torch():
    return pytest.importorskip("torch")


@pytest.fixture
def model(torch):
    """Three Conv-BatchNorm pairs: plain, depthwise on a residual branch, and with no activation before it."""
    nn = torch.nn

    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.convs = nn.ModuleList(
                [nn.Conv2d(3, 4, 3, padding=1), nn.Conv2d(4, 4, 3, padding=1, groups=4), nn.Conv2d(4, 6, 1)]
            )
            self.norms = nn.ModuleList([nn.BatchNorm2d(conv.out_channels) for conv in self.convs])
            self.head = nn.Linear(54, 2)

        def forward(self, x):
            x = torch.max_pool2d(self.norms[0](self.convs[0](x)).relu(), 2)
            x = x + self.norms[1](self.convs[1](x))
            return self.head(self.norms[2](self.convs[2](x)).relu().flatten(1))

    torch.manual_seed(0)
    model = Model().eval().requires_grad_(False)
    for norm in model.norms:
        for values in (norm.weight, norm.bias, norm.running_mean):
            values.normal_()
        norm.running_var.uniform_(0.2, 2)
    return model


def fused(torch, model):
    result = copy.deepcopy(model)
    for i in range(3):
        result.convs[i] = torch.nn.utils.fuse_conv_bn_eval(model.convs[i], model.norms[i])
        result.norms[i] = torch.nn.Identity()
    return result


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "float64"])
def test_pytorch_fusion_is_right_algebra_plus_rounding(torch, model, dtype):
    model = model.to(getattr(torch, dtype))
    result = exact.diff(model, fused(torch, model), input_shape=(3, 6, 6))
    assert (result.verdict, str(result.format)) == ("rounding", dtype)
    assert result.split.algebra.largest == 0 < result.split.weight_rounding.largest


@pytest.mark.parametrize("layer", range(3))
def test_a_bias_left_unscaled_is_an_error_in_that_layer(torch, model, layer):
    after, conv, norm = fused(torch, model), model.convs[layer], model.norms[layer]
    scale = norm.weight / torch.sqrt(norm.running_var + norm.eps)
    after.convs[layer].bias.copy_(conv.bias - norm.running_mean * scale + norm.bias)
    result = exact.diff(model, after, torch.randn(2, 3, 6, 6))
    assert (result.verdict, [tensor.name for tensor in result.off]) == ("wrong", [f"convs.{layer}.bias"])
    assert result.split.algebra.largest > 1000 * result.split.weight_rounding.largest


def test_a_forgotten_epsilon_is_an_error_in_that_layer(torch, model):
    careless = copy.deepcopy(model)
    careless.norms[1].eps = 0
    result = exact.diff(model, fused(torch, careless), input_shape=(3, 6, 6))
    assert (result.verdict, result.off[0].name) == ("wrong", "convs.1.weight")
    assert len({tensor.layer for tensor in result.off}) == 1


def test_onnxruntime_on_a_model_with_three_folds(model, tmp_path):
    before = exact.save(exact.load(model, input_shape=(3, 6, 6)), tmp_path / "before.onnx")
    after = optimised(tmp_path / "before.onnx", tmp_path / "after.onnx")
    assert "BatchNormalization" not in {node.op for node in after.graph.nodes}
    assert exact.diff(before, after).verdict == "rounding"


def test_onnxruntime_on_dronet_is_right_but_for_a_bias_left_unscaled(data, tmp_path):
    source = data / "models" / "dronet.onnx"
    before, after = exact.load(source), optimised(source, tmp_path / "after.onnx")
    makers = {node.outputs[0]: node for node in before.graph.nodes}
    norm = next(
        n for n in makers.values() if n.op == "BatchNormalization" and makers[n.inputs[0]].op == "Conv"
    )
    names = makers[norm.inputs[0]].inputs[2], *norm.inputs[1:]
    b, gamma, beta, mean, variance = (before.graph.constants[name].round("float32") for name in names)
    conv = next(node for node in after.graph.nodes if node.outputs == norm.outputs)
    bias = b - mean * gamma / np.sqrt(variance + np.float32(norm.attributes["epsilon"])) + beta
    result = exact.diff(before, changed(after, {conv.inputs[2]: bias}))
    assert result.verdict == "wrong"
    assert [(tensor.layer, tensor.name) for tensor in result.off] == [(conv.label, conv.inputs[2])]


@pytest.mark.parametrize(("name", "verdict"), [("mnist_bn_affine", "rounding"), ("mnist_cntk_8", "equal")])
def test_onnxruntime_on_published_models(data, tmp_path, name, verdict):
    source = data / "models" / f"{name}.onnx"
    assert exact.diff(source, optimised(source, tmp_path / "after.onnx")).verdict == verdict


def test_lora_merges_inside_an_attention_block(torch):
    nn = torch.nn

    class Adapted(nn.Module):
        def __init__(self):
            super().__init__()
            self.base, self.down, self.up = nn.Linear(8, 8), nn.Linear(8, 2, False), nn.Linear(2, 8, False)

        def forward(self, x):
            return self.base(x) + self.up(self.down(x)) * 0.5

    class Block(nn.Module):
        def __init__(self):
            super().__init__()
            self.norm, self.q, self.k, self.v, self.o = nn.LayerNorm(8), *(Adapted() for _ in range(4))

        def forward(self, x):
            h = self.norm(x)
            return x + self.o(torch.softmax(self.q(h) @ self.k(h).transpose(-1, -2), -1) @ self.v(h))

    def merged(**scales):
        after = copy.deepcopy(before)
        for name in "qkvo":
            layer = getattr(after, name)
            layer.base.weight += layer.up.weight @ layer.down.weight * scales.get(name, 0.5)
            setattr(after, name, layer.base)
        return after

    torch.manual_seed(0)
    before = Block().to(torch.bfloat16).requires_grad_(False)
    before.norm.weight.normal_()
    result = exact.diff(before, merged(), input_shape=(3, 8))
    assert result.verdict == "rounding"
    assert [tensor.name for tensor in result.tensors if tensor.update] == [
        f"{name}.weight" for name in "qkvo"
    ]
    (wrong,) = exact.diff(before, merged(v=1), input_shape=(3, 8)).off
    assert (wrong.name, round(wrong.update.applied, 1)) == ("v.weight", 2)
