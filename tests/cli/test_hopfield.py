from pathlib import Path

import numpy as np
import pytest

from exact import Hopfield, report
from exact.hopfield.studies import EAR_MEMORIES, EAR_START, ear, study


@pytest.fixture
def run(cli):
    Path("ear.txt").write_text("\n".join(EAR_MEMORIES))
    Path("start.txt").write_text(EAR_START.replace(" ", "\n"))

    def run(*arguments, code=0):
        result = cli("hopfield", *arguments)
        assert result.exit_code == code, result.output
        return " ".join(result.output.split())

    return run


def test_with_no_arguments_it_shows_the_ear(run):
    said = run("-o", "ear.html", "-o", "ear.json")
    assert "screwlisp" in said and "16 ties" in said and "(0, 4) 0 12 1 4 15 0 -5 -7 1" in said
    page = Path("ear.html").read_text()
    assert "false positive rate" in page and "Energy" in page
    assert str(report.loads(Path("ear.json").read_text())) == str(ear())


def test_files_schedules_and_updates(run):
    said = run(
        "ear.txt",
        "--states",
        "start.txt",
        "--update",
        "(0,1) (0,4)",
        "--update",
        "(1,0),(0,4)",
        "-o",
        "l.npy",
    )
    assert "the state is memory 2, a fixed point" in said and "margin of 1; memory 2 decides" in said
    assert np.load("l.npy").tolist() == [
        [1 if cell == "X" else -1 for cell in EAR_MEMORIES[2] if cell != " "]
    ]
    assert "others would still change" in run("ear.txt", "--states", "start.txt", "--schedule", "(0,4) (0,0)")
    assert "still moving" in run("ear.txt", "--states", "start.txt", "--sweeps", 1, code=3)
    assert "Strict fixed points: 3 of 3" in run("ear.txt", "--function", "exponential", "--beta", "1/2")
    assert "3 ended at a memory (3 at the one of the same number)" in run(
        "ear.txt", "--noise", 0.03, "--schedule", "random", "--degree", 9
    )


def test_floats_that_overflow_fail(run):
    assert "overflows in 99 fields" in run("ear.txt", "--degree", 30, "--floats", "float32", code=1)
    assert "as exact arithmetic does" in run("ear.txt", "--degree", 30, "--floats", "float64")


def test_plans(run):
    pytest.importorskip("ortools")
    Path("plan.txt").write_text("update (0,1) (0,4) (1,0) (0,4)\n(0,4) comes on, then goes off  # the ear\n")
    given = ("ear.txt", "--first", 2, "--states", "start.txt", "--script")
    assert "happens with 1 added memory" in run(*given, "plan.txt", "-o", "all.npy", "-o", "plan.json")
    assert np.load("all.npy").shape == (3, 33) and report.loads(Path("plan.json").read_text()).plan
    assert "Impossible" in run(*given, "plan.txt", "--margin", 1, "--most", 1, code=1)
    assert "Out of time" in run(*given, "(0,4) comes on, then goes off", "--time-limit", 0, code=3)


def test_digits(run, data):
    options = ("--threshold", 8, "--label", "last", "--shape", "8x8", "--first", 100, "--degree", 30)
    said = run(data / "patterns/digits.csv.gz", *options)
    assert "99 of 100" in said and "memories 6 and 88 differ in one neuron" in said


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["missing.txt"], "cannot read"),
        (["--degree", 5], "needs a file of memories"),
        (["ear.txt", "--update", "(0,4)"], "needs a state"),
        (["ear.txt", "--margin", 1], "needs --script"),
        (["ear.txt", "-o", "last.npy"], "no last states"),
        (["ear.txt", "--states", "start.txt", "--update", "(9,9)"], "no neuron (9, 9)"),
        (["ear.txt", "--states", "start.txt", "--schedule", "often"], "lockstep"),
        (["ear.txt", "--states", "ear.txt", "--script", "0 comes on"], "one state"),
        (["ear.txt", "--states", "start.txt", "--script", "missing.txt"], "cannot read"),
        (["ear.txt", "--degree", 10**9], "limit"),
        (["ear.txt", "--shape", "0x3"], "positive sizes"),
        (["ear.txt", "--floats", "float33"], "float33"),
        (["ear.txt", "-o", "ear.txt"], "overwrite"),
    ],
)
def test_bad_input(run, arguments, words):
    assert words in run(*arguments, code=2)


@pytest.mark.parametrize(
    "options", [{"degree": 3000}, {"function": "exponential", "beta": 50}, {"function": lambda x: x / 8}]
)
def test_every_kind_of_number_is_saved_whole_and_shown(options):
    memory = Hopfield(EAR_MEMORIES, hit="X", miss="O", **options)
    record = study(memory, [EAR_START, EAR_MEMORIES[0]], updates=[(0, 4)], floats=["float32"], stability=True)
    for part in (record, *record.runs, *record.updates, *record.comparisons, record.stability):
        assert str(report.loads(report.render(part, "json"))) == str(part)
    again = report.loads(report.render(record, "json"))
    assert again.runs[1].energies == record.runs[1].energies and again.stability == record.stability
    assert "<svg" in report.render(record.runs[1], "html")


def test_a_study_shows_the_first_runs_and_the_first_failed_recalls():
    memories = np.random.default_rng(0).choice([-1, 1], (8, 40))
    record = study(Hopfield(memories, 9), memories[[0, 1, 2, 4, 4, 0, 0, 7]])
    assert (record.shown, record.returned) == ((0, 1, 3, 5), 5)
    assert [run.nearest for run in record.runs] == [0, 1, 4, 0]


def test_cues_from_grids_numbers_and_hiding(run):
    Path("cue.txt").write_text("????? ???? ??XX XXXX ???? ???? ???? ????")
    said = run("ear.txt", "--cues", "cue.txt", "-o", "cue.json", "-o", "cue.html", "-o", "last.npy")
    assert "the state is memory 0" in said and "cue, 27 unknown" in said and "??##" in said
    assert 'class="unknown"' in Path("cue.html").read_text()
    np.savetxt("cue.csv", report.load("cue.json").cues, "%d", ",")
    assert run("ear.txt", "--cues", "cue.csv") in said
    assert "3 at the one of the same number" in run("ear.txt", "--hide", 0.3, "--degree", 9)
    Path("spoiled.txt").write_text("?" + EAR_START[1:])
    assert "'?' is neither" in run("ear.txt", "--states", "spoiled.txt", code=2)
    assert "either --states or --cues" in run("ear.txt", "--states", "start.txt", "--cues", "cue.txt", code=2)


def test_a_continuous_memory_and_the_capacity(run):
    memories = np.random.default_rng(0).standard_normal((5, 48)).round(2)
    np.savetxt("real.csv", memories, "%.2f", ",")
    said = run("real.csv", "--continuous", "--hide", 0.25, "--shape", "6x8", "--steps", 2, "-o", "last.npy")
    assert "in 5 of 5 states" in said and np.allclose(np.load("last.npy").reshape(5, 48), memories)
    assert "not --continuous" in run("real.csv", "--continuous", "--noise", 0, "--degree", 3, code=2)
    curve = Hopfield.capacity_curve([20, 40], 2)
    assert run("--capacity", "20,40", "--degree", 2) == " ".join(str(curve).split())
    assert "random memories" in run("ear.txt", "--capacity", "20", code=2)
