from pathlib import Path

import numpy as np
import pytest

import exact
from exact import Layer, Net


@pytest.fixture
def files(cli):
    rng = np.random.default_rng(0)
    w, b, v = (rng.standard_normal(shape).astype(np.float32) for shape in ((4, 3), 4, (2, 4)))
    before = Net([Layer(w, b), Layer(v)])
    exact.save(before, "before.onnx")
    exact.save(before.flatten(), "exact.json")
    exact.save(before.flatten(), "rounded.onnx")
    exact.save(Layer(v @ w, b[:2]), "wrong.onnx")
    exact.save(Net([Layer(w, b), Layer(v), "tanh"]), "bent.onnx")


@pytest.mark.parametrize(
    ("after", "code", "words"),
    [("exact.json", 0, "Equal"), ("rounded.onnx", 0, "Right algebra"), ("wrong.onnx", 1, "Algebra error")],
)
def test_verdicts_exit_codes_and_saved_forms(cli, files, after, code, words):
    forms = [word for ending in ("json", "html", "md", "xml") for word in ("-o", f"out.{ending}")]
    result = cli("diff", "before.onnx", after, "--box", "-1", "1/2", *forms)
    assert (result.exit_code, words in result.stdout, "Over the box" in result.stdout) == (code, True, True)
    assert all(words in Path(f"out.{ending}").read_text() for ending in ("html", "md"))
    shown = cli("show", "out.json")
    assert (shown.exit_code, words in shown.stdout) == (code, True)


def test_undecided_exits_with_3(cli):
    exact.save(Net([Layer([[1]]), "sigmoid"]), "a.json")
    exact.save(Net([Layer([[0.5]]), "tanh", Layer([[0.5]], [0.5])]), "b.json")
    assert cli("diff", "a.json", "b.json").exit_code == 3


def test_inputs_and_a_recipe(cli, files):
    np.save("x.npy", np.ones((5, 3)))
    result = cli("diff", "before.onnx", "rounded.onnx", "--inputs", "x.npy", "--floats", "float16")
    assert result.exit_code == 0
    assert "On 5 inputs" in result.stdout
    assert "float16" in result.stdout


@pytest.mark.parametrize(
    "arguments",
    [
        ["missing.onnx"],
        ["rounded.onnx", "--input-shape", "three"],
        ["rounded.onnx", "--input-shape", "7"],
        ["rounded.onnx", "--box", "low", "1"],
        ["rounded.onnx", "--seed", "-1"],
        ["bent.onnx", "--box", "0", "1"],
    ],
)
def test_bad_input_exits_with_2_and_one_line(cli, files, arguments):
    result = cli("diff", "before.onnx", *arguments)
    assert (result.exit_code, result.stderr.count("\n")) == (2, 1)
