import json
from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest

import exact


@pytest.fixture
def paper(cli):
    numbers = ["1", "2", "-0.5", "0.4", "0.1", "-0.2", "3", "1", "0.05"]
    exact.save(exact.Net.from_flat(numbers, sizes=(2, 2, 1)), "paper.json")
    return "paper.json"


def test_one_json_is_both_the_result_and_the_network(cli, paper):
    result = cli("flatten", paper, "-o", "flat.json", "-o", "flat.html")
    assert result.exit_code == 0 and "2 steps collapse into 1 layer" in result.output
    assert exact.load("flat.json").to_flat().to_text() == ["5/2", "32/5", "3/20"]
    assert "2 steps collapse into 1 layer" in cli("show", "flat.json").output
    assert "dense0 (Dense)" in Path("flat.html").read_text()


def test_an_export_says_what_rounding_cost(cli, paper):
    np.save("x.npy", [[0.0, 1.0], [1.0, 0.0]])
    options = "--format", "float16", "--inputs", "x.npy"
    result = cli("flatten", paper, "-o", "flat.onnx", "-o", "flat.json", *options)
    assert "Rounded once to float16" in result.output and "2 of 3" in result.output
    (cost,) = json.loads(Path("flat.json").read_text())["record"]["costs"]
    errors = [Fraction(float(np.float16(float(text)))) - Fraction(text) for text in ("6.4", "0.15")]
    assert Fraction(cost["change"]["$fraction"]) == abs(sum(errors))
    assert cost["worst_ulps"] == pytest.approx(0.4)


def test_a_weight_lost_to_zero_is_counted(cli):
    exact.save(exact.Net([exact.Layer([["1e-5"]]), exact.Layer([["1e-5"]])]), "tiny.json")
    assert "1 weight" in cli("flatten", "tiny.json", "-o", "t.safetensors", "--format", "float16").output


def test_the_collapse_can_run_in_floats(cli, paper):
    assert "computed in float32" in cli("flatten", paper, "--floats", "float32", "-o", "flat.json").output
    assert exact.load("flat.json").layers[0].weights[0, 1].item() == float(np.float32(6) + np.float32(0.4))


def test_it_says_what_it_left(cli):
    exact.save(exact.Net([exact.Layer([[1]]), "relu", exact.Layer([[1]])]), "net.json")
    output = cli("flatten", "net.json").output
    assert "Nothing collapses" in output and "relu1 (Relu)" in output and "it is not affine" in output


@pytest.mark.parametrize(
    "arguments", [("none.onnx",), ("paper.json", "--format", "float16"), ("paper.json", "-o", "paper.json")]
)
def test_bad_input_exits_with_2(cli, paper, arguments):
    result = cli("flatten", *arguments)
    assert result.exit_code == 2 and result.output.count("\n") == 1


@pytest.mark.parametrize("names", [("a.onnx", "b.safetensors"), ("b.safetensors", "a.onnx")])
def test_nothing_is_written_if_one_export_is_refused(cli, paper, names):
    result = cli("flatten", paper, "-o", names[0], "-o", names[1], "--format", "float8_e4m3fn")
    assert result.exit_code == 2 and "a.onnx" in result.output
    assert not any(Path(name).exists() for name in names)


def test_an_export_keeps_a_mask_of_infinities(cli):
    torch = pytest.importorskip("torch")
    mask = torch.tensor([0.1, -torch.inf])
    exact.save(exact.load(lambda x: (x + mask).softmax(-1), example=torch.ones(2)), "masked.json")
    result = cli("flatten", "masked.json", "-o", "flat.onnx", "--format", "float16")
    assert result.exit_code == 0 and "1 of 2" in result.output
    assert exact.load("flat.onnx").forward([1, 2]).tolist() == [1, 0]
