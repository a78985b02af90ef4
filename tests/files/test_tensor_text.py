"""Tensors as text: the ways that tables are really saved, and the compiled scanner against Fraction."""

import gzip
import tracemalloc
from fractions import Fraction as F
from unittest import mock

import gmpy2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from exact import ExactError, LimitError, array
from exact.files.tensors import cells, is_text, read_tensor, tables, texts, write_tensor
from exact.formats import Format

TABLE = [[F(1, 10), F(-1, 4), F(5003, 4)], [F(3), F(1, 1000), F(-7, 2)]]


@pytest.fixture
def read(tmp_path):
    def read(content, ending=".csv", **options):
        path = tmp_path / f"t{ending}"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_tensor(path, **options)

    return read


@pytest.fixture(params=["by cell", "in bulk"])
def either_route(request, monkeypatch):
    if request.param == "in bulk":
        monkeypatch.setattr(cells, "BULK", 0)
        monkeypatch.setattr(tables, "BULK", 0)


SAVED = {
    "plain": "0.1,-0.25,1250.75\n3,0.001,-3.5\n",
    "Excel": "\ufeffa,b,c\r\n0.1,-0.25,1250.75\r\n3,1.00E-03,-3.5\r\n,,\r\n",
    "German Excel": "sep=;\r\n0,1;-0,25;1.250,75\r\n3;0,001;-3,5\r\n",
    "French Excel": "0,1;-0,25;1\u202f250,75\n3;1,00E-03;-3,5\n",
    "quoted decimal commas": '"0,1","-0,25","1250,75"\n3,"0,001","-3,5"\n',
    "thousands": '0.1,-0.25,"1,250.75"\n3,0.001,-3.5\n',
    "a header that is not UTF-8": "µ,b,c\n0.1,-0.25,1250.75\n3,0.001,-3.5".encode("cp1252"),
    "title and margin": "Weights of run 3,,,\n,,,\n,a,b,c\n,0.1,-0.25,1250.75\n,3,0.001,-3.5\n",
    "old Mac": "0.1\t-0.25\t1250.75\r3\t0.001\t-3.5\r",
    "savetxt": "# a b c\n1.000000000000000000e-01 -2.5e-01 1.25075e+03\n3.0e+00 1e-03 -3.5e+00\n",
    "aligned": "   0.1   -0.25\t1250.75  # first\n\n   3     .001   -3.5\n",
    "pandas": ",0,1,2\n0,0.1,-0.25,1250.75\n1,3.0,0.001,-3.5\n",
    "pandas, twice": ",Unnamed: 0,a,b,c\n0,0,0.1,-0.25,1250.75\n1,1,3.0,0.001,-3.5\n",
    "pandas, thrice": "Unnamed: 0.1,Unnamed: 0,0,1,2\n0,0,0.1,-0.25,1250.75\n1,1,3.0,0.001,-3.5\n",
    "pandas, read and printed": " Unnamed: 0   a     b       c\n 0 0.1 -0.25 1250.75\n 1 3.0 0.001 -3.5",
    "pandas, a named index": ",p,p,q\n,a,b,c\nkey,,,\n4,0.1,-0.25,1250.75\n2,3.0,0.001,-3.5\n",
    "Markdown": "| a | b | c |\n|---|---|---|\n| 0.1 | -0.25 | 1250.75 |\n| 3 | 0.001 | -3.5 |\n",
    "Markdown, an index": "| | a | b | c |\n|--:|--:|--:|--:|\n|0|.1|-.25|1250.75|\n|1|3|.001|-3.5|",
    "Markdown, numbered": "| | 0 | 1 | 2 |\n|:-|:-|:-|:-|\n|0|.1|-.25|1250.75|\n|1|3|.001|-3.5|",
    "Octave's save": "# name: x\n# type: matrix\n# rows: 2\n 0.1 -0.25 1250.75\n 3 0.001 -3.5\n\n\n",
    "R": '"","V1","V2","V3"\n"1",0.1,-0.25,1250.75\n"2",3,0.001,-3.5\n',
    "R's write.table": '"V1" "V2" "V3"\n"1" 0.1 -0.25 1250.75\n"2" 3 0.001 -3.5\n',
    "row names": "first,0.1,-0.25,1250.75\nsecond,3,0.001,-3.5\n",
    "labels": "a,b,c,kind\n0.1,-0.25,1250.75,cat\n3,0.001,-3.5,dog\n",
    "trailing commas": "0.1, -0.25, 1250.75,\n+3, 0.001, -3.5,\n",
    "fractions and hex": "1/10,-0x1p-2,5003/4\n0x1.8p+1,1 / 1000,−3.5\n",
    "Fortran": " 1.0D-01 -2.5D-01 1.25075D+03\n 3. 1.d-3 -3.5\n",
    "printed by NumPy": "[[ 1.0e-01 -2.5e-01  1250.75]\n [ 3.  1.0e-03 -3.5]]\n",
    "printed by PyTorch": "tensor([[0.1, -0.25, 1250.75],\n  [3., 0.001, -3.5]], grad_fn=<AddBackward0>)",
}


@pytest.mark.parametrize("form", SAVED)
def test_one_table_however_it_was_saved(read, either_route, form):
    assert read(SAVED[form]).tolist() == TABLE


REFUSED = [
    ("1,2\n3\n", "line 2: its row has length 1"),
    ("1,2,3\n4,,6\n", "line 2, column 2: the cell is empty"),
    ("a,b,c\n1,2,\n4,5,\n", "line 2, column 3: the cell is empty"),
    ('y\n""\n2\n', "line 2, column 1: the cell is empty"),
    ("1.O,2\n3,4\n", "line 1, column 1: '1.O'"),
    ("abc,2,3\n", "line 1, column 1: 'abc'"),
    ("#N/A,2\n3,4\n", "line 1, column 1: '#N/A'"),
    ("1,2\n#DIV/0!,4\n", "line 2, column 1"),
    ("NA\n1\n", "line 1, column 1"),
    ("1,2\nTotal,2\n", "line 2, column 1"),
    ("1,2\n3,nan\n", "line 2, column 2: nan has no exact value"),
    ("1,234;2\n3;4,567\n", "thousands or is a decimal mark"),
    ("1,5;2.5\n", "thousands or is a decimal mark"),
    ("0,05\n1,25\n", "two columns or be decimal marks"),
    ("0,1,2\n0.5,1.5,2.5\n", "pandas' column numbers"),
    ("id,0,1\na,1.5,2.5\n", "pandas' column numbers"),
    ("0,1,2\n0.5,1,2.5\n1.5,0,2.5\n", "pandas' column numbers"),
    ("0,1,2,3\n0,255,17,3\n", "pandas' column numbers"),
    ("0\n0.5\n0.25\n", "pandas' column numbers"),
    ("sep=;\n2019;2020;2021\n0,5;1;2,5\n", "could be data, or titles"),
    ("1,5\n2,25\n-3,75\n", "two columns or be decimal marks"),
    ("1.234,5\n2.345,75\n", "two columns or be decimal marks"),
    ("a,b\n1,5,2,5\n", "4 cells under 2 titles"),
    ("   a    b\n0  0.5  1.5\n1  2.5  3.5\n", "row numbers or data"),
    ("a,b,c\n,1,2\n,3,4\n", "line 2, column 1: the cell is empty"),
    ("1/0\n", "divides by zero"),
    ("a,b\n", "holds no numbers"),
    ("", "holds no numbers"),
    ("0,1,2\n5,9,2\n7,1,4\n", "pandas' column numbers"),
    ("0,1,2\n0,1,2\n3,4,5\n", "pandas' column numbers"),
    ("0,1,2,3\n1,2,3,4\n", "pandas' column numbers"),
    ("0,1\n0,0\n0,1\n1,0\n", "pandas' column numbers"),
    ("0\n5\n3\n", "pandas' column numbers"),
    (" 0  1  2\n 5  9  2", "pandas' column numbers"),
    ("Weights\n0,1,2\n5,9,2\n", "pandas' column numbers"),
    (",0,1,2\n,5,9,2\n", "pandas' column numbers"),
    ("2019,2021\n5,9\n", "could be data, or titles"),
    ("400,450,520\n0.5,0.25,0.75\n", "could be data, or titles"),
    ("     a    b\n0  0.5  2.5", "row numbers or data"),
    ("     a    b\n7  0.5  2.5\n3  1.5  3.5", "row numbers or data"),
    ("   sepal length  sepal width\n0           0.5          2.5", "row numbers or data"),
    ("      a    b\nkey          \n4   0.5  2.5", "row numbers or data"),
    ("   Unnamed: 0    a    b\n0           0  0.5  2.5", "row numbers or data"),
    ("0,0.5,2.5\n1,1.5,3.5\n2,4.5,5.5\n", "row numbers or data"),
    (",,a\n5,9,2\n7,1,4\n", "column 2 has no title"),
    ("a,Unnamed: 0,b\n0.5,0,2.5\n", "column 2 has no title"),
    (",index,a\n0,4,0.5\n1,7,1.5\n", "'index' could be row numbers"),
    ('"","X","a"\n"1",1,0.5\n"2",2,1.5\n', "'X' could be row numbers"),
    ("| 0.5 | 1.5 |\n|---|---|\n| 2.5 | 3.5 |\n", "line 2"),
    ("a,b\n0.5,2.5\n,\n1.5,3.5\n", "line 3: every cell of this row is empty"),
    ("a,b\n,\n1.5,3.5\n", "line 2: every cell of this row is empty"),
    ("0.5\t2.5\n\t\n1.5\t3.5\n", "line 2: every cell of this row is empty"),
    ('0.5;2.5\n"";""\n1.5;3.5\n', "line 2: every cell of this row is empty"),
    ("a;b\n5;9\n7;1.200\n", "could part thousands"),
    ("x =\n\n Common scale factor is 1000\n\n 1.0 2.5\n 3.0 4.5\n", "line 3: .* common scale factor"),
    ("x =\n\n   1.0e+03 *\n\n 1.0 2.5\n 3.0 4.5\n", "line 3: .* common scale factor"),
    ("0.01 *\n 1.0\n 2.5\n", "line 1: .* common scale factor"),
    (" Columns 1 and 2:\n 1 2\n Column 3:\n 3\n", "several blocks"),
    ("# name: x\n# type: double_range\n# base, limit, increment\n1 5 1\n", "line 2: Octave saved a summary"),
    ("# name: x\n# type: matrix\n 1 2\n\n# name: y\n# type: matrix\n 3 4\n", "line 5: a second variable"),
    ("%%MatrixMarket matrix coordinate real general\n2 2 1\n1 2 0.5\n", "Matrix Market"),
    ("[1 2 ... 9]", "line 1: '...' stands for values"),
    ("[[1. 2.]\n ...\n [3. 4.]]", "line 2: '...' stands for values"),
    ("array([[1., ..., 1.],\n  ...,\n  [1., ..., 1.]], shape=(100, 30))", "line 1: '...' stands for values"),
    ("     0   ...   29\n0   1.0  ...  1.0\n..  ...  ...  ...\n", "line 1: '...' stands for values"),
    ("# Loading ...\n1,2\n3\n", "line 3: its row has length 1"),
    ("# shape: [2, 2]\n1,2,3\n", "3 numbers, not the shape"),
    ("1\t2\n".encode("utf-16"), "save it as UTF-8"),
]


@pytest.mark.parametrize(("content", "message"), REFUSED)
def test_what_is_damaged_or_ambiguous_is_refused_with_its_place(read, either_route, content, message):
    with pytest.raises(ExactError, match=message):
        read(content)


@pytest.mark.parametrize("content", ["1,2,3\n", "1\n2\n3", "y\n1\n2\n3\n", ",0\n0,1\n1,2\n2,3\n"])
def test_one_row_or_one_column_is_a_vector(read, either_route, content):
    assert read(content).tolist() == [1, 2, 3]


def test_the_first_row_is_kept_when_it_may_be_data(read):
    assert read("0,1\n1,0\n").tolist() == read("a 0 1\nb 1 0\n").tolist() == [[0, 1], [1, 0]]
    assert read("a 5\nb 6\n").tolist() == [5, 6]


@pytest.mark.parametrize(
    ("content", "values"),
    [
        ("sep=;\n1,5\n2,25\n", [1.5, 2.25]),
        ("sep=,\n1,5\n2,25\n", [[1, 5], [2, 25]]),
        ("a,b\n1,5\n2,25\n", [[1, 5], [2, 25]]),
        ("0.0\n0.5\n0.25\n", [0, 0.5, 0.25]),
        ("0\n1\n2\n", [0, 1, 2]),
        ("y\n0\n5\n", [0, 5]),
        ("a,b,c\n0,1,2\n5,9,2\n", [[0, 1, 2], [5, 9, 2]]),
        ("1,2,3\n9,4,7\n", [[1, 2, 3], [9, 4, 7]]),
        ("X,Y\n1,2\n2,4\n", [[1, 2], [2, 4]]),
        ("id,a\n0.0,2\n1,4\n", [[0, 2], [1, 4]]),
        ("   a    b\n 0.5  1.5\n", [0.5, 1.5]),
        ("1.125;0.5\n", [1.125, 0.5]),
        ("1,2\n0.5,0.25\n", [[1, 2], [0.5, 0.25]]),
        ("0,1,2,3\n4,5,6,7\n", [[0, 1, 2, 3], [4, 5, 6, 7]]),
    ],
)
def test_a_table_that_leaves_no_doubt_is_read(read, either_route, content, values):
    assert read(content).tolist() == values


@given(
    st.integers(1, 4), st.lists(st.sampled_from(["0", "1", "2", "3", "25", "0.5"]), min_size=8, max_size=8)
)
def test_a_written_table_leaves_no_doubt(tmp_path_factory, width, written):
    path, values = (
        tmp_path_factory.getbasetemp() / "written.csv",
        array(written[: 2 * width]).reshape(2, width),
    )
    write_tensor(path, values)
    assert read_tensor(path).tolist() == values.tolist()


def test_a_column_by_name(read, tmp_path):
    assert read(SAVED["R's write.table"], name="V1").tolist() == [F(1, 10), 3]
    assert read(SAVED["R"], name="V2").tolist() == [F(-1, 4), F(1, 1000)]
    assert read_tensor(f"{tmp_path}/t.csv:V1").tolist() == [F(1, 10), 3]
    assert is_text(f"{tmp_path}/t.csv:V1")
    assert read("id,a\n1,5\n2,7\n", name="a").tolist() == [5, 7]


def test_gzip_and_its_limit(read, monkeypatch):
    packed = gzip.compress(SAVED["plain"].encode())
    assert read(packed, ".csv.gz").tolist() == TABLE
    with pytest.raises(ExactError, match="not a whole text file"):
        read(packed[:-9], ".csv.gz")
    monkeypatch.setattr(texts, "MOST_BYTES", 10)
    with pytest.raises(LimitError):
        read(packed, ".csv.gz")


@pytest.mark.parametrize("ending", [".csv", ".json", ".csv.gz"])
def test_text_past_the_limit_is_never_held(tmp_path, monkeypatch, ending):
    monkeypatch.setattr(texts, "MOST_BYTES", 2**22)
    content, path = b"1" * (2**22 + 1), tmp_path / f"t{ending}"
    path.write_bytes(gzip.compress(content) if ending.endswith(".gz") else content)
    tracemalloc.start()
    with pytest.raises(LimitError, match="bytes of text"):
        read_tensor(path)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2**20


@pytest.mark.parametrize(("content", "ending"), [("1,1e999999999\n", ".csv"), ("[1e999999999]", ".json")])
def test_a_huge_exponent_is_past_a_limit(read, either_route, content, ending):
    with pytest.raises(LimitError, match="exponent"):
        read(content, ending)


def test_observed_outputs_keep_inf_nan_and_the_sign_of_zero(read, either_route):
    # The last lies just above a float32 tie that float64 would round onto.
    values = read("inf,-Infinity,-nan(ind),-0.0,0.1,1e39,1.00000005960464477539062500001\n", format="float32")
    assert values.dtype == np.float32
    assert list(map(str, values)) == ["inf", "-inf", "nan", "-0.0", "0.1", "inf", "1.0000001"]
    assert list(map(str, read("[NaN, -Infinity, -0]", ".json", format="float16"))) == ["nan", "-inf", "-0.0"]


def test_json_numbers_mean_what_is_written(read, either_route):
    assert read('[[0.1, "-1/4", 1250.75], [3, 1e-3, "-0x1.cp1"]]', ".json").tolist() == TABLE
    assert read("[0.1, -0.25, 1250.75]\n\n[3, 0.001, -3.5]\n", ".jsonl").tolist() == TABLE
    with pytest.raises(ExactError, match="it is empty"):
        read("\n", ".jsonl")
    assert read('{"note": "hi", "x": [true, 0]}', ".json").tolist() == [1, 0]
    assert read('{"x": [1], "y": [2]}', ".json", name="y").tolist() == [2]
    assert read("1" + "0" * 5000, ".json").item() == 10**5000
    assert read("[[], []]", ".json").shape == (2, 0)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("[[1, 2], [3]]", r"element \[1\]: not a list of 2"),
        ("[1, [2]]", r"element \[1\]: found a list"),
        ("[[1, null]]", r"element \[0, 1\]: found null"),
        ('["1\\n2", ""]', r"element \[0\]"),
        ("[1,\n2", "line 2"),
        ("[1,\n2, ..., 9]", "line 2: '...' stands for values"),
        ('{"x": [1], "y": [2]}', "x, y; pick one"),
        ('{"x": [1], "x": [2]}', "same name twice"),
        ("[" * 100 + "]" * 100, "nested"),
        ("[" * 100_000, "nested"),
    ],
    ids=lambda text: text[:20],
)
def test_bad_json(read, either_route, content, message):
    with pytest.raises(ExactError, match=message):
        read(content, ".json")


decimals = st.builds(
    lambda sign, zeros, whole, point, power: (
        sign + (t := "0" * zeros + str(whole))[:point] + "." + t[point:] + power
    ),
    st.sampled_from(["", "-", "+"]),
    st.integers(0, 6),
    st.integers(0, 10**19 - 1) | st.sampled_from([0, 10**19 - 1, 2**63, 2**42 - 1, 2**20, 2**24 + 1, 2049]),
    st.integers(0, 25),
    st.just("") | st.integers(-50, 50).map("e{:+03}".format) | st.integers(-350, 350).map("E{}".format),
)


@given(st.lists(decimals, min_size=1, max_size=30), st.sampled_from(", \t;"))
def test_the_scanner_equals_fraction(written, delimiter):
    assert cells.from_lines(delimiter.join(written), delimiter, None).tolist() == [list(map(F, written))]


@given(st.lists(decimals, min_size=1, max_size=30), st.sampled_from([16, 32, 64]))
def test_the_scanner_rounds_as_mpfr_does(written, bits):
    ours = cells.from_lines(",".join(written), ",", Format.of(f"float{bits}"))[0]
    with gmpy2.context(gmpy2.ieee(bits)):
        theirs = [float(gmpy2.mpfr(gmpy2.mpq(abs(F(t))))) * (-1 if t[0] == "-" else 1) for t in written]
    assert [float(v).hex() for v in ours] == [v.hex() for v in theirs]


@given(st.text('0123456789.,eE+- \t\n"xn/', max_size=12), st.sampled_from(", \t"))
def test_the_scanner_accepts_nothing_that_fraction_refuses(text, delimiter):
    if (found := cells.from_lines(text, delimiter, None)) is not None:
        assert found.reshape(-1).tolist() == [F(cell) for cell in text.replace(",", " ").split()]


def test_twenty_digits_are_left_to_the_other_reader(read, either_route):
    assert read("18446744073709551617,1\n").tolist() == [2**64 + 1, 1]


def test_the_digits_file(data):
    path = data / "patterns" / "digits.csv.gz"
    assert np.array_equal(read_tensor(path).round("float64"), np.loadtxt(path, delimiter=","))


PIECES = ["0", "1", "25", "0.5", "-", "e", "a", "nan", '"', "#", " ", "\t", ";", "|", "[", "]", *",,,\n\n\n"]


@settings(max_examples=max(settings().max_examples, 400))
@given(st.lists(st.sampled_from(PIECES), max_size=14).map("".join), st.sampled_from([None, "float32"]))
def test_any_text_gives_one_answer_by_both_routes_or_a_clear_error(tmp_path_factory, text, format):
    path = tmp_path_factory.getbasetemp() / "any.csv"
    path.write_text(text)
    answers = []
    for bulk in (10**9, 0):
        with mock.patch.object(cells, "BULK", bulk), mock.patch.object(tables, "BULK", bulk):
            try:
                answers.append(repr(read_tensor(path, format=format).tolist()))
            except ExactError as error:
                answers.append(str(error))
    assert answers[0] == answers[1]
