import numpy as np
import pytest

from exact import ExactError
from exact.files.patterns import read_patterns
from exact.hopfield.layout import Layout

TWO = [[[1, -1, 1], [-1, -1, 1]], [[-1, 1, 1], [1, -1, -1]]]
FLAT = np.reshape(TWO, (2, 6)).tolist()


@pytest.fixture
def read(tmp_path):
    def read(name, content, **options):
        path = tmp_path / name
        if isinstance(content, str):
            path.write_bytes(content.encode())
        elif isinstance(content, dict):
            np.savez(path, **content)
        else:
            np.save(path, content)
        patterns = read_patterns(path, **options)
        return (
            patterns.tolist()
            if isinstance(patterns, np.ndarray)
            else [[r.tolist() for r in p] for p in patterns]
        )

    return read


@pytest.mark.parametrize(
    "text",
    [
        "XOX\nOOX\n\nOXX\nXOO\n",
        "\ufeffXOX\r\nOOX\r\n\r\n\r\nOXX \r\n  XOO",
        "XOX OOX\nOXX XOO\n",
        "memory 0   XOX OOX\nmemory 1   OXX XOO\n",
        "# two grids\nfirst:\nX O X\nO O X\nSecond grid\nO X X\nX O O\n",
        "#.#\n..#\n\n.##\n#..\n",
        "# my grids\n# . #\n. . #\n\n. # #\n# . .\n",
        "101\n001\n\n011\n100\n",
        "```\nXOX OOX\nOXX XOO\n```\n",
        "+-+\n--+\n\n-++\n+--\n",
        "x.x\n..x\n---\n.xx\nx..\n",
        "1 -1 1\n-1 -1 1\n\n-1 1 1\n1 -1 -1\n",
        "1 0 1\n0 0 1\n\n0 1 1\n1 0 0\n",
    ],
)
def test_grids(read, text):
    assert read("m.txt", text) == TWO


def test_a_stray_empty_row_does_not_cut_a_table_of_letters(read):
    assert read("m.csv", "X,O\nO,X\n,\nX,X\n") == [[1, -1], [-1, 1], [1, 1]]


def test_jagged_grids_and_own_letters(read):
    assert read("m.txt", "ab\na\n\nbb\nb\n", hit="a", miss="b") == [[[1, -1], [1]], [[-1, -1], [-1]]]
    assert read("m.txt", "XO\nX\n") == [[[1, -1], [1]]]
    assert read("m.txt", "XO XO\n", hit="O", miss="X") == [[[-1, 1], [-1, 1]]]


@pytest.mark.parametrize(
    ("name", "content", "options"),
    [
        ("m.csv", "1,-1,1,-1,-1,1\n-1,1,1,1,-1,-1\n", {}),
        ("m.csv", "a;b;c;d;e;f\n1;0;1;0;0;1\n\n0;1;1;1;0;0\n", {}),
        ("m.csv", "x0,x1,x2,x3,x4,x5\nX,O,X,O,O,X\nO,X,X,X,O,O\n", {}),
        ("m.csv", "TRUE,FALSE,TRUE,FALSE,FALSE,TRUE\nFALSE,TRUE,TRUE,TRUE,FALSE,FALSE\n", {}),
        ("m.csv", "8,7,16,0,0,9,3\n0,8,8,9,7,1,5\n", {"threshold": 8, "label": "last"}),
        ("m.csv", "7,.1,0,.3,0,0,.2\n2,0,.1,.1,.1,.09,0\n", {"threshold": "0.1", "label": "first"}),
        ("m.txt", "XOXOOX\nOXXXOO\n", {"shape": (6,)}),
        ("m.json", str(FLAT), {}),
        ("m.npy", np.array(FLAT) > 0, {}),
        ("m.npy", np.array(FLAT), {"threshold": 128}),
        ("m.npy", np.where(np.array(FLAT) > 0, 0.31, 0.3), {"threshold": "0.3"}),
        (
            "m.npz",
            {"images": np.uint8(np.array(FLAT) > 0) * 200, "labels": np.array([3, 4])},
            {"threshold": 128},
        ),
    ],
)
def test_tables_and_arrays(read, name, content, options):
    assert read(name, content, **options) == FLAT
    assert read(name, content, **{**options, "shape": (2, 3)}) == TWO


def test_states_are_cut_by_the_memories_layout(read):
    for name, content in [
        ("s.txt", "XOX\nOOX\n"),
        ("s.csv", "1,0,1\n0,0,1\n"),
        ("s.npy", TWO[0]),
        ("s.npy", FLAT[0]),
    ]:
        assert read(name, content, shape=Layout((3, 3))) == FLAT[:1]


@pytest.mark.parametrize(
    ("name", "content", "options", "words"),
    [
        ("m.txt", "XOX\nOOX\n", {}, "one grid or a pattern each"),
        ("m.txt", "XOX\nOQX\n\nXXX\nOOO\n", {}, "line 2: 'Q'"),
        ("m.txt", "XOX\nO0X\n\nXXX\nOOO\n", {}, "line 2: '0'"),
        ("m.txt", "XOX\nOOX\n\nXX\nOOO\n", {}, "line 4: this pattern has rows of 2, 3"),
        ("m.txt", "XO\nXO\nXO\n", {"shape": Layout((3, 3))}, "the memories have 2 rows of 3"),
        ("m.txt", "# #\n###\n", {}, "blanks are not cells"),
        ("m.csv", "X,O\nO,X\n\nX,X\nO,O\n", {}, "a row or a block"),
        ("m.csv", "1,(1)\n(1),1\n", {}, "not a finite number"),
        ("m.txt", "", {}, "no numbers"),
        ("m.txt", "XO XO", {"hit": "XX"}, "one visible letter"),
        ("m.csv", "1,0\n0,1\n\n1,1\n0,0\n", {}, "a row or a block"),
        ("m.csv", "1,0\n0,1\n,\n1,1\n0,0\n", {}, "a row or a block"),
        ("m.csv", "a,b\n1,0\n0,1\n,\n1,1\n", {}, "line 4: every cell of this row is empty"),
        ("m.csv", "1,0,1\n0,16,1\n", {}, r"\[1, 1\] is 16.*--threshold"),
        ("m.csv", "1,0,1\n0,16,1\n", {"threshold": 128}, "below the threshold"),
        ("m.csv", "1,0,1,0,1\n", {"shape": (2, 2)}, "--label"),
        ("m.npy", [[1, -1, 0]], {}, "not all ±1"),
        ("m.npy", [[1, np.nan]], {"threshold": 1}, "nan"),
        ("m.npy", np.ones((0, 4)), {}, "no cells"),
        ("m.npz", {"a": np.ones((2, 2)), "b": np.ones((2, 2))}, {}, "m.npz"),
    ],
)
def test_what_is_ambiguous_or_damaged_is_refused(read, name, content, options, words):
    with pytest.raises(ExactError, match=words):
        read(name, content, **options)


@pytest.mark.parametrize("name", ["cat", "elephant"])
def test_a_name_after_the_letters_is_pointed_out(tmp_path, name):
    (file := tmp_path / "named.csv").write_text(f"X,O,X,O,{name}\nX,X,O,O,giraffe\n")
    with pytest.raises(ExactError, match=f"line 1: '{name}' follows the cells"):
        read_patterns(file)
