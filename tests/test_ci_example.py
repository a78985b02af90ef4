"""The project in docs/ci.md, written out and run by its own workflow's commands."""

import os
import re
import subprocess
import sys
from importlib.metadata import entry_points
from pathlib import Path
from xml.etree import ElementTree

import pytest

PAGE = (Path(__file__).parents[1] / "docs" / "ci.md").read_text(encoding="utf-8")


def run_job(project, workers="-n 2"):
    """The result of each step but the install, with whichever exact-nn this interpreter has."""
    environment = {
        **os.environ,
        "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]]),
        "GITHUB_STEP_SUMMARY": str(project / "summary.md"),
        "PYTHONDONTWRITEBYTECODE": "1",
    }
    if not entry_points(group="pytest11", name="exact"):  # a checkout that is not installed
        environment["PYTEST_PLUGINS"] = "exact.pytest_plugin"
    workflow = (project / ".github/workflows/exact.yml").read_text()
    steps = [step for step in re.findall(r"run: (.*)", workflow) if not step.startswith("pip install")]
    options = {"shell": True, "cwd": project, "env": environment, "capture_output": True, "text": True}
    return [subprocess.run(step.replace("-n 2", workers), timeout=600, **options) for step in steps]


@pytest.mark.skipif(sys.platform != "linux", reason="the workflow runs on Linux")
def test_the_job_keeps_the_folder_that_kernels_are_cached_in(monkeypatch):
    from exact.compiled import _folder

    for name in "NUMBA_CACHE_DIR", "XDG_CACHE_HOME":
        monkeypatch.delenv(name, raising=False)
    path, key, prefix = re.search(r"path: (.*)\n +key: (.*)\n +restore-keys: (.*)", PAGE).groups()
    assert _folder().is_relative_to(Path(path).expanduser())
    assert key.startswith(prefix) and "run_id" in key  # a key that was used before is not saved again


@pytest.mark.skipif(os.name != "posix", reason="the workflow's commands are for a POSIX shell")
def test_the_job_is_green_and_then_red(tmp_path):
    pytest.importorskip("xdist")
    for source, name in re.findall(r"(?ms)^```(?:py|yaml)\n(# (\S+)\n.*?)^```", PAGE):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(source)

    green = run_job(tmp_path)
    assert [step.returncode for step in green] == [0, 0, 0], [step.stdout + step.stderr for step in green]
    assert "All 2 results hold" in (tmp_path / "summary.md").read_text(encoding="utf-8")

    fold = tmp_path / "fold.py"
    fold.write_text(fold.read_text().replace("scale * (b - mean) + beta", "b - scale * mean + beta"))
    tests, prove, summary = run_job(tmp_path, "-n 0")
    assert (tests.returncode, prove.returncode, summary.returncode) == (1, 1, 0)
    assert "1 failed, 1 passed" in tests.stdout
    for line in re.search(r"(?ms)^```text\n(.*?)^```", PAGE)[1].splitlines():
        assert line in tests.stdout and line in prove.stdout
    assert "Of 2 results, 1 fails" in (tmp_path / "exact.html").read_text(encoding="utf-8")
    assert ElementTree.parse(tmp_path / "proofs.xml").find(".//failure") is not None
