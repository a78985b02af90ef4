import pickle
import re
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import exact
from exact import ExactError, Quantized, Scheme
from exact.quantization.libraries import LIBRARIES
from exact.quantization.settings import CHOICES, SCHEMES
from tests.quantization import oracle, peers

NAMES = [
    *(name for name in SCHEMES if not name.startswith(("int", "uint"))),
    "int4",
    "int8",
    "uint7",
    "uint4",
    "uint8",
]


def sample(rng, shape, dtype, heavy):
    if heavy:
        return (rng.standard_t(2, shape) * np.exp(rng.normal(size=(shape[0], 1)))).astype(dtype)
    return rng.normal(size=shape).astype(dtype)


@st.composite
def schemes(draw):
    name = draw(st.sampled_from([*NAMES, "int3", "uint7"]))
    keys = draw(st.lists(st.sampled_from(list(CHOICES)), max_size=3, unique=True))
    options = {key: draw(st.sampled_from([c for c in CHOICES[key] if c != "float16"])) for key in keys}
    block = draw(st.sampled_from([4, 5, (2, 3), "row", "column", "tensor", "channel"]))
    try:
        return Scheme(name, block=block, **options)
    except ExactError:
        assume(False)


@settings(max_examples=max(100, settings().max_examples))
@given(schemes(), st.integers(0, 2**32), st.sampled_from(["float32", "bfloat16", "float64"]), st.booleans())
def test_every_setting_follows_its_definition(scheme, seed, dtype, ties):
    rng = np.random.default_rng(seed)
    x = sample(rng, (3, 9), dtype, True)
    if ties:  # also blocks of zeros, and two extremes of opposite sign
        x = (rng.integers(-14, 15, x.shape) / 4 * rng.integers(0, 2, (3, 1))).astype(dtype)
    q = scheme.quantize(x)
    assert q.tolist() == oracle.quantize(scheme, x, q.block).tolist()
    assert Scheme(str(scheme)) == scheme == pickle.loads(pickle.dumps(scheme))


def conventions():
    for row in LIBRARIES:
        for name in (name for name in NAMES if re.fullmatch(row.schemes, name)):
            scheme = Scheme(",".join(filter(None, [name, row.options])))
            whole = row.library.endswith(("static", "Linear", "range"))
            scheme = Scheme(scheme, block=32) if scheme.block == "tensor" and not whole else scheme
            yield pytest.param(row.library, scheme, id=f"{row.library} {scheme}")


@pytest.mark.parametrize(("library", "scheme"), list(conventions()))
def test_libraries_agree_bit_for_bit(library, scheme):
    rng = np.random.default_rng(0)
    shape = (2, 128) if library == "gfloat" else (64, 256)
    for dtype, heavy in ("float32", False), ("float32", True), ("bfloat16", False), ("bfloat16", True):
        x = sample(rng, shape, dtype, heavy)
        theirs, ours = peers.quantize(library, scheme, x), scheme.quantize(x)
        assert (exact.array(theirs) == ours).all()
        if isinstance(theirs, Quantized):
            assert (theirs.scales.astype(float) == ours.scales.astype(float)).all()
            assert (theirs.codes.astype(float) == ours.codes.astype(float)).all()


def test_the_documented_corners():
    under = np.full(32, np.nextafter(np.float32(1024), np.float32(0)))
    assert Scheme("mxfp4").quantize(under).scales == 128
    assert Scheme("mxfp4,log2=float32").quantize(under).scales == 256
    tiny = Scheme("mxfp4").quantize(np.full(32, 2.0**-126, np.float32))
    assert tiny.scales == 2.0**-127 and (tiny == 2.0**-126).all()
    assert Scheme("q8_0").quantize(np.float32([1e9])).item() == 127 * 65504
    assert Scheme("q4_0").quantize(np.float32([1e-44, 0])).tolist() == [0, 0]
    for name in NAMES:
        assert not Scheme(name).quantize(np.zeros((2, 40))).sign().any()
        assert Scheme(name).quantize(np.zeros((0, 3))).shape == (0, 3)


def test_exact_numbers_are_rounded_once():
    assert Scheme("mxfp4").quantize([4, Fraction(5, 4) + Fraction(1, 10**30)]).tolist() == [4, 1.5]
    assert Scheme("uint32,working=float64").quantize([0, 7, 2**32 - 1], scales=1, zeros=0).codes.tolist() == [
        0,
        7,
        2**32 - 1,
    ]


def test_work_that_is_spread_is_the_same():
    x = sample(np.random.default_rng(0), (600, 1000), "bfloat16", True)
    whole = Scheme("uint4", block=(3, 70)).quantize(x)
    assert (whole[591:] == Scheme("uint4", block=(3, 70)).quantize(x[591:])).all()


def test_calibrated_scales_replace_the_rule():
    assert Scheme("int8").quantize([1.25, -0.75, 900], scales=0.5).codes.tolist() == [2, -2, 127]
    assert Scheme("uint8").quantize([1.25, -9], scales=0.5, zeros=3).tolist() == [1, -1.5]
    q = Scheme("nvfp4").quantize([6, 3], global_scale=0.25)
    assert (q.scales.item(), q.global_scale, q.tolist()) == (4, 0.25, [6, 3])


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: Scheme("mxfp5"), "is not a scheme; use mxfp8_e4m3"),
        (lambda: Scheme("mxfp4,ties=away"), "not an option"),
        (lambda: Scheme("mxfp4", scale="amax"), "e8m0 holds powers of two"),
        (lambda: Scheme("fp8", scale="range"), "need an integer element"),
        (lambda: Scheme("fp8", element="e4m3"), "write float8_e4m3fn"),
        (lambda: Scheme("fp8,least_amax=nan"), "give a number"),
        (lambda: Scheme("int8").quantize(np.array([1, -np.nan])), r"x: at \[1\]: nan"),
        (lambda: Scheme("int8").quantize([1e300]), "overflows float32"),
        (lambda: Scheme("uint8").quantize([1], scales=1), "give zeros="),
        (lambda: Scheme("int8").quantize([1], global_scale=2), "only to a scheme that has one"),
    ],
)
def test_bad_input_is_refused(make, words):
    with pytest.raises(ExactError, match=words):
        make()
