from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest

import exact
from exact import Layer, Net

PROPERTY = """(declare-const X_0 Real) (declare-const X_1 Real)
(declare-const Y_0 Real) (declare-const Y_1 Real)
(assert (<= 0 X_0 1)) (assert (<= 0 X_1 1)) (assert (>= Y_0 {}))"""


@pytest.fixture(autouse=True)
def files(cli):
    """Y_0 = max(2·X_0, X_0 + X_1) and Y_1 = 0.7."""
    net = Net([Layer([[1, 1], [1, -1]]), "relu", Layer([[1, 1], [0, 0]], [0, "0.7"])])
    exact.save(net, "net.onnx")
    exact.save(net, "half.onnx", "float16")
    exact.save(Net([Layer([[2**24, 1, -(2**24)]])]), "cancels.json")
    np.save("x.npy", [0.9, 0.1])
    for name, text in {
        "safe.vnnlib": PROPERTY.format(2.01),
        "<b>.vnnlib": PROPERTY.format(1.99),
        "answer.txt": "sat\n((X_0 1) (X_1 0.5))",
    }.items():
        Path(name).write_text(text)


@pytest.mark.parametrize(
    ("arguments", "code", "words"),
    [
        ("net.onnx safe.vnnlib --floats float32", 0, "over the reals and in float32 under every order"),
        ("net.onnx <b>.vnnlib", 1, "Refuted: over the reals, an input in the box gives Y_0 ≥ 1.99"),
        ("net.onnx safe.vnnlib --time-limit 1e-9", 3, "Unknown, as the time limit"),
        ("net.onnx --box 0 1,1/2 --at-most 2.01,inf --at-least -0.1", 0, "Proved"),
        ("net.onnx --around x.npy --radius 0.5 --decide argmax", 0, "Proved"),
        ("net.onnx --around x.npy --radius 0.6 --decide argmax", 1, "Y_0 < Y_1"),
        ("net.onnx --around x.npy --radius 0.6 --box 0.4,0 2 --decide argmax", 0, "Proved"),
        ("cancels.json --box 1 1 --at-least 0.5 --floats float32", 1, "It holds over the reals"),
        ("net.onnx <b>.vnnlib --replay answer.txt", 1, "Real"),
        ("net.onnx safe.vnnlib --replay answer.txt", 3, "Spurious"),
        ("net.onnx --box 0 1 --error --floats float16", 0, "the error in float16 under every order"),
        ("net.onnx safe.vnnlib --error --floats float16 --at-most 1e-5", 1, "Not within 1e-05"),
        ("net.onnx safe.vnnlib --against half.onnx --at-most 0.0002", 0, "at most 0.000196"),
    ],
)
def test_verdicts_exit_codes_and_saved_forms(cli, arguments, code, words):
    result = cli("certify", *arguments.split(), "-o", "r.json", "-o", "r.xml", "-o", "r.md")
    assert (result.exit_code, words in " ".join(result.stdout.split())) == (code, True), result.output
    assert ElementTree.parse("r.xml").getroot().get("failures") == str(min(code, 1))
    assert cli("show", "r.json").stdout == result.stdout


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("", "there is no box"),
        ("--box 0 1", "nothing is asked"),
        ("--box 1 0 --decide argmax", "empty"),
        ("--box 0 one --decide argmax", "--box: "),
        ("--box 0 1,2,3 --decide argmax", "upper has shape"),
        ("--around x.npy --radius -1 --decide argmax", "--radius"),
        ("--around 5 --radius 1 --box 0 1 --decide argmax", "widen one"),
        ("--box 0 1 --at-most +-inf", "not a finite number"),
        ("--around x.npy --decide argmax", "needs --radius"),
        ("safe.vnnlib --error", "needs --floats"),
        ("safe.vnnlib --decide argmax", "leave out --decide"),
        ("safe.vnnlib --against half.onnx --floats float16", "does not go with"),
        ("safe.vnnlib --against cancels.json", "same input"),
        ("missing.vnnlib", "cannot read"),
        ("safe.vnnlib --replay answer.txt -o answer.txt", "would overwrite"),
    ],
)
def test_bad_input_exits_with_2_and_one_line(cli, arguments, words):
    result = cli("certify", "net.onnx", *arguments.split())
    assert (result.exit_code, result.stderr.count("\n"), words in result.stderr) == (2, 1, True), (
        result.stderr
    )


@pytest.mark.parametrize(
    ("arguments", "code", "words"),
    [
        ("--box 0 1", 0, "The decision is not the same on the whole box"),
        ("--box 0.5 1 --max-error 1e-5", 0, "Proved within 1e-05"),
        ("--property <b>.vnnlib", 1, "Refuted"),
    ],
)
def test_a_report_leads_with_the_box(cli, arguments, code, words):
    result = cli(
        "report", "net.onnx", "--floats", "float32", "--count", 2, *arguments.split(), "-o", "r.json"
    )
    text = " ".join(result.stdout.split())
    assert result.exit_code == code
    assert text.index(words) < text.index("On inputs drawn from the box")
    assert cli("show", "r.json", "-o", "r.html").stdout == result.stdout
    assert "<b>" not in Path("r.html").read_text()
