"""python -m tests.verify.certify.acasxu [--marabou PYTHON]: VNN-COMP 2021's ACAS Xu instances, in CPU time.

It needs EXACT_TEST_DATA, and fails unless every answer is the competition's.
"""

import argparse
import signal
import subprocess
import sys
import time

import exact
from tests.benchmarks.harness import data

COMPETITION_LIMIT = 116

ANSWERS = {
    **{(1, net): "proved" for net in range(1, 10)},
    **{(2, net): "refuted" if 2 <= net <= 6 else "proved" for net in range(1, 10)},
    **{(claim, net): "refuted" if net >= 7 else "proved" for claim in (3, 4) for net in range(1, 10)},
    (5, 1): "proved",
    (6, 1): "proved",
    (7, 9): "refuted",
}
"""By property, and by the second index of network 1_n."""

MARABOU = """
import signal, sys, time
from maraboupy import Marabou
signal.setitimer(signal.ITIMER_PROF, float(sys.argv[3]))
start, options = time.process_time(), Marabou.createOptions(verbosity=0)
answer = Marabou.read_onnx(sys.argv[1]).solve(verbose=False, options=options, propertyFilename=sys.argv[2])
print(answer[0], time.process_time() - start)
"""


def files(folder, claim, net):
    folder = folder / "acasxu"
    return folder / f"ACASXU_run2a_1_{net}_batch_2000.onnx", folder / f"prop_{claim}.vnnlib"


def ours(instance, floats):
    """The answer, and the seconds that it took with reading the files."""
    start = time.process_time()
    found = exact.certify(*files(data(), *instance), floats, time_limit=COMPETITION_LIMIT)
    return found.status, time.process_time() - start


def marabou(python, instance, limit):
    """Over the reals, with its default options. A time-out counts as the limit, and start-up not at all."""
    command = [python, "-c", MARABOU, *map(str, (*files(data(), *instance), limit))]
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode == -signal.SIGPROF:
        return "time-out", limit
    if done.returncode:
        raise RuntimeError(f"Marabou failed on {instance}: {done.stderr}")
    answer, seconds = done.stdout.split()[-2:]
    return {"unsat": "proved", "sat": "refuted"}.get(answer, answer), float(seconds)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--marabou", metavar="PYTHON", help="an interpreter that has maraboupy")
    parser.add_argument("--limit", type=float, default=COMPETITION_LIMIT, help="Marabou's, in seconds")
    options = parser.parse_args()
    ours((3, 1), "float32")  # compiles the kernels
    rows = []
    print("property network | reals | float32" + " | Marabou" * bool(options.marabou))
    for instance in ANSWERS:
        rows.append([ours(instance, None), ours(instance, "float32")])
        if options.marabou:
            rows[-1].append(marabou(options.marabou, instance, options.limit))
        cells = (f"{answer} {seconds:.2f} s" for answer, seconds in rows[-1])
        print(" | ".join(["{} 1_{}".format(*instance), *cells]), flush=True)
    columns = list(zip(*rows, strict=True))
    right = [sum(a == b for (a, _), b in zip(column, ANSWERS.values(), strict=True)) for column in columns]
    totals = [sum(seconds for _, seconds in column) for column in columns]
    print(" | ".join(["total", *(f"{n} right in {t:.1f} s" for n, t in zip(right, totals, strict=True))]))
    sys.exit(min(right[:2]) < len(ANSWERS))


if __name__ == "__main__":
    main()
