import json
from pathlib import Path

import numpy as np
import pytest

import exact
from exact.report import load

KERNELS = """
import math
import numpy as np
forward = lambda x, w: np.cumsum(x[..., None, :] * w, axis=-1)[..., -1]
backward = lambda x, w: forward(x[..., ::-1], w[..., ::-1])
mixed = lambda x, w: np.hstack([forward(x, w[:1]), backward(x, w[1:])])
total = lambda x: math.fsum(x)
"""


def words(result):
    return " ".join(result.output.split())


def test_a_sum_in_every_form(cli):
    forms = [word for ending in ("json", "html", "md", "xml", "txt") for word in ("-o", f"sum.{ending}")]
    result = cli("orders", "--terms", "16777216,1,-16777216,1", *forms)
    assert result.exit_code == 0 and "gives from 0 to 2 (proved)" in words(result)
    assert load("sum.json").greatest.recipe.sum([2**24, 1, -(2**24), 1]) == 2
    assert cli("show", "sum.json").stdout == result.stdout


@pytest.mark.parametrize(("terms", "code"), [("1,2", 0), ("1e8,1,-1e8", 1), ("1,-1", 1), ("1,inf", 3)])
def test_decide_sets_the_exit_code(cli, terms, code):
    assert (
        cli("orders", "--terms", terms, "--decide", "sign", "-o", "a.json", "-o", "a.html").exit_code == code
    )
    assert cli("show", "a.json").exit_code == code


def test_a_long_dot_product_from_files(cli):
    np.save("w.npy", np.full(100, 1000, np.float16))
    Path("x.txt").write_text("1\n" * 100)
    result = cli(
        "orders", "w.npy", "--inputs", "x.txt", "--bias", "0.5", "--floats", "float16", "-o", "a.html"
    )
    assert "found by search" in result.output and "first to overflow" in words(result)


def test_each_row_of_a_matrix_is_a_sum(cli):
    Path("logits.csv").write_text("32,0\n32,0.0625\n")
    result = cli("orders", "logits.csv", "--floats", "bfloat16", "--decide", "argmax")
    assert result.exit_code == 1 and "exactly it is 1" in words(result)


def test_a_model(cli, data):
    result = cli("orders", data / "models" / "acasxu_1_1.onnx", "--count", 2, "--searches", 2, "-o", "a.html")
    assert result.exit_code == 0 and "2 stable under every order (proved)" in words(result)


def test_reveal_saves_a_recipe(cli):
    Path("mine.py").write_text(KERNELS)
    sizes = "-n", 9, "--batch", 2, "--outputs", 3
    result = cli("reveal", "mine.py:mixed", *sizes, "--save", "recipe.json", "-o", "a.json", "-o", "a.html")
    assert result.exit_code == 0 and "A recipe with 2 orders" in result.output
    assert load("a.json").recipe == exact.Floats.load("recipe.json")
    assert cli("reveal", "mine.py:mixed", *sizes, "--against", "recipe.json").exit_code == 0
    result = cli("reveal", "mine.py:mixed", "mine.py:forward", *sizes, "-o", "b.json", "-o", "b.html")
    assert result.exit_code == 1 and "different steps on 4 of 6 outputs" in words(result)
    assert cli("show", "b.json").stdout == result.stdout


def test_reveal_known_kernels_and_files(cli):
    np.save("x.npy", np.ones((2, 20)))
    assert "float64" in cli("reveal", "numpy.sum", "--x", "x.npy").output
    assert cli("reveal", "numpy.matmul", "--x", "x.npy", "--w", "x.npy").exit_code == 0
    assert cli("reveal", "numpy.sum", "numpy.dot", "-n", 20).exit_code in (0, 1)


def test_a_kernel_imports_what_lies_beside_it_and_its_errors_have_a_place(cli):
    Path("folder").mkdir()
    Path("folder/beside.py").write_text("def dot(x, w):\n    return sum(x * w)\n")
    Path("folder/mine.py").write_text(
        "def late(x, w):\n    import beside\n    return beside.dot(x, w)\nbad = lambda x, w: 1 / 0\n"
    )
    assert cli("reveal", "folder/mine.py:late", "-n", 5).exit_code == 0
    assert "mine.py, line 4" in cli("reveal", "folder/mine.py:bad", "-n", 5).stderr


def test_a_kernel_that_is_no_tree(cli):
    Path("mine.py").write_text(KERNELS)
    result = cli("reveal", "mine.py:total", "--sum", "-n", 9, "--format", "float64", "-o", "a.json")
    assert result.exit_code == 1 and "is not a fixed tree" in result.output
    assert json.loads(Path("a.json").read_text())["outcome"] == "fails"


@pytest.mark.parametrize(
    "line",
    [
        "orders",
        "orders missing.npy",
        "orders missing.onnx",
        "orders --terms ,",
        "orders --terms 1,two",
        "orders --terms 1,2 -x 1",
        "orders --terms 1,2 --count 3",
        "orders --terms 1,2 --floats float31",
        "reveal numpy.dot",
        "reveal numpy.what -n 3",
        "reveal missing.py:f -n 3",
        "reveal math:pi -n 3",
        "reveal missing:f -n 3",
        "reveal .missing:f -n 3",
        "reveal numpy.sum -n 3 --outputs 2",
        "reveal numpy.dot -n 999999999999",
        "reveal numpy.dot -n 3 --save a.txt",
        "reveal numpy.dot -n 3 --save a.json -o a.json",
    ],
)
def test_bad_input(cli, line):
    result = cli(*line.split())
    assert result.exit_code == 2 and result.stderr.count("\n") == 1 and not list(Path().iterdir())
