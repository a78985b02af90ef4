"""A slice of the survey in op_samples.py: mostly the entries that the table has formulas of its own for."""

import pytest

torch = pytest.importorskip("torch")
pytest.importorskip("expecttest")

import exact  # noqa: E402
from tests.capture.op_samples import by_check, by_comparison, entries, spoiled, verdicts  # noqa: E402

pytestmark = pytest.mark.filterwarnings("ignore")

VALUES = """
    addbmm atan2 bucketize cummax diagonal_scatter div fmax histc index_put index_reduce logaddexp2
    logcumsumexp logit median nan_to_num nanmedian nonzero_static put renorm roll round searchsorted var
    nn.functional.adaptive_max_pool2d nn.functional.bilinear nn.functional.cross_entropy
"""
GRADIENTS = """
    cdist unfold _upsample_bilinear2d_aa nn.functional.adaptive_avg_pool2d nn.functional.avg_pool2d
    nn.functional.batch_norm nn.functional.conv1d nn.functional.conv_transpose1d nn.functional.gelu
    nn.functional.group_norm nn.functional.interpolate.bicubic nn.functional.interpolate.nearest
    nn.functional.pad.replicate nn.functional.selu nn.functional.smooth_l1_loss
"""


def found(name, dtype, gradients, judge, most=3):
    chosen = entries(dtype, gradients, [name])
    return [each for entry in chosen for each in verdicts(entry, dtype, gradients, most, judge)]


def assert_all(expected, results):
    assert results
    assert [each for each in results if each[0] != expected] == []


@pytest.mark.parametrize("name", VALUES.split() + GRADIENTS.split())
def test_each_lowering_computes_what_pytorch_does(name):
    assert_all("rounding", found(name, torch.float64, name in GRADIENTS.split(), by_comparison))


@pytest.mark.parametrize("name", ["sin", "cumsum", "argmax", "nn.functional.layer_norm"])
def test_check_passes_pytorch_and_not_a_spoiled_result(name):
    assert_all("rounding", found(name, torch.float32, False, by_check, 1))
    ((verdict, _, _),) = found(name, torch.float32, False, spoiled, 1)
    assert verdict in ("wrong", "suspect")


def test_the_rest_is_refused_by_name():
    ((verdict, reason, _),) = found("lgamma", torch.float32, False, by_check, 1)
    assert verdict == "refused"
    assert "aten.lgamma" in reason


def test_nan_may_fill_places_that_are_not_read():
    def function(x):
        return torch.where(x > 0, x, torch.tensor(torch.nan)).nansum()

    assert exact.load(function, example=torch.ones(2)).forward([3, -1]) == 3


def test_ranges_of_floats_may_round_in_their_own_type():
    def function(x):
        return torch.logspace(x[0], 1.2, 40, 5.0), torch.arange(0.3, 4, 0.1) * x[1]

    x = torch.tensor([4.3, 1])
    assert exact.check(function, x, function(x)).verdict == "rounding"


def test_the_norm_of_one_number_rounds_like_any_other():
    x = torch.tensor(8.478373527526855)
    assert exact.check(lambda x: x.norm(3, 0), x, x.norm(3, 0)).verdict == "rounding"
