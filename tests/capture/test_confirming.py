"""Fresh inputs are new, and stay within the example's range."""

import ml_dtypes
import numpy as np
import pytest

from exact.capture.confirming import are_close, redraw


@pytest.mark.parametrize("dtype", [np.float64, np.float16, ml_dtypes.bfloat16, ml_dtypes.float8_e5m2])
@pytest.mark.parametrize("count", [8, 2**16 + 3])
def test_floats_are_redrawn_in_place_and_a_mask_stays(dtype, count):
    x = np.resize([-np.inf, 2, 64, np.nan], (2, count)).astype(dtype).T
    before = x.astype(float)
    redraw(x, np.random.default_rng(0))
    after, finite = x.astype(float), np.isfinite(before)
    np.testing.assert_array_equal(after[~finite], before[~finite])
    assert 2 <= after[finite].min() < after[finite].max() <= 64
    assert (after[finite] != before[finite]).mean() > 0.7


def test_integers_are_redrawn_only_on_request():
    x, rng = np.arange(-20, 20, dtype=np.int8), np.random.default_rng(0)
    redraw(x, rng)
    assert x.tolist() == list(range(-20, 20))
    redraw(x, rng, integers=True)
    assert x.tolist() != list(range(-20, 20)) and -20 <= x.min() <= x.max() < 20


def test_results_are_close_by_a_share_of_the_largest_finite_one():
    real = np.array([100, 1, np.inf, np.nan])
    assert are_close(real + 0.5, real, 0.01) and not are_close(real + 2, real, 0.01)
    assert not are_close(np.nan_to_num(real), real, 0.01) and not are_close(real[None], real, 0.01)
