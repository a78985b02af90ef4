from functools import partial

import pytest

torch = pytest.importorskip("torch")

from torch.utils._pytree import tree_leaves  # noqa: E402

from exact.capture.torch import aten  # noqa: E402
from exact.capture.torch.aten import Traced, lower  # noqa: E402
from exact.files.drafts import Draft, Unsupported  # noqa: E402
from tests.capture.lowered import Comparing  # noqa: E402

nn, F = torch.nn, torch.nn.functional


def compared(function, *args, **kwargs):
    """The graph's operators, once every operator that the call runs has matched its lowering."""
    with Comparing() as mode:
        function(*args, **kwargs)
    assert not mode.refused
    return mode.seen


def randn(*shape):
    return torch.randn(shape, dtype=torch.float64)


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.mark.parametrize(
    ("layer", "shape", "operator"),
    [
        (nn.Linear(3, 4), (2, 5, 3), "Gemm"),
        (nn.Conv1d(2, 4, 2, groups=2), (2, 2, 5), "Conv"),
        (nn.Conv2d(2, 3, 3, 2, 1, padding_mode="reflect"), (2, 2, 5, 5), "Conv"),
        (nn.BatchNorm2d(2).eval(), (2, 2, 3, 3), "BatchNormalization"),
        (nn.LayerNorm(3), (2, 3), "LayerNormalization"),
        (nn.GroupNorm(2, 4), (2, 4, 3), "GroupNormalization"),
        (nn.MaxPool2d(2), (2, 2, 4, 4), "MaxPool"),
        (nn.AvgPool2d(2), (2, 4, 4), "AveragePool"),
        (nn.AdaptiveAvgPool2d(1), (2, 2, 4, 4), "ReduceMean"),
        (nn.Softmax(1), (2, 3), "Softmax"),
        (nn.LogSoftmax(1), (2, 3), "LogSoftmax"),
        (nn.GELU("tanh"), (2, 3), "Gelu"),
        (nn.SiLU(), (2, 3), "Swish"),
        (nn.ReLU6(), (2, 3), "Clip"),
        (nn.TransformerEncoderLayer(4, 2, 8, 0), (3, 2, 4), "LayerNormalization"),
    ],
)
def test_a_layer_lowers_to_its_fused_operator(layer, shape, operator):
    assert operator in compared(layer.double(), randn(*shape))


def differentiated(function, *inputs):
    """Runs the function, and takes the gradient of a weighted sum of its results."""
    results = tree_leaves(function(*(x.requires_grad_() for x in inputs)))
    weights = [torch.arange(y.numel()).to(y.dtype).reshape(y.shape) % 5 - 2 for y in results]
    torch.autograd.backward(results, weights)


@pytest.mark.parametrize("kind", [nn.RNN, nn.GRU, nn.LSTM])
@pytest.mark.parametrize(
    "options", [{}, {"num_layers": 2, "bidirectional": True, "batch_first": True}, {"bias": False}]
)
def test_recurrent_layers_and_their_gradients(kind, options):
    compared(differentiated, kind(3, 2, **options), torch.randn(2, 2, 3))


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"is_causal": True},
        {"scale": 0.3},
        {"attn_mask": torch.tensor([[True, False, True, True], [False] * 4, [False, True, True, False]])},
        {"attn_mask": torch.arange(4.0, dtype=torch.float64).expand(2, 1, 1, 4)},
    ],
)
@pytest.mark.parametrize("heads", [4, 2])
def test_attention_and_its_gradient(options, heads):
    attend = partial(F.scaled_dot_product_attention, enable_gqa=True, **options)
    inputs = randn(2, 4, 3, 5), randn(2, heads, 4, 5), randn(2, heads, 4, 5)
    assert "Attention" in compared(differentiated, attend, *inputs)


PADDING = torch.tensor([[False, False, True], [False, True, False]])
CAUSAL = torch.ones(3, 3, dtype=torch.bool).triu(1)


def without_zeros(module):
    for parameter in module.double().eval().parameters():
        nn.init.normal_(parameter)
    return module


class Naming(Comparing):
    """Also notes the names of PyTorch's operators."""

    def __torch_dispatch__(self, op, *args, **kwargs):
        self.seen.add(str(op))
        return super().__torch_dispatch__(op, *args, **kwargs)


@pytest.mark.parametrize("padding", [None, PADDING])
@pytest.mark.parametrize("mask", [None, CAUSAL])
@pytest.mark.parametrize("flag", [False, True])
def test_the_fused_transformer_kernels(padding, mask, flag):
    attention = without_zeros(nn.MultiheadAttention(4, 2, batch_first=True))
    options = {"activation": "gelu" if flag else "relu", "norm_first": flag}
    layer, x = without_zeros(nn.TransformerEncoderLayer(4, 2, 6, batch_first=True, **options)), randn(2, 3, 4)
    with torch.no_grad(), Naming() as mode:
        attention(x, x, x, padding, attn_mask=mask, average_attn_weights=flag)
        attention(x, x, x, padding, attn_mask=mask, need_weights=False)
        layer(x, mask, padding)
    assert not mode.refused
    assert {
        "aten._native_multi_head_attention.default",
        "aten._transformer_encoder_layer_fwd.default",
    } <= mode.seen


@pytest.mark.parametrize(
    ("a", "b"), [((8, 4), (3, 4, 4)), ((3, 4, 4), (4, 8)), ((4, 8), (8, 4)), ((3, 4, 4), (3, 4, 8))]
)
def test_grouped_products(a, b):
    ends = None if len(a) == len(b) == 3 else torch.tensor([4, 4, 8], dtype=torch.int32)
    compared(torch._grouped_mm, torch.randn(a), torch.randn(b), ends)


def test_logsumexp_of_a_row_that_is_all_masked():
    compared(torch.logsumexp, torch.tensor([[-torch.inf, -torch.inf], [1, -torch.inf], [torch.inf, 1]]), 1)


@pytest.mark.parametrize("mode", ["sum", "mean"])
def test_embedding_bags_and_their_gradient(mode):
    def bags(table):
        return F.embedding_bag(
            torch.tensor([1, 0, 2, 1]), table, torch.tensor([0, 0, 3]), mode=mode, padding_idx=0
        )

    compared(differentiated, bags, randn(3, 2))


@pytest.mark.parametrize("mode", ["bilinear", "bicubic"])
@pytest.mark.parametrize("antialias", [False, True])
@pytest.mark.parametrize("scale", [1.2, (1.2, 1.7)])
def test_resizing_by_a_scale_that_keeps_a_size(mode, antialias, scale):
    resize = partial(F.interpolate, scale_factor=scale, mode=mode, antialias=antialias)
    compared(differentiated, resize, randn(1, 1, 3, 4))


def test_a_lowering_is_reused_only_for_the_same_call():
    whole = torch.arange(3)
    for other in (1, 1.0, True, 2, whole, whole.flip(0).double()):
        compared(torch.mul, whole, other)
    compared(torch.div, whole, 2)
    torch.set_default_dtype(torch.float64)
    try:
        compared(torch.div, whole, 2)
    finally:
        torch.set_default_dtype(torch.float32)
    first, _ = lowered(torch.ops.aten.mul.Tensor, ..., 2)
    for value in first.constants.values():
        value[...] = 7
    assert list(lowered(torch.ops.aten.mul.Tensor, ..., 2)[0].constants.values()) == [2]


def test_a_slice_that_cuts_nothing_here_still_cuts_a_longer_axis():
    assert "Slice" in compared(torch.ops.aten.slice, randn(3), 0, 0, 100)
    assert "Slice" in compared(torch.slice_scatter, randn(3), randn(3), 0, 0, 100)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: (x > 0).sum(1),
        lambda x: (x * 0 + 200).to(torch.uint8).sum(),
        lambda x: (x * (x > 0).float()).sum(1) / (x > -9).sum(),
        lambda x: (x * 9).int() / 2 + x.double().sum(),
        lambda x: (x * 9).long() // -2 + (x * 9).char() % 3,
        lambda x: (x > 0) + (x > 1) * (x < 2),
        lambda x: x.bfloat16() * x.half(),
        lambda x: (x * 0 + 0.1 > 0.1, (x * 0 + 1).clamp(max=0.1) == 0.1),
    ],
)
def test_types_are_promoted_as_pytorch_does(function):
    compared(function, torch.randn(2, 3))


def lowered(op, *args):
    draft = Draft({"x": (3,)}, {"x": "float64"})
    return draft, lower(
        draft, op, tuple(Traced("x", (3,), torch.float64) if a is ... else a for a in args), {}
    )


@pytest.mark.parametrize(
    ("op", "args", "allowed"),
    [
        ("gelu_backward", (..., ...), ()),
        ("deg2rad", (...,), ()),
        ("sinc", (...,), ()),
        ("hardsigmoid", (...,), ()),
        ("logaddexp2", (..., ...), ()),
        ("mse_loss_backward", (..., ..., ..., 1), ()),
        ("linalg_vector_norm", (..., 3), ()),
        ("celu", (..., 0.3), (0.3,)),
    ],
)
def test_no_constant_is_rounded(op, args, allowed):
    draft, _ = lowered(getattr(torch.ops.aten, op).default, *args)
    numbers = {float(value) for value in draft.constants.values() if not value.ndim}
    assert numbers
    assert all(number % 0.5 == 0 for number in numbers - {*allowed})


def test_what_is_missing_is_refused_by_name_and_leaves_no_node():
    library = torch.library.Library("lookalike", "DEF")
    library.define("gelu(Tensor x) -> Tensor")
    with pytest.raises(Unsupported, match=r"^lookalike\.gelu$"):
        lowered(torch.ops.lookalike.gelu.default, ...)
    for name in ("lgamma", "bernoulli", "signbit", "relu_"):
        draft = Draft({"x": (3,)}, {"x": "float64"})
        with pytest.raises(Unsupported, match=rf"^aten\.{name}$"):
            lower(draft, getattr(torch.ops.aten, name).default, (Traced("x", (3,), torch.float64),), {})
        assert not draft.nodes


def test_the_comparison_sees_a_wrong_row(monkeypatch):
    monkeypatch.setattr(aten, "_template", aten._template.__wrapped__)
    monkeypatch.setitem(aten._ROWS, "sin", aten._ROWS["cos"])
    with pytest.raises(AssertionError, match=r"aten\.sin"):
        compared(torch.sin, randn(3))
