"""python -m tests.verify.certify.deviations [NETWORK...]: the figures in docs/certify.md, on ACAS Xu."""

import sys

import numpy as np

import exact
from exact.verify.bounds import Bounds
from exact.verify.certify.problem import Problem
from tests.benchmarks.harness import data

SECONDS, SAMPLES = 20, 10_000
FLOATS = exact.Floats("float32")


def sampled(net, claim):
    problem = Problem.of(net, claim)
    x = np.random.default_rng(0).uniform(*problem.cases[0].ends, (SAMPLES, 5)).astype(np.float32)
    return x, np.abs(problem.flat.forward(x, FLOATS) - problem.flat.forward(x, exact.Floats("float64"))).max()


def main(names):
    folder = data() / "acasxu"
    for name in names:
        net = exact.load(folder / f"ACASXU_run2a_{name}_batch_2000.onnx")
        for claim in folder / "prop_3.vnnlib", folder / "prop_4.vnnlib":
            (x, worst), error = (
                sampled(net, claim),
                exact.largest_error(net, FLOATS, claim, time_limit=SECONDS),
            )
            print(
                f"{name} {claim.stem}: bound {error.bound:.3g} after {error.boxes:,} boxes; "
                f"{error.bound / worst:.0f}× sampled {worst:.3g}, {error.bound / error.found:.0f}× found"
            )
        plain, ends = (
            net.forward(x[:20], Bounds(FLOATS)),
            exact.extremes(net, FLOATS, x[:20], searches=0).enclosure,
        )
        print(
            f"{name}: points are {np.median((plain.upper - plain.lower) / (ends[1] - ends[0])):.0f}× tighter"
        )
        half = net.stored(exact.Floats("float16"))
        for limit in "0.05", None:
            found = exact.largest_difference(
                net, half, folder / "prop_1.vnnlib", at_most=limit, time_limit=SECONDS
            )
            print(
                f"{name} in float16: bound {found.bound:.3g}, found {found.found:.3g}, {found.seconds:.1f} s"
            )


if __name__ == "__main__":
    main(sys.argv[1:] or ["1_1"])
