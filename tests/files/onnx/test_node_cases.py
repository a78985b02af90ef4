"""ONNX's own test cases, for every operator that is listed as supported."""

import warnings
from functools import cache


@cache
def cases():
    from onnx.backend.test.case.node import collect_testcases

    with warnings.catch_warnings(action="ignore"):
        return collect_testcases()
