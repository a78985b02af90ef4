"""A crash never reads as a verdict."""

import os
import subprocess
import sys
from pathlib import Path

import click
import pytest
from click.testing import CliRunner

import exact.cli.run

STORED = Path(__file__).parents[1] / "stored" / "result-1-reveal.json"


@pytest.mark.parametrize(
    ("error", "code", "words"),
    [
        (KeyError("bug"), 4, "KeyError: 'bug'"),
        (EOFError(), 4, "unexpected error"),
        (OSError(28, "No space left on device"), 4, "No space left"),
        (BrokenPipeError(32, "Broken pipe"), 141, ""),
        (KeyboardInterrupt(), 130, "interrupted"),
    ],
)
def test_an_error_has_a_code_of_its_own(monkeypatch, error, code, words):
    @click.command("run")
    def command():
        raise error

    monkeypatch.setattr(exact.cli.run, "command", command)
    result = CliRunner().invoke(exact.cli.main, ["run"])
    assert result.exit_code == code and words in result.stderr


@pytest.mark.skipif(os.name != "posix", reason="other systems report a closed pipe differently")
@pytest.mark.parametrize("arguments", [["--version"], ["show", str(STORED), "-o", "r.md"]])
def test_a_closed_pipe(tmp_path, arguments):
    reader, writer = os.pipe()
    os.close(reader)
    with os.fdopen(writer, "w") as pipe:
        command = [sys.executable, "-m", "exact", *arguments]
        done = subprocess.run(command, stdout=pipe, stderr=subprocess.PIPE, text=True, cwd=tmp_path)
    assert done.returncode == 141 and "Error" not in done.stderr
    assert (tmp_path / "r.md").exists() == ("-o" in arguments)
