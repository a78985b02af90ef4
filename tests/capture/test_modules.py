"""Modules in memory and their ONNX exports, against PyTorch's own float64 results."""

import warnings
from fractions import Fraction

import numpy as np
import pytest

import exact
from tests.capture.real import Custom, torch

nn, F = torch.nn, torch.nn.functional


def residual(x, first, norm, second, head):
    y = second(F.relu(norm(first(x)), inplace=True))
    y += x
    return head(F.adaptive_avg_pool2d(y, 1).view(y.size(0), -1))


def attention(x, qkv, out):
    b, t, c = x.shape
    q, k, v = (part.reshape(b, t, 2, c // 2).transpose(1, 2) for part in qkv(x).chunk(3, dim=-1))
    return out(F.scaled_dot_product_attention(q, k, v).permute(0, 2, 1, 3).flatten(2))[:, 0]


def masks(x):
    allowed = torch.tensor([[1, 0, 1], [0, 1, 0], [1, 1, 0]], dtype=torch.bool)
    x = x[:, None]
    x = F.scaled_dot_product_attention(x, x, x, is_causal=True).clamp(-1.0, torch.inf)
    x = F.scaled_dot_product_attention(x, x, x, attn_mask=allowed)
    hidden = torch.ones(5, 5).tril() == 0
    return (x @ x.transpose(2, 3)).masked_fill(hidden[:3, :3], -torch.inf).softmax(-1) @ x


def changes_its_alias(x, layer):
    y = layer(x)
    same = y
    y.relu_()
    y *= 3
    y **= 2
    return same - x


def indexes(x):
    stacked = torch.stack([x[:, 1:, ::2].sum(1), x[..., 0, 1::2] ** 2], 1)
    return torch.cat(
        [stacked[..., None, 1].squeeze(-1), x[:, None, -1, :3].amax(1), 1 - x.mean((1, 2))[:, None]], 1
    )


MODELS = {
    "mlp": (
        lambda: nn.Sequential(nn.Linear(5, 7), nn.ReLU(), nn.Dropout(), nn.Linear(7, 3, bias=False)),
        (5,),
    ),
    "cnn": (
        lambda: nn.Sequential(
            *(nn.Conv2d(2, 4, 3, padding=1, groups=2), nn.BatchNorm2d(4), nn.LeakyReLU(0.2)),
            *(
                nn.MaxPool2d(3, 2, 1, ceil_mode=True),
                nn.Conv2d(4, 3, 2, padding="same", dilation=2),
                nn.ReLU6(),
            ),
            *(
                nn.AvgPool2d(3, 2, 1, count_include_pad=False),
                nn.Flatten(),
                nn.Linear(27, 4),
                nn.LogSoftmax(1),
            ),
        ),
        (2, 8, 9),
    ),
    "norms": (
        lambda: nn.Sequential(
            *(nn.Conv1d(2, 4, 3, padding=2, padding_mode="reflect"), nn.GroupNorm(2, 4), nn.PReLU(4)),
            *(
                nn.InstanceNorm1d(4, affine=True),
                nn.GELU("tanh"),
                nn.LayerNorm(8),
                nn.SiLU(),
                nn.RMSNorm(8, 1e-6),
            ),
            nn.AdaptiveAvgPool1d(2),
        ),
        (2, 6),
    ),
    "activations": (
        lambda: nn.Sequential(
            *(nn.Linear(4, 6), nn.ELU(0.5), nn.SELU(), nn.Hardswish(), nn.Linear(6, 6), nn.Softplus(2)),
            *(nn.Hardsigmoid(), nn.Mish(), nn.GELU(), nn.Tanh(), nn.Softsign(), nn.Sigmoid(), nn.Softmax(-1)),
        ),
        (4,),
    ),
    "residual": (
        lambda: Custom(
            residual, nn.Conv2d(2, 3, 3, 1, 1), nn.BatchNorm2d(3), nn.Conv2d(3, 2, 1), nn.Linear(2, 2)
        ),
        (2, 4, 4),
    ),
    "attention": (lambda: Custom(attention, nn.Linear(4, 12), nn.Linear(4, 2)), (3, 4)),
    "encoder": (
        lambda: Custom(lambda x, f: f(x), nn.TransformerEncoderLayer(4, 2, 8, 0, "gelu", batch_first=True)),
        (3, 4),
    ),
    "masks": (lambda: Custom(masks), (3, 4)),
    "in place": (lambda: Custom(changes_its_alias, nn.Linear(3, 3)), (3,)),
    "indexing": (lambda: Custom(indexes), (3, 4)),
    "mixes rows": (lambda: Custom(lambda x, layer: layer(x - x.mean(0)), nn.Linear(3, 2)), (3,)),
}


def build(name):
    torch.manual_seed(0)
    make, shape = MODELS[name]
    model = make().eval()
    with torch.no_grad():
        for tensor in model.state_dict().values():
            if tensor.is_floating_point() and tensor.ndim == 1:
                tensor.uniform_(0.25, 1.25)
    return model, torch.randn(3, *shape)


def expected(model, x):
    return model.double()(x.double()).detach().numpy()


@pytest.mark.parametrize("name", MODELS)
def test_a_module_computes_what_pytorch_does(name):
    model, x = build(name)
    net = exact.load(model, input_shape=x.shape[1:])
    want = expected(model, x)
    for each in (net, net.flatten()):
        np.testing.assert_allclose(each.forward(x).round("float64"), want, rtol=1e-11, atol=1e-13)
    assert net.separates(x) == (name != "mixes rows")


def exported(model, args, path, **options):
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(model, args, path, **options)
    return exact.load(path)


@pytest.mark.parametrize(
    ("name", "opset"),
    [*((name, 17) for name in MODELS if name != "norms"), ("cnn", 11), ("residual", 9), ("mlp", 7)],
)
def test_a_fresh_export_loads(name, opset, tmp_path):
    model, x = build(name)
    options = {"input_names": ["x"], "dynamic_axes": {"x": {0: "batch"}}, "opset_version": opset}
    got = exported(model, (x[:2],), tmp_path / "m.onnx", dynamo=False, **options).forward(x)
    np.testing.assert_allclose(got.round("float64"), expected(model, x), rtol=1e-4, atol=1e-5)


class SideBySide(nn.ModuleList):
    def forward(self, inputs):
        return [model(x) for model, x in zip(self, inputs, strict=True)]


def test_a_fresh_dynamo_export_loads(tmp_path):
    """Several models in one, since each such export takes seconds, however small."""
    pytest.importorskip("onnxscript")
    models, inputs = zip(*map(build, ("norms", "residual", "encoder", "masks")), strict=True)
    options = {"dynamic_shapes": ([{0: "batch"}] * len(models),), "opset_version": 20}
    net = exported(
        SideBySide(models).eval(), ([x[:2] for x in inputs],), tmp_path / "m.onnx", dynamo=True, **options
    )
    for got, model, x in zip(net.forward(inputs).values(), models, inputs, strict=True):
        np.testing.assert_allclose(got.round("float64"), expected(model, x), rtol=1e-4, atol=1e-5)


def test_the_input_shape_follows_from_the_first_weights():
    model, _ = build("mlp")
    x = torch.randn(2, 3, 5)
    assert np.allclose(exact.load(model).forward(x).round("float64"), expected(model, x))
    assert exact.load(build("residual")[0]).input_shape == (2, None, None)
    images = nn.Sequential(nn.Flatten(), nn.Linear(15, 2))
    assert np.allclose(exact.load(images).forward(x).round("float64"), expected(images, x))


def test_an_open_size_that_the_module_minds_is_one_that_it_takes():
    model = nn.Sequential(nn.Conv2d(1, 1, 5), nn.MaxPool2d(2), nn.Flatten(), nn.Linear(144, 3))
    net, x = exact.load(model), torch.randn(1, 1, 29, 29)
    assert net.input_shape == (1, 28, 28)
    assert np.allclose(net.forward(x[0]).round("float64"), expected(model, x)[0])


def test_weights_are_copied_whole_and_keep_their_names():
    layer = nn.Sequential(nn.Linear(1, 1)).bfloat16()
    weight = Fraction(layer[0].weight.item())
    net = exact.load(layer)
    layer[0].weight.data.zero_()
    assert net.graph.constants["0.weight"].item() == weight != 0


def test_tokens_and_several_inputs_and_outputs():
    class Both(nn.Module):
        def __init__(self):
            super().__init__()
            self.table = nn.Embedding(5, 2)

        def forward(self, tokens, shift):
            y = self.table(tokens).sum(1) + shift
            return {"y": y, "best": y.argmax(1)}

    model, tokens, shift = Both(), torch.tensor([[0, 4, 4], [1, 2, 3]]), torch.randn(2, 2)
    got, want = exact.load(model, input_shape=[(3,), (2,)]).forward((tokens, shift)), model(tokens, shift)
    assert np.allclose(got["y"].round("float32"), want["y"].detach(), atol=1e-6)
    assert got["best"].tolist() == want["best"].tolist()


def test_a_conversion_keeps_its_meaning():
    def converted(x):
        best = x.argmax(1, keepdim=True).to(x.device)
        return best, x.to(best.dtype), best.to(x.dtype) / 2, x.half()

    x = torch.tensor([[0.5, 2.75]])
    net = exact.load(Custom(converted), input_shape=(2,))
    assert [y.tolist() for y in net.forward(x).values()] == [y.tolist() for y in converted(x)]


def test_instance_norm_follows_the_channels_that_it_is_given():
    x = torch.randn(1, 4, 3)
    got = exact.load(nn.InstanceNorm1d(2), input_shape=(4, 3)).forward(x).round("float64")
    assert np.allclose(got, F.instance_norm(x.double()))


def test_softplus_is_the_identity_past_its_threshold():
    y = exact.load(nn.Softplus(2, threshold=1), input_shape=(2,)).forward([0.5, 0.75]).round("float64")
    assert y.tolist() == [pytest.approx(np.log1p(np.e) / 2), 0.75]


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: nn.Sequential(nn.Linear(2, 2), nn.Dropout()), "training mode"),
        (lambda: nn.Sequential(nn.Linear(2, 2), nn.BatchNorm1d(2)), "training mode"),
        (lambda: Custom(lambda x, f: f(x).lgamma().i0(), nn.Linear(2, 2)), r"lgamma \(at .*\.py:\d+.*i0 "),
        (lambda: nn.Linear(2, 2, device="meta"), "holds no values"),
        (lambda: Custom(lambda x, f: f(x) + torch.randn(2), nn.Linear(2, 2)), "random numbers"),
        (nn.ReLU, "input_shape"),
    ],
)
def test_what_cannot_be_read_is_refused(make, message):
    with pytest.raises(exact.ExactError, match=message):
        exact.load(make())
