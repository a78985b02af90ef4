import numpy as np
import pytest

import exact
from exact import ExactError, Quantized, Scheme, report
from exact.testing import assert_rounding
from tests.quantization import peers
from tests.quantization.test_scheme import conventions, sample

X = sample(np.random.default_rng(1), (64, 256), "bfloat16", False)


def test_ties_away_from_zero_are_wrong_by_the_tie_rule():
    blocks = X.astype(np.float32).reshape(-1, 32)
    scales = 2 ** (np.floor(np.log2(np.abs(blocks).max(1, keepdims=True))) - 2)
    grid = np.float32([0, 0.5, 1, 1.5, 2, 3, 4, 6])
    sizes = grid[np.searchsorted((grid[1:] + grid[:-1]) / 2, np.abs(blocks) / scales, "right")]
    result = exact.check(Scheme("mxfp4"), X, (np.sign(blocks) * sizes * scales).reshape(X.shape))
    assert (result.verdict, result.causes) == ("wrong", ("tie rule",))
    assert result.convention == "mxfp4,rounding=nearest-away" and not result.libraries and not result.alike
    assert "nearest-away" in str(result) and report.loads(report.render(result, "json")) == result


@pytest.mark.parametrize(
    ("library", "scheme"), [c for c in conventions() if c.values[1].name[2:6] not in ("fp6_", "fp8_")]
)
def test_a_library_is_named_from_its_output_alone(library, scheme):
    x = X[:2] if library == "gfloat" else X
    observed = peers.quantize(library, scheme, x)
    result = exact.check(Scheme(scheme.name), x, observed)
    assert library in result.libraries
    assert (Scheme(result.convention).quantize(x) == observed).all()


@pytest.mark.parametrize(
    ("asked", "options", "causes"),
    [
        ("mxfp4", "scale=ceil,rounding=toward-zero", ("scale rule", "rounding mode")),
        ("mxfp4", "block=32x1", ("block axis",)),
        ("mxfp4", "block=16,scale=rceil", ("scale rule", "block size")),
        ("int8,block=row", "block=column", ("block axis",)),
        ("int4,block=32", "division=reciprocal", ("reciprocal",)),
        ("q8_0", "codes_from=stored", ("scale format",)),
        ("fp8", "element=float8_e4m3fnuz", ("element format",)),
        ("nvfp4", "global_scale=none", ("global scale",)),
    ],
)
@pytest.mark.parametrize("decode", [lambda q: q, lambda q: q.round("float32")], ids=["codes", "floats"])
def test_the_change_is_named(asked, options, causes, decode):
    made = Scheme(asked, **dict(option.split("=") for option in options.split(",")))
    result = exact.check(Scheme(asked), X, decode(made.quantize(X)))
    assert (result.verdict, result.convention, result.causes) == ("wrong", str(made), causes)
    assert assert_rounding(made, X, decode(made.quantize(X))).verdict == "equal"


def test_one_wrong_element_is_found_and_no_convention_is_named():
    observed = Scheme("mxfp4").quantize(X).round("float32")
    for value in -observed[40, 7], np.nan:
        observed[40, 7] = value
        result = exact.check(Scheme("mxfp4"), X, observed)
        assert (result.verdict, result.differing, result.examples[0].index) == ("wrong", 1, (40, 7))
        assert result.convention is None and not result.libraries and "No known convention" in str(result)


def test_zeros_are_put_down_to_no_convention():
    assert exact.check(Scheme("fp8"), X, np.zeros(X.shape)).convention is None
    assert exact.check(Scheme("int8"), 3, Scheme("int8").quantize(3))


def test_data_without_ties_cannot_tell_tie_rules_apart():
    x = sample(np.random.default_rng(1), (8, 64), "float32", False)
    result = exact.check(Scheme("mxfp4"), x, Scheme("mxfp4,rounding=nearest-away").quantize(x))
    assert result and result.alike == ("rounding=nearest-away", "rounding=nearest-zero")
    assert result.libraries == ("gfloat", "torchao FLOOR", "gguf") and "also fits" in str(result)


def test_decoding_may_round_but_only_as_declared():
    q = Scheme("nvfp4").quantize(X[:8])
    steps = q.codes.astype("bfloat16") * q.spread(q.scales.astype("f4") * np.float32(q.global_scale)).astype(
        "bfloat16"
    )
    assert exact.check(Scheme("nvfp4"), X[:8], steps).decoded == "multiplied out in bfloat16"
    widened = X[:8].astype("f4"), steps.astype("f4")
    assert not exact.check(Scheme("nvfp4"), *widened) and exact.check(Scheme("nvfp4"), *widened, "bfloat16")


def test_agreement_that_shows_nothing_is_inconclusive():
    for scheme, x in ("mxfp4", np.zeros(32)), ("mxfp4", np.zeros(0)), ("int16", X):
        assert (
            exact.check(Scheme(scheme), x, Scheme(scheme).quantize(x).round("bfloat16")).verdict
            == "inconclusive"
        )


def test_scales_pass_as_calibrated_only_when_that_is_said():
    static = Scheme("uint8").quantize(X, scales=np.float32(0.02), zeros=100)
    assert exact.check(Scheme("uint8"), X, static).causes == ("calibrated scales",)
    assert exact.check(Scheme("uint8"), X, static, calibrated="scales")
    assert not exact.check(Scheme("uint8"), X, Quantized(static.codes, 0.0201, 100), calibrated="scales")
    shared = Scheme("nvfp4").quantize(X, global_scale=np.float32(0.003))
    assert exact.check(Scheme("nvfp4"), X, shared).causes == ("calibrated global scale",)
    assert exact.check(Scheme("nvfp4"), X, shared, calibrated="global_scale")
    q = Scheme("nvfp4").quantize(X)
    inverted = Quantized(q.codes, q.scales, global_scale=1 / q.global_scale)
    assert exact.check(Scheme("nvfp4"), X, inverted).causes == ("stored scales",)


@pytest.mark.parametrize(
    ("observed", "options", "words"),
    [
        (..., {}, "give what the quantizer made"),
        (X.T, {}, "observed has shape"),
        (X.astype(np.int8), {}, "may be codes"),
        (X, {"atol": 1}, "bit for bit"),
        (X, {"calibrated": "scales"}, "give that as a Quantized"),
    ],
)
def test_bad_input_is_refused(observed, options, words):
    with pytest.raises(ExactError, match=words):
        exact.check(Scheme("int8"), X, observed, **options)


def test_the_command_line(cli):
    np.save("x.npy", X.astype(np.float32))
    np.save("y.npy", Scheme("mxfp4,scale=even").quantize(X).round("float32"))
    wrong = cli("check", "mxfp4", "x.npy", "y.npy", "-o", "check.html")
    assert wrong.exit_code == 1 and "torchao EVEN, compressed-tensors" in wrong.output
    assert cli("check", "mxfp4,scale=even", "x.npy", "y.npy").exit_code == 0
    assert cli("check", "mxfp4", "x.npy").exit_code == 2
