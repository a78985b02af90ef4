"""The 39 ACAS Xu instances of VNN-COMP 2021 on networks 1_1 to 1_9, files read included. We cover the reals
and every order in float32. Marabou 2.0 covers the reals, with its default options. It is stopped after 20 s
of CPU time on each instance, so the speed-up is a lower bound. `MARABOU_PYTHON` names its interpreter.
"""

import os

from tests.benchmarks.harness import Case, data
from tests.verify.certify.acasxu import ANSWERS, marabou, ours

LIMIT = 20


def all_ours():
    assert {instance: ours(instance, "float32")[0] for instance in ANSWERS} == ANSWERS


def cases():
    if not data():
        return
    python = os.environ.get("MARABOU_PYTHON")
    theirs = (lambda: [marabou(python, instance, LIMIT) for instance in ANSWERS]) if python else None
    yield Case("`certify`: ACAS Xu, properties 1 to 7", all_ours, "Marabou", theirs, target=10, main=True)
