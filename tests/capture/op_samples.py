"""Runs PyTorch's own operator samples through capture: `python -m tests.capture.op_samples --help`.

An entry's verdict is the worst of its samples'. `refused` is an ExactError, and `crash` is any other error.
"""

import argparse
import sys
import time
import warnings
from collections import Counter
from functools import partial

import torch
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils._pytree import tree_flatten, tree_leaves, tree_unflatten

import exact
from tests.capture.lowered import Comparing

LEFT_OUT = ("fft", "linalg", "special", "signal", "sparse", "jiterator")
VERDICTS = ("crash", "wrong", "suspect", "overflow", "refused", "inconclusive", "rounding", "no samples")


def entries(dtype, gradients=False, names=()):
    for entry in op_db:
        wanted = {entry.name, entry.full_name} & set(names) if names else not entry.name.startswith(LEFT_OUT)
        dtypes = entry.supported_backward_dtypes if gradients else entry.supported_dtypes
        if wanted and dtype in dtypes("cpu"):
            yield entry


def as_function(entry, sample, gradients):
    """The sample as a function of its tensors, and those tensors."""
    leaves, structure = tree_flatten((sample.input, sample.args, sample.kwargs))
    places = [i for i, leaf in enumerate(leaves) if isinstance(leaf, torch.Tensor)]

    def function(*tensors):
        given = list(leaves)
        for i, tensor in zip(places, tensors, strict=True):
            given[i] = tensor.detach().requires_grad_() if leaves[i].requires_grad else tensor
        first, args, kwargs = tree_unflatten(given, structure)
        if not gradients:
            return entry.op(first, *args, **kwargs)
        with torch.enable_grad():
            results = [y for y in tree_leaves(entry.op(first, *args, **kwargs)) if is_differentiable(y)]
            weights = [(torch.arange(y.numel()) % 7 - 2.5).to(y.dtype).reshape(y.shape) for y in results]
            found = torch.autograd.grad(
                results, list(filter(is_differentiable, given)), weights, allow_unused=True
            )
        return tuple(gradient for gradient in found if gradient is not None)

    return function, tuple(leaves[i].detach() for i in places)


def is_differentiable(x):
    return isinstance(x, torch.Tensor) and x.requires_grad


def by_check(function, args, observed):
    result = exact.check(function, args, observed)
    return result.verdict, getattr(result, "reason", str(result))


def spoiled(function, args, observed):
    """The control: with one element of the first result off, no verdict should be `rounding`."""
    (first, *rest), structure = tree_flatten((observed, None))
    if not isinstance(first, torch.Tensor) or not first.numel() or first.layout != torch.strided:
        return "no samples", ""
    if first.is_complex() or first.dtype == torch.uint64:
        return "no samples", ""
    values = first.detach().flatten().clone()
    place = len(values) // 2
    off = (values.nan_to_num(0, 0, 0).abs().max() + 1) / 8 if first.is_floating_point() else 1
    values[place] = ~values[place] if first.dtype == torch.bool else values[place].nan_to_num(0, 0, 0) + off
    return by_check(function, args, tree_unflatten([values.reshape(first.shape), *rest], structure)[0])


def by_comparison(function, args, observed):
    try:
        with Comparing() as mode:
            function(*args)
    except AssertionError as error:
        return "wrong", str(error)
    return ("refused", ", ".join(sorted(mode.refused))) if mode.refused else ("rounding", "")


def verdicts(entry, dtype, gradients=False, most=None, judge=by_check):
    """For each sample that PyTorch itself runs: its verdict, the reason, and its number."""
    torch.manual_seed(0)
    samples = list(enumerate(entry.sample_inputs("cpu", dtype, requires_grad=gradients)))
    for number, sample in samples[:: -(-len(samples) // most)] if most and samples else samples:
        function, args = as_function(entry, sample, gradients)
        try:
            observed = function(*(x.clone() for x in args))
        except RuntimeError:
            continue
        try:
            yield *judge(function, args, observed), number
        except exact.ExactError as error:
            yield "refused", str(error), number
        except Exception as error:
            yield "crash", repr(error), number


def worst(found):
    return min(found, key=lambda each: VERDICTS.index(each[0]), default=("no samples", "", 0))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="entries, such as add or nn.functional.gelu; all by default")
    parser.add_argument("--dtype", default="float32", type=partial(getattr, torch))
    parser.add_argument("--gradients", action="store_true", help="judge each entry's gradients")
    parser.add_argument("--samples", type=int, help="at most this many of each entry, evenly spread")
    parser.add_argument("--quick", action="store_true", help="compare each operator in float64, not by check")
    parser.add_argument(
        "--spoil", action="store_true", help="a control: spoil each result, and list what passes"
    )
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    judge = by_comparison if options.quick else spoiled if options.spoil else by_check
    counts, expected = Counter(), ("wrong", "suspect") if options.spoil else ("rounding",)
    for entry in entries(options.dtype, options.gradients, options.names):
        found = list(verdicts(entry, options.dtype, options.gradients, options.samples, judge))
        verdict, reason, number = worst(found)
        counts[verdict] += 1
        if verdict not in expected:
            share = f"{sum(each[0] == verdict for each in found)}/{len(found)}"
            print(
                f"{verdict} {entry.full_name} ({share}, sample {number}): {' '.join(reason.split()):.300}",
                flush=True,
            )
    print(f"{counts.total()} entries: {dict(counts.most_common())}, in {time.process_time():.0f} s of CPU")
    return int(bool(counts["rounding" if options.spoil else "wrong"] or counts["crash"]))


if __name__ == "__main__":
    sys.exit(main())
