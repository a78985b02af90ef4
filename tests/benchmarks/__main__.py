"""python -m tests.benchmarks [SUBJECT...] [-k TEXT] [--write]: times each feature beside its peer."""

import argparse
import re
import time
import tracemalloc
from importlib import import_module
from pathlib import Path

from tests.benchmarks.harness import Process

HERE = Path(__file__).parent
PAGE = HERE.parents[1] / "docs" / "benchmarks.md"
SUBJECTS = sorted({path.stem for path in HERE.glob("[a-z]*.py")} - {"harness"})
HEADER = (
    "| Job | First call | Warm | Peak memory | Peer | Peer's time | Speed-up | Target |\n"
    + "| --- " * 8
    + "|"
)


def seconds(function):
    start = time.perf_counter()
    function()
    return time.perf_counter() - start


def best(function, first):
    """The least time among as many calls as fit in a second. A job of over 3 seconds runs only once."""
    times = [first]
    while first < 3 and len(times) < 200 and (len(times) < 3 or sum(times[1:]) < 1):
        times.append(seconds(function))
    return min(times)


def peak(function):
    if isinstance(function, Process):
        return function.peak
    tracemalloc.start()
    function()
    most = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return most


def duration(t):
    return f"{t:.3g} s" if t >= 0.9995 else f"{t * 1e3:.3g} ms" if t >= 0.9995e-3 else f"{t * 1e6:.3g} µs"


def row(case):
    first = seconds(case.ours)
    warm = best(case.ours, seconds(case.ours))
    cells = [case.name, duration(first), duration(warm), f"{peak(case.ours) / 1e6:.0f} MB", "", "", "", ""]
    if case.theirs:
        theirs = best(case.theirs, seconds(case.theirs))
        ratio = theirs / warm
        cells[4:7] = case.peer, duration(theirs), f"{ratio:,.0f}×" if ratio >= 100 else f"{ratio:.3g}×"
    if case.theirs and case.target:
        cells[7] = f"{case.target:.2g}×" if case.target < 10 else f"{case.target:.0f}×"
        cells[7] += " **missed**" if ratio < case.target else ""
    return "| " + " | ".join(cells) + " |"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("subjects", nargs="*", help=", ".join(SUBJECTS))
    parser.add_argument("-k", default="", help="only the jobs whose name has this text")
    parser.add_argument("--write", action="store_true", help="put the tables in docs/benchmarks.md")
    options = parser.parse_args()
    for subject in options.subjects or SUBJECTS:
        module = import_module(f"tests.benchmarks.{subject}")
        lines = [f"## {subject.capitalize()}\n\n{module.__doc__.strip()}\n\n{HEADER}"]
        print(lines[0])
        for case in module.cases():
            if options.k in case.name:
                lines.append(row(case))
                print(lines[-1], flush=True)
        if options.write and not options.k:
            head, *sections = re.split(r"(?m)^(?=## )", PAGE.read_text())
            kept = [text for text in sections if not text.startswith(f"## {subject.capitalize()}\n")]
            parts = [head, *sorted([*kept, "\n".join(lines)])]
            PAGE.write_text("\n\n".join(part.strip() for part in parts) + "\n")


main()
