"""`-o`, `finish` and `exact show`, through a small command of the tests' own."""

import hashlib
import json
from pathlib import Path

import click
import numpy as np
import onnx
import pytest
from safetensors.numpy import save_file

import exact.cli.run
from exact.cli.outputs import finish, output_option
from tests.files.onnx.sketch import model
from tests.report.samples import Sample, use_sample_view


@pytest.fixture
def started(cli, monkeypatch):
    """Stands in for `exact run`, and lists the runs whose work began."""
    runs = []

    @click.command("run")
    @click.argument("source")
    @click.option("--verdict", default="holds")
    @output_option
    def command(source, verdict, outputs):
        runs.append(source)
        finish(Sample("s", verdict), outputs, inputs=[source, None], seed=7)

    use_sample_view(monkeypatch)
    monkeypatch.setattr(exact.cli.run, "command", command)
    Path("my data.json").write_text('{"x": [1]}')
    return runs


@pytest.mark.parametrize(("verdict", "code"), [("holds", 0), ("fails", 1), ("undecided", 3)])
def test_the_exit_code_follows_the_outcome_also_when_shown_again(cli, started, verdict, code):
    first, shown = cli("run", "my data.json", "--verdict", verdict, "-o", "r.json"), cli("show", "r.json")
    assert (first.exit_code, shown.exit_code) == (code, code)
    assert first.stdout == shown.stdout and "Detail" not in shown.stdout
    assert "Detail" in cli("show", "r.json", "--details").stdout


def test_provenance(cli, started):
    cli("run", "-or.md", "my data.json:x", "--output=r.json", "--verdict", "holds", "-o", "r.xml")
    provenance = json.loads(Path("r.json").read_text())["provenance"]
    assert provenance["command"] == "exact run 'my data.json:x' --verdict holds"
    assert provenance["inputs"] == {"my data.json": hashlib.sha256(b'{"x": [1]}').hexdigest()}
    assert provenance["seed"] == 7 and provenance["versions"]["exact-nn"] == exact.__version__
    assert Path("r.md").read_text().endswith(f"{provenance['command']}\n```\n")


def test_show_gives_the_bytes_that_the_run_did(cli, started):
    endings = ["json", "html", "md", "xml", "txt"]
    cli("run", "my data.json", *(f"-ofirst.{ending}" for ending in endings))
    cli("show", "first.json", *(f"-oagain.{ending}" for ending in endings))
    for ending in endings:
        assert Path(f"first.{ending}").read_bytes() == Path(f"again.{ending}").read_bytes()


@pytest.mark.parametrize(
    ("output", "message"),
    [
        ("r.pdf", "the ending picks the form"),
        ("missing/r.html", "there is no folder missing"),
        ("folder.html", "not a plain file"),
        ("./my data.json", "would overwrite the input"),
        ("link.json", "would overwrite the input"),
    ],
)
def test_a_bad_output_is_refused_before_the_work(cli, started, output, message):
    Path("folder.html").mkdir()
    Path("link.json").symlink_to("my data.json")
    result = cli("run", "my data.json:x", "-o", "fine.md", "-o", output)
    assert result.exit_code == 2 and message in result.stderr and result.stderr.count("\n") == 1
    assert not started and not Path("fine.md").exists() and Path("my data.json").read_text() == '{"x": [1]}'


def test_show_refuses_what_is_not_a_result(cli, started):
    for path, message in [("my data.json", "not a saved result"), ("absent.json", "cannot read")]:
        result = cli("show", path)
        assert result.exit_code == 2 and message in result.stderr


def test_the_model_options_reach_the_loaders(cli):
    np.savez("m.npz", **{"1.weight": [[-1.0], [2]], "2.weight": [[1.0, 1]]})
    Path("m.nnet").write_text("1,1,1,1,\n1,1,\n0,\n0,\n9,\n1,0,\n2,1,\n3,\n0,\n")

    def output(*arguments):
        assert cli("run", *arguments, "-x", "5", "-o", "y.csv").exit_code == 0
        return Path("y.csv").read_text().splitlines()[-1]

    assert (output("m.npz", "--activations", "relu"), output("m.npz", "--layer", "1")) == ("10", "-5,10")
    assert (output("m.nnet"), output("m.nnet", "--no-normalise")) == ("6", "15")
    assert "--activations" in cli("run", "m.npz", "-x", "5").stderr


def hashed(cli, *arguments):
    assert cli("run", *arguments, "-x", "5", "-o", "r.json").exit_code == 0
    found = json.loads(Path("r.json").read_text())["provenance"]["inputs"]
    assert all(hashlib.sha256(Path(name).read_bytes()).hexdigest() == found[name] for name in found)
    return list(found)


def test_external_data_is_hashed_and_never_overwritten(cli):
    proto = model("float[1] x", "y = Mul(x, w)", w=np.float32([2]))
    onnx.save(proto, "m.onnx", save_as_external_data=True, location="data.txt", size_threshold=0)
    assert hashed(cli, "m.onnx") == ["m.onnx", "data.txt"]
    assert "would overwrite the input" in cli("run", "m.onnx", "-x", "5", "-o", "data.txt").stderr


def test_the_shards_that_were_read_are_hashed(cli):
    homes = {f"{i}.weight": f"{i}.safetensors" for i in (1, 2)}
    for name, home in homes.items():
        save_file({name: np.ones((1, 1))}, home)
    Path(index := "m.safetensors.index.json").write_text(json.dumps({"weight_map": homes}))
    assert hashed(cli, index, "--activations", "relu") == [index, *homes.values()]
    assert hashed(cli, index, "--layer", "2") == [index, "2.safetensors"]
    assert "would overwrite the input" in cli("flatten", index, "--layer", "2", "-o", "1.safetensors").stderr
