import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "quick",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=50,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.register_profile("thorough", settings.get_profile("quick"), derandomize=False, max_examples=3000)
settings.load_profile("quick")


@pytest.fixture(autouse=True)
def compiled_at_once(monkeypatch):
    """Whatever the cache holds, tests run the machine code. test_uncompiled.py holds the other form to it."""
    monkeypatch.setattr("exact.compiled.PATIENCE", 0)


@pytest.fixture(autouse=True)
def measured_at_once(request, monkeypatch):
    """Wherever the screen passes a result, the full measurement is made too, and must agree."""
    from exact.verify.check.records import Check

    def holding(measured):
        result = measured()
        assert result.verdict == "rounding", "the screen passed a result that does not hold"
        return result

    if not request.module.__name__.endswith("test_quick"):
        monkeypatch.setattr(Check, "holding", holding)


@pytest.fixture(scope="session")
def data():
    """The folder of outside test files: models/, patterns/, tensor-cores/ and testfloat/."""
    folder = os.environ.get("EXACT_TEST_DATA")
    if not folder:
        pytest.skip("EXACT_TEST_DATA does not name the folder of outside test files")
    return Path(folder)


@pytest.fixture
def cli(tmp_path, monkeypatch):
    """Runs `exact ARGS...` in an empty folder. A traceback fails the test."""
    from click.testing import CliRunner

    from exact.cli import UNEXPECTED, main

    monkeypatch.chdir(tmp_path)

    def run(*args):
        result = CliRunner().invoke(main, [str(arg) for arg in args], catch_exceptions=False)
        assert result.exit_code != UNEXPECTED, result.stderr
        return result

    return run
