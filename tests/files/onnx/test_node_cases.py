"""ONNX's own test cases, for every operator that is listed as supported: exactly, and under a recipe."""

import copy
import re
from collections import defaultdict

import numpy as np
import pytest
from onnx import defs, helper, numpy_helper

import exact
from exact.files.onnx.opsets import SUPPORTED
from exact.nets.evaluate import evaluate
from exact.nets.operators.operands import is_discrete
from tests.files.onnx.node_cases import arrays, collected, loaded, run

REFUSED = r"training_dropout|equal_string|identity_(sequence|opt)|cast(like)?_.*E8M0"
"""Random results, values that are no numbers, and the E8M0 type: docs/models.md lists them."""
BY_FUNCTION = [
    "CausalConvWithState", "Celu", "CenterCropPad", "GeGLU", "GroupedMatMul", "MeanVarianceNormalization",
    "NegativeLogLikelihoodLoss", "ReduceLogSum", "Shrink", "SoftmaxCrossEntropyLoss", "SpaceToDepth",
    "SwiGLU", "ThresholdedRelu", "Mish", "HannWindow",
]  # fmt: skip
SIZED_BY_INPUTS = ("Compress", "OneHot", "Range", "Resize", "Upsample")


@pytest.fixture(scope="module")
def cases():
    found = defaultdict(list)
    for case in collected():
        found["expanded" if "expanded" in case.name else case.model.graph.node[0].op_type].append(case)
    return found


@pytest.mark.parametrize("op", SUPPORTED + BY_FUNCTION)
def test_onnx_node_cases(op, cases):
    if not cases[op]:
        pytest.skip(f"the installed onnx has no case for {op}")
    for case in cases[op]:
        net = loaded(case)
        assert (net is None) == bool(re.search(REFUSED, case.name)), case.name
        if net:
            run(case, net)


@pytest.mark.parametrize("op", [op for op in SUPPORTED if op not in SIZED_BY_INPUTS])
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
            types = [helper.tensor_dtype_to_np_dtype(v.type.tensor_type.elem_type) for v in model.graph.input]
            typed = (x.astype(dtype) for x, dtype in zip(xs, types, strict=False))  # int4 is held as int8
            others = (numpy_helper.from_array(x, names[i]) for i, x in enumerate(typed) if i != kept)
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


def test_the_manual_lists_what_is_supported(request):
    page = (request.config.rootpath / "docs/models.md").read_text()
    table = page.split("## ONNX operators")[1].split("\n\n")[1]
    assert sorted(filter(defs.has, re.findall(r"`(\w+)`", table))) == SUPPORTED
