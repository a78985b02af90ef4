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
HEADER = "| Job | Time | Memory | Peer | Speed-up | Target |\n" + "| --- " * 6 + "|"
MISSED = " **missed**"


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


def measured(job):
    """Seconds and bytes. A long job has nothing to gain from a second call."""
    if isinstance(job, Process):
        start, memory = time.perf_counter(), job.peak()
        first = time.perf_counter() - start
        return best(job, first if first > 8 else seconds(job)), memory
    first = seconds(job)
    least = best(job, first if first > 8 else seconds(job))
    tracemalloc.start()
    job()
    memory = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return least, memory


def duration(t):
    return f"{t:.3g} s" if t >= 0.9995 else f"{t * 1e3:.3g} ms" if t >= 0.9995e-3 else f"{t * 1e6:.3g} µs"


def times(ratio):
    return f"{ratio:,.0f}×" if ratio >= 9.95 else f"{ratio:.2g}×"


def row(case):
    ours, memory = measured(case.ours)
    peer, speed_up, targets = "", "", []
    if case.theirs:
        theirs = best(case.theirs, seconds(case.theirs))
        peer, speed_up = f"{case.peer}: {duration(theirs)}", times(theirs / ours)
        if case.target:
            targets.append(times(case.target) + MISSED * (theirs / ours < case.target))
    if case.most_seconds:
        targets.append(duration(case.most_seconds) + MISSED * (ours > case.most_seconds))
    if case.most_bytes:
        targets.append(f"{case.most_bytes / 1e6:,.0f} MB" + MISSED * (memory > case.most_bytes))
    cells = case.name, duration(ours), f"{memory / 1e6:,.0f} MB", peer, speed_up, ", ".join(targets)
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
                print(line := row(case), flush=True)
                if case.main or MISSED in line:
                    lines.append(line)
        if options.write and not options.k:
            head, *sections = re.split(r"(?m)^(?=## )", PAGE.read_text())
            kept = [text for text in sections if not text.startswith(f"## {subject.capitalize()}\n")]
            parts = [head, *sorted([*kept, "\n".join(lines)])]
            PAGE.write_text("\n\n".join(part.strip() for part in parts) + "\n")


main()
