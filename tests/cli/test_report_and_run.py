import json
import re
from fractions import Fraction
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import exact
from exact import report
from exact.files.tensors import read_tensor
from exact.verify.network import examples
from exact.verify.theorems import run_theorems


def save(weights, op="Relu"):
    nodes = [helper.make_node("MatMul", ["x", "w"], ["h"]), helper.make_node(op, ["h"], ["y"])]
    x, y = (helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, ["n", 2]) for name in "xy")
    graph = helper.make_graph(nodes, "model", [x], [y], [numpy_helper.from_array(np.float32(weights), "w")])
    onnx.save(helper.make_model(graph), "model.onnx")
    return "model.onnx"


def test_the_tour_shows_the_known_answers(cli, monkeypatch):
    monkeypatch.setattr(examples, "run_theorems", lambda: run_theorems("collapse"))  # test_prove.py runs all
    result = cli("report")
    assert result.exit_code == 0
    page = Path("exact-report.html").read_text()
    for known in ("7.22e-16", "6.66e-16", "-0x1.7fffffffffff7p-2", "-3/8", "+10.5", "TP"):
        assert known in page
    assert "7.22e-16" in result.stdout and len(result.stdout.splitlines()) <= 24


def test_a_report_on_given_inputs(cli):
    np.save("x.npy", np.float32([[1, 2], [3, 4], [5, 6]]))
    result = cli(
        "report", save([[0.1, 1], [1, -1]]), "--inputs", "x.npy", "-o", "r.json", "--floats", "float16"
    )
    assert result.exit_code == 0 and not Path("exact-report.html").exists()
    assert json.loads(Path("r.json").read_text())["version"] == 3
    assert report.load("r.json").outputs["y"][0].tolist() == [Fraction(float(np.float32(0.1))) + 2, 0]


@pytest.mark.parametrize("command", ["report", "run"])
@pytest.mark.parametrize(
    ("weights", "op", "x", "message"),
    [
        ([[1, np.nan], [0, 1]], "Relu", [[1, 2]], "nan"),
        (np.eye(2), "Relu", [[1, 2, 3]], "x.npy.*shape"),
        (np.eye(2), "Relu", [[1, 2], [3, np.inf]], "the input: .*inf"),
        (np.eye(2), "NoSuchOperator", [[1, 2]], "NoSuchOperator"),
    ],
)
def test_bad_input_gets_one_line(cli, command, weights, op, x, message):
    np.save("x.npy", np.float32(x))
    result = cli(command, save(weights, op), "--inputs", "x.npy")
    assert result.exit_code == 2 and result.stdout == ""
    assert re.fullmatch(f"exact: .*{message}.*\n", result.stderr, re.IGNORECASE)


@pytest.mark.parametrize("command", ["run", "report", "orders", "flatten"])
def test_inputs_without_their_option_get_the_remedy(cli, command):
    result = cli(command, "model.onnx", "x.npy")
    assert result.exit_code == 2 and "write --inputs x.npy" in result.stderr


def test_a_blank_among_typed_numbers_is_refused(cli):
    assert (
        cli("run", save(np.eye(2)), "-x", "1,,2").exit_code == cli("orders", "--terms", "1,,2").exit_code == 2
    )


def test_run_prints_and_saves_exact_values(cli):
    result = cli("run", save([[1, 0], [0.5, 1]]), "-x", "1/3,0.1", "-o", "y.csv")
    assert "23/60" in result.stdout and "1/10" in result.stdout
    assert read_tensor("y.csv")[0].tolist() == [
        Fraction(23, 60),
        Fraction(1, 10),
    ]
    assert cli("run", "model.onnx", "-x", "1/3,0.1", "--round", "float16", "-o", "y.npy").exit_code == 0
    assert np.load("y.npy").tolist() == np.float16([[23 / 60, 0.1]]).tolist()
    assert "w[1]" in cli("run", "model.onnx", "-x", "1,2", "--working").stdout


def test_the_working_of_the_hand_layer():
    weights = [["0.1", "0.2", "-0.3", "0.4"], ["-0.5", 1, "0.25", "-0.1"], [2, 0, "0.5", 1]]
    found = exact.run(exact.Layer(weights, ["0.05", 0, -1]), ["0.5", "-0.2", 1, 0], working=True)
    assert [neuron.value.item() for neuron in found.working] == [
        Fraction(-6, 25),
        Fraction(-1, 5),
        Fraction(1, 2),
    ]
    second = found.working[1]
    assert (second.first_weight, second.bias_at) == (4, 13)
    assert second.products.tolist() == [Fraction(-1, 4), Fraction(-1, 5), Fraction(1, 4), 0]
    assert "w[7]" in str(found)


@pytest.mark.parametrize(
    "name",
    [
        "acasxu_1_1.nnet",
        "acasxu_1_1.onnx",
        "acasxu_sisl_test2.onnx",
        "dronet.onnx",
        "mnist_bn_affine.onnx",
        "mnist_cntk_8.onnx",
        "mnist_cntk_opt.onnx",
        "mnist_keras_sigmoid.onnx",
        "mnist_leaky_5x20.onnx",
        "mnist_mlp.npz",
        "mnist_softmax.onnx",
        "skl_mlp_identity.onnx",
    ],
)
def test_every_published_model_gives_a_report(cli, data, name):
    more = ["--activations", "relu"] if name.endswith(".npz") else []
    result = cli("report", data / "models" / name, "--count", 1, "--floats", "float32", "-o", "r.md", *more)
    assert result.exit_code == 0, result.output
    assert "confirmed" in result.stdout
