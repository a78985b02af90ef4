"""Runs banks of honest and faulty function kernels through `check`, and through three rules in common use.

`python -m tests.verify.edits.bank [kernels | more_kernels] [--seed N]` prints the counts in docs/check.md.
A fault is *plain* if its error is over four times the greatest that an honest kernel makes on the same data.
"""

import argparse
import importlib
import logging
import time
import zlib
from collections import Counter
from collections.abc import Callable
from copy import copy
from dataclasses import dataclass

import torch

import exact
from exact.verify.reference import Reference

FORMATS = ("float32", "bfloat16", "float16")


@dataclass(frozen=True)
class Kind:
    name: str
    reference: Callable
    arguments: Callable
    """From a dtype."""
    honest: list
    """The reference itself, run eagerly, is one more."""
    faults: list
    """The names that are right for the cause, parted by |; the kernel; and the formats, unless it is all."""

    def drawn(self, format, seed):
        torch.manual_seed(zlib.crc32(f"{self.name} {format} {seed}".encode()))
        return self.arguments(getattr(torch, format))

    def trials(self, format, args):
        """(label, right causes, result). A fault that changes no bit of an honest result is none."""
        honest = [kernel(*args) for kernel in (self.reference, *self.honest)]
        yield from ((f"honest {i}", (), result) for i, result in enumerate(honest))
        for i, (causes, kernel, *formats) in enumerate(self.faults):
            if all(format in some for some in formats):
                result = kernel(*args)
                if not any(torch.equal(result, each) for each in honest):
                    yield f"fault {i}", tuple(causes.split("|")), result


def error(result, true):
    return (result.double() - true).abs().nan_to_num(torch.inf).max().item()


def peers(result, eager, true):
    """Whether each rule passes the result."""
    from torch._dynamo.utils import same

    try:
        torch.testing.assert_close(result, eager)
        close = True
    except AssertionError:
        close = False
    return {
        "`assert_close` against eager": close,
        "`torch._dynamo.utils.same`": bool(same(eager, result, true, log_error=lambda *_: None)),
        "At most twice the eager error": error(result, true) <= 2 * error(eager, true),
    }


def run(kind, format, seed, counts, verbose):
    args = kind.drawn(format, seed)
    net, trials = exact.load(kind.reference, example=args), list(kind.trials(format, args))
    true = torch.as_tensor(net.forward(args, Reference()))
    usual = max(error(result, true) for _, causes, result in trials if not causes)
    for label, causes, result in trials:
        start = time.process_time()
        found = exact.check(net, args, result)
        assert found.verdict == copy(found).verdict, f"{label} passes the screen alone"
        group = "honest" if not causes else "plain" if error(result, true) > 4 * usual else "subtle"
        passes = {
            "`exact.check`": found.verdict == "rounding" or (bool(causes) and found.verdict == "inconclusive")
        }
        passes |= peers(result, trials[0][2], true)
        first = bool(found.causes) and found.causes[0] in causes and not found
        counts.update([group, *((rule, group) for rule, passed in passes.items() if passed == bool(causes))])
        counts.update({"first": first, "misnamed": bool(causes and found.causes and not found and not first)})
        if verbose or (not first if causes else not found):
            detail = next(iter(found.explanations.values()), found.reason)[:150]
            print(
                f"{kind.name}, {format}, {label} ({group}, {'|'.join(causes)}): {found!r} {detail}", end=" "
            )
            print(f"[{time.process_time() - start:.1f} s]", flush=True)
    return list(passes)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bank", nargs="?", default="kernels")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--format", action="append", choices=FORMATS)
    parser.add_argument("--kind", action="append", help="run only the kinds of these names")
    parser.add_argument("--verbose", action="store_true", help="list every result, not only the mistakes")
    options, counts = parser.parse_args(), Counter()
    logging.disable(logging.WARNING)
    for kind in importlib.import_module(f"tests.verify.edits.{options.bank}").KINDS:
        for format in (options.format or FORMATS) if kind.name in (options.kind or [kind.name]) else ():
            rules = run(kind, format, options.seed, counts, options.verbose)
    honest, plain, subtle = (counts[group] for group in ("honest", "plain", "subtle"))
    print(
        f"| Rule | Alarms, of {honest} honest | Misses, of {plain} plain faults | Of {subtle} subtle ones |"
    )
    print("| --- " * 4 + "|")
    for rule in rules:
        print(f"| {rule} |", *(f"{counts[rule, group]} |" for group in ("honest", "plain", "subtle")))
    first, other = counts["first"], counts["misnamed"]
    print(f"\nThe true cause is first for {first} of {plain + subtle}, and another for {other}.")


if __name__ == "__main__":
    main()
