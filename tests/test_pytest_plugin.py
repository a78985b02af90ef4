import os
import subprocess
import sys

import pytest

from exact.report import load

SUITE = """
import pytest
from exact.symbolic import Proof
from exact.testing import assert_holds

PROVED, UNKNOWN = Proof(status="proved"), Proof(status="unknown", reason="too hard")

@pytest.fixture
def checked():
    assert_holds(PROVED)

def test_twice(checked):
    assert_holds(PROVED)

def test_fails():
    assert_holds(Proof(status="refuted", counterexample={"x": 1}))

def test_unknown():
    assert_holds(UNKNOWN)

def test_expects_a_failure():
    with pytest.raises(AssertionError):
        assert_holds(UNKNOWN)

def test_breaks():
    raise KeyError

def test_many():
    for _ in range(150):
        assert_holds(PROVED)
"""


def run_pytest(folder, source, *args):
    (folder / "test_it.py").write_text(source)
    return subprocess.run(
        [sys.executable, "-m", "pytest", "-p", "exact.pytest_plugin", *args],
        cwd=folder,
        env={**os.environ, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"},
        capture_output=True,
        text=True,
        timeout=300,
    )


def test_it_is_inert_without_the_option(tmp_path):
    source = """
import sys

def test_nothing_is_loaded():
    assert sorted(name for name in sys.modules if name.startswith(("exact", "numpy", "sympy"))) == [
        "exact", "exact.pytest_plugin"
    ]
"""
    run = run_pytest(tmp_path, source)
    assert run.returncode == 0 and "exact:" not in run.stdout, run.stdout


@pytest.mark.parametrize("workers", [(), ("-p", "xdist.plugin", "-n", "2")], ids=["alone", "xdist"])
def test_a_run_is_gathered(tmp_path, workers):
    if workers:
        pytest.importorskip("xdist")
    run = run_pytest(tmp_path, SUITE, "--exact-report", "new/all.json", *workers)
    assert run.returncode == 1 and "104 results saved" in run.stdout, run.stdout + run.stderr
    results = load(tmp_path / "new" / "all.json")
    assert (results.title, results.outcome) == ("pytest: 3 tests failed", "fails")
    assert [(name, record.status) for name, record in results.entries if "many" not in name] == [
        ("test_it.py::test_fails", "refuted"),
        ("test_it.py::test_twice #1", "proved"),
        ("test_it.py::test_twice #2", "proved"),
        ("test_it.py::test_unknown", "unknown"),
    ]


def test_a_bad_file_name_is_refused_before_any_test_runs(tmp_path):
    run = run_pytest(tmp_path, SUITE, "--exact-report=report.pdf")
    assert run.returncode == 4 and "the ending picks the form" in run.stderr and "passed" not in run.stdout


def test_a_result_that_cannot_be_saved_stops_no_test(tmp_path):
    source = """
from types import SimpleNamespace
from exact.testing import listeners

def test_first():
    listeners[0](SimpleNamespace(outcome="holds"))

def test_second():
    pass
"""
    run = run_pytest(tmp_path, source, "--exact-report=all.json")
    assert run.returncode == 4 and "2 passed" in run.stdout, run.stdout + run.stderr
    assert "the results of test_it.py::test_first cannot be saved" in run.stdout
