from fractions import Fraction as F
from itertools import pairwise

import numpy as np
import pytest

import exact
from exact.files.nnet import read_nnet

PAPER = """// The 2-2-1 network, with limits and scales
2,2,1,2,
2,2,1,
0,
-1,-1,
1,3,
0,1,0.5,
2,3,10,
1,2,
-0.5,0.4,
0.1,
-0.2,
3,1,
0.05,
"""


def by_the_format(text, x):
    """The format's own definition, in Fractions."""
    lines = [line for line in text.splitlines() if not line.startswith("//")]
    _, sizes, _, least, most, means, ranges, *rest = ([F(c) for c in line.split(",")[:-1]] for line in lines)
    x = [(min(max(F(v), least[i]), most[i]) - means[i]) / ranges[i] for i, v in enumerate(x)]
    for _, m in pairwise(map(int, sizes)):
        rows, biases, rest = rest[:m], rest[m : 2 * m], rest[2 * m :]
        x = [b + sum(map(F.__mul__, row, x)) for row, (b,) in zip(rows, biases, strict=True)]
        x = [max(v, F(0)) for v in x] if rest else x
    return [v * ranges[-1] + means[-1] for v in x]


@pytest.fixture
def read(tmp_path):
    def read(text, **options):
        (tmp_path / "n.nnet").write_text(text)
        return read_nnet(tmp_path / "n.nnet", **options)

    return read


def test_inputs_are_clipped_and_normalised(read):
    inputs = [[1, "0.4"], [5, 2], [-5, 7], [0, -9]]
    assert read(PAPER).forward(inputs).tolist() == [by_the_format(PAPER, x) for x in inputs]
    assert read(PAPER).forward(inputs[0]).tolist() == [7]
    assert read(PAPER, normalise=False).forward(["0.5", "-0.2"]).tolist() == [F(13, 20)]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("0.05,\n", "", "ends before the biases of layer 2"),
        ("0.05,\n", "0.05,\n1,\n", "line 15: there is more"),
        ("-0.5,0.4,", "-0.5,", "line 10: found 1 values, not the 2"),
        ("-0.5,0.4,", "-0.5,nan,", "line 10: nan"),
        ("2,3,10,", "2,0,10,", "line 8: an input's range is 0"),
        ("1,3,", "1,-3,", "line 6: an input's greatest"),
        ("\n2,2,1,\n", "\n2,2,3,\n", "line 3: the sizes do not run"),
        ("\n2,2,1,\n", "\n2,2.5,1,\n", "whole numbers"),
        ("\n2,2,1,\n", "\n2,2000000000,1,\n", "line 11"),
    ],
)
def test_damage_is_placed(read, old, new, message):
    with pytest.raises(exact.ExactError, match=message):
        read(PAPER.replace(old, new))


def test_a_file_cut_anywhere_is_refused(read):
    whole = PAPER.replace("0.05,", "5.25e-02,")
    bare = whole.replace(",\n", "\n")
    for text in (whole[:-1], bare, whole + "// the end"):
        assert read(text).forward([1, "0.4"]).tolist() == [F(281, 40)]
    cuts = [text[:end] for text in (whole[:-1], bare) for end in range(len(text))]
    for cut in (*cuts, whole[:-3] + "\n"):
        with pytest.raises(exact.ExactError):
            read(cut)


def test_acas_xu_equals_the_definition(data):
    path = data / "models" / "acasxu_1_1.nnet"
    x = [70_000, "-1.1", "0.25", 600, -20]
    assert read_nnet(path).forward(x).tolist() == by_the_format(path.read_text(), x)


def test_acas_xu_equals_its_onnx_twin_once_rounded_to_float32(data):
    written = read_nnet(data / "models" / "acasxu_1_1.nnet", normalise=False)
    twin = exact.load(data / "models" / "acasxu_1_1.onnx")
    x = np.random.default_rng(0).uniform(-0.5, 0.5, (3, 5))
    expected = twin.forward(x).reshape(3, 5)
    assert (written.stored(exact.Floats("float32")).forward(x) == expected).all()
    assert (written.forward(x) != expected).any()
