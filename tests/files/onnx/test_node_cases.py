"""ONNX's own test cases, for every operator that is listed as supported: exactly, and under a recipe."""

import copy
import re
import warnings
from collections import defaultdict

import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper

import exact
from exact.files.onnx.opsets import SUPPORTED
from exact.nets.evaluate import evaluate
from exact.nets.operators.operands import is_discrete

REFUSED = r"training_dropout|equal_string|identity_(sequence|opt)|cast(like)?_.*(FLOAT[864]E|INT[42])"
"""Random results, values that are no numbers, and quantising casts: docs/models.md lists them."""
NEED_MORE_THAN_FLOAT64 = "logsoftmax_small_log_probability"
"""log(1 + 4e-18), which float64 evaluates to 0. These run exactly only."""


@pytest.fixture(scope="module")
def cases():
    from onnx.backend.test.case.node import collect_testcases

    found = defaultdict(list)
    with warnings.catch_warnings(action="ignore"):
        for case in collect_testcases():
            if "expanded" not in case.name:
                found[case.model.graph.node[0].op_type].append(case)
    return found


def arrays(values):
    return [numpy_helper.to_array(v) if isinstance(v, TensorProto) else np.asarray(v) for v in values]


@pytest.mark.parametrize("op", SUPPORTED)
def test_onnx_node_cases(op, cases):
    if not cases[op]:
        pytest.skip(f"the installed onnx has no case for {op}")
    for case in cases[op]:
        if re.search(REFUSED, case.name):
            with pytest.raises(exact.ExactError, match=r"unsupported|not a tensor"):
                exact.load(case.model)
            continue
        xs, ys = map(arrays, case.data_sets[0])
        if not xs:  # a network has an input
            case.model.graph.input.append(helper.make_tensor_value_info("unused", TensorProto.FLOAT, [1]))
            xs = [np.zeros(1)]
        net = exact.load(case.model)
        x = dict(zip(net.graph.inputs, xs, strict=True))
        if all(np.isfinite(v).all() for v in (*xs, *ys)):
            compare(case, net.forward(x), ys, lambda got, dtype: got.round(dtype.name))
        if NEED_MORE_THAN_FLOAT64 not in case.name:
            compare(case, net.forward(x, exact.Floats("float64")), ys, np.ndarray.astype)


@pytest.mark.parametrize(
    "op", [op for op in SUPPORTED if op not in ("Range", "Resize")]
)  # inputs set their sizes
def test_samples_and_constants_change_nothing(op, cases):
    """Two samples at once give what each gives alone, whichever inputs are constants instead."""
    floats = exact.Floats("float64")
    for case in (case for case in cases[op] if not re.search(REFUSED, case.name)):
        xs = arrays(case.data_sets[0][0])
        for kept in (
            range(len(xs)) if all(np.isfinite(x).all() for x in xs) and "empty_set" not in case.name else ()
        ):
            whole, model = exact.load(case.model).graph, copy.deepcopy(case.model)
            names = list(whole.inputs)
            others = (numpy_helper.from_array(x, names[i]) for i, x in enumerate(xs) if i != kept)
            model.graph.initializer.extend(others)
            pair = [xs[kept], xs[kept] if is_discrete(xs[kept]) else xs[kept] * 2]
            together = evaluate(
                exact.load(model).graph, {names[kept]: lifted(np.stack(pair), floats)}, floats
            )
            for i, x in enumerate(pair):
                given = {
                    name: lifted((x if j == kept else xs[j])[None], floats) for j, name in enumerate(names)
                }
                for both, alone in zip(together, evaluate(whole, given, floats), strict=True):
                    both = both if is_discrete(both) else floats.store(both)
                    alone = alone if is_discrete(alone) else floats.store(alone)
                    np.testing.assert_array_equal(both[i % len(both)], alone[0], case.name, strict=True)


def lifted(x, floats):
    return x if is_discrete(x) else floats.lift(x)


def compare(case, results, expected, rounded):
    for got, want in zip(results.values() if isinstance(results, dict) else [results], expected, strict=True):
        assert got.shape == want.shape, case.name
        if want.dtype.kind in "biu":
            np.testing.assert_array_equal(got, want, case.name, strict=True)
        else:
            rtol = 2**-6 if want.dtype.name == "bfloat16" else case.rtol  # as in ONNX's own runner
            with np.errstate(over="ignore"):
                got, want = rounded(got, want.dtype).astype(float), want.astype(float)
            np.testing.assert_allclose(got, want, rtol, case.atol, err_msg=case.name)


def test_the_manual_lists_what_is_supported(request):
    page = (request.config.rootpath / "docs/models.md").read_text()
    table = page.split("## ONNX operators")[1].split("\n\n")[1]
    assert sorted(re.findall(r"`(\w+)`", table)) == SUPPORTED
