"""Runs ONNX's own node cases. `python -m tests.files.onnx.node_cases` runs and counts them all."""

import re
import sys
import warnings
from functools import cache

import numpy as np
from onnx import TensorProto, helper, numpy_helper

import exact

NEED_MORE_THAN_FLOAT64 = "logsoftmax_small_log_probability|sce_small_loss"
"""log(1 + 4e-18), which float64 evaluates to 0. These run exactly only."""
ROUNDED_TIE = "dynamicquantizelinear(_expanded)?$"
"""A quotient is −127.5 exactly, and the answer has the side that float32 gives. These run in float32 only."""
UNDEFINED_OUT_OF_RANGE = "cast(like)?_FLOAT(16)?_to_U?INT[24]"
"""Whole numbers. ONNX leaves those out of range undefined, and its answers differ by release of ml_dtypes."""


@cache
def collected():
    from onnx.backend.test.case.node import collect_testcases

    with warnings.catch_warnings(action="ignore"):
        cases = collect_testcases()
    for case in cases:
        if not case.model.graph.input:  # a network has an input
            case.model.graph.input.append(helper.make_tensor_value_info("unused", TensorProto.FLOAT, [1]))
    return cases


def arrays(values):
    """Integers of under 8 bits are held as int8."""
    given = (numpy_helper.to_array(v) if isinstance(v, TensorProto) else np.asarray(v) for v in values)
    return [v.astype(np.int8) if re.fullmatch("u?int[24]", v.dtype.name) else v for v in given]


def loaded(case):
    """The network, or None if it is refused for an operator or a type that the message names."""
    try:
        return exact.load(case.model)
    except exact.ExactError as error:
        if re.search("unsupported operators|is not a tensor", str(error)):
            return None
        raise


def run(case, net):
    """Exactly where all is finite, and under a recipe."""
    xs, ys = map(arrays, case.data_sets[0])
    x = dict(zip(net.graph.inputs, xs or [np.zeros(1)], strict=True))
    if re.search(ROUNDED_TIE, case.name):
        return compare(case, net.forward(x, exact.Floats("float32")), ys, np.ndarray.astype)
    exactly_only = re.search(NEED_MORE_THAN_FLOAT64, case.name)
    if exactly_only or all(np.isfinite(v).all() for v in (*xs, *ys)):
        compare(case, net.forward(x), ys, lambda got, dtype: got.round(dtype.name))
    if not exactly_only:
        compare(case, net.forward(x, exact.Floats("float64")), ys, np.ndarray.astype)


def compare(case, results, expected, rounded):
    for got, want in zip(results.values() if isinstance(results, dict) else [results], expected, strict=True):
        assert got.shape == want.shape, case.name
        if re.search(UNDEFINED_OUT_OF_RANGE, case.name):
            in_range = arrays(case.data_sets[0][0])[0] == want
            np.testing.assert_array_equal(got, want * in_range, case.name, strict=True)
        elif want.dtype.kind in "biu":
            np.testing.assert_array_equal(got, want, case.name, strict=True)
        else:
            rtol = 2**-6 if want.dtype.name == "bfloat16" else case.rtol  # as in ONNX's own runner
            with np.errstate(over="ignore"):
                got, want = rounded(got, want.dtype).astype(float), want.astype(float)
            np.testing.assert_allclose(got, want, rtol, case.atol, err_msg=case.name)


def main(pattern=""):
    cases, refused, failed = [case for case in collected() if re.search(pattern, case.name)], 0, 0
    for case in cases:
        try:
            if net := loaded(case):
                run(case, net)
            refused += net is None
        except (AssertionError, exact.ExactError) as error:
            failed += 1
            print(f"{case.name}: {' '.join(str(error).split()):.200}")
    passed = len(cases) - refused - failed
    print(f"Of {len(cases):,} cases, {passed:,} pass, {failed} fail and {refused} are refused.")
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
