"""Remakes the sample reports: python reports/make.py. Data is seeded, and kernels are emulated."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
from ml_dtypes import bfloat16

import exact
from exact import report
from exact.files.atomic import write_atomically
from exact.hopfield.studies import ear
from exact.records import Record
from exact.verify.network.examples import ruler
from exact.verify.theorems import run_theorems

FOLDER = Path(__file__).parent


def normal(seed: int, *shape: int) -> np.typing.NDArray[np.float32]:
    return np.random.RandomState(seed).standard_normal(shape).astype(np.float32)


def network() -> Record:
    recipes = ["float64", "float64,fma", "float32", "bfloat16,accumulate=float32"]
    return exact.compare(*ruler(), recipes, name="a 24-12-6 example network")


def check() -> Record:
    x, w = normal(0, 16, 300).astype(bfloat16), normal(1, 40, 300).astype(bfloat16)
    observed = exact.Layer(w[:, :-1]).forward(x[:, :-1], exact.Floats("bfloat16", accumulate="float32"))
    result: Record = exact.check(exact.Layer(w), x, observed)
    return result


def diff() -> Record:
    w, b, scale = normal(2, 4, 3), normal(3, 4), normal(4, 4)
    before = exact.Net([exact.Layer(w, b), exact.Layer(np.diag(scale))])
    return exact.diff(before, exact.Layer(scale[:, None] * w, b), inputs=normal(5, 8, 3))


REPORTS: dict[str, Callable[[], Record]] = {
    "network": network,
    "check": check,
    "diff": diff,
    "theorems": lambda: run_theorems(["collapse", "hopfield"]),
    "orders": lambda: exact.extremes([2**24, 1, -(2**24), 1], "float32"),
    "sweep": lambda: exact.sweep("sum"),
    "hopfield": ear,
}


def markdown(name: str) -> str:
    return report.render(REPORTS[name](), "markdown")


if __name__ == "__main__":
    for name in REPORTS:
        write_atomically(FOLDER / f"{name}.md", markdown(name))
