import pytest

torch = pytest.importorskip("torch")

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
