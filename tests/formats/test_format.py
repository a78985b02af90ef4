import ml_dtypes
import numpy as np
import pytest
from hypothesis import given

from exact import ExactError, Format, LimitError
from exact.formats import FORMATS
from tests.formats.oracle import formats


@pytest.mark.parametrize("name", sorted(set(FORMATS) - {"tf32"}))
def test_standard_formats_agree_with_finfo(name):
    format = Format.of(name)
    info = ml_dtypes.finfo(format.dtype)
    assert (format.precision, format.emin) == (info.nmant + 1, info.minexp)
    assert (format.largest, format.smallest) == (float(info.max), float(info.smallest_subnormal))
    assert Format.of(format.dtype) is Format.of(format.dtype.type) is format


@given(formats)
def test_a_name_gives_its_format_back(format):
    for variant in (format, format.variant(subnormals=False), format.variant(overflow="saturate")):
        assert Format.of(variant.name) == variant
        assert variant.holds(variant)


def test_a_custom_format_has_one_name():
    assert Format.of("e8m7") == Format.custom(8, -126, 127) == Format.of("bfloat16")
    assert Format.custom(8, -14, 15).name == "e5m7"
    assert Format.custom(8, -10, 20, subnormals=False, overflow="nan").name == "p8emin-10emax20+ftz+nan"
    assert Format.of("e4m3").largest == 240 and Format.of("float8_e4m3fn").largest == 448


@pytest.mark.parametrize(
    "bad",
    ["float33", "", "e5m0", "float32+fast", "float4_e2m1fn+nan", "p8emin5emax4", np.int32, None, 3, object],
)
def test_unknown_formats_are_refused(bad):
    with pytest.raises(ExactError):
        Format.of(bad)


@pytest.mark.parametrize("name", ["e15m63", "e5m53", "p8emin-2000emax0", "e99m2"])
def test_formats_beyond_float64_are_past_the_limit(name):
    with pytest.raises(LimitError, match="float64"):
        Format.of(name)
