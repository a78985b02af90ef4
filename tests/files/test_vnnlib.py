"""VNN-LIB files against a direct evaluation of their formulas, and other verifiers' answers."""

import gzip
import operator
from fractions import Fraction
from itertools import product

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import exact
from exact import ExactError, Layer, LimitError, Property, report

HEAD = "".join(f"(declare-const {name} Real)\n" for name in ("X_0", "X_1", "Y_0", "Y_1"))
BOX = "(assert (<= 0 X_0 1))\n(assert (and (>= X_1 0) (<= X_1 1)))\n"
RELATIONS = {"<=": operator.le, "<": operator.lt, ">=": operator.ge, ">": operator.gt, "=": operator.eq}


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    folder = tmp_path_factory.mktemp("vnnlib")

    def write(text, name="prop.vnnlib"):
        (folder / name).write_bytes(gzip.compress(text.encode()) if name.endswith(".gz") else text.encode())
        return folder / name

    return write


def cases(path):
    return Property.load(path).cases((2,), 2, None)


relations = st.sampled_from(list(RELATIONS))
on_outputs = st.sampled_from(["Y_0", "Y_1", "1", ("-", "Y_0", "Y_1"), ("*", "2", "Y_1"), ("-", "Y_0")])
on_inputs = st.sampled_from(["X_0", "X_1", ("*", "X_1", "-2"), ("/", ("+", "X_0", "0.5"), "2")])
comparisons = st.tuples(relations, on_outputs, on_outputs) | st.tuples(
    relations, on_inputs, st.sampled_from(["0.5", "1", ("-", "1")])
)
formulas = st.recursive(
    comparisons,
    lambda inner: st.tuples(st.just("not"), inner) | st.tuples(st.sampled_from(["and", "or"]), inner, inner),
    max_leaves=5,
)
MEANINGS = RELATIONS | {"and": operator.and_, "or": operator.or_, "not": operator.not_}
MEANINGS |= {"+": operator.add, "*": operator.mul, "/": operator.truediv}
MEANINGS["-"] = lambda a, b=None: -a if b is None else a - b


def text_of(form):
    return form if isinstance(form, str) else f"({' '.join(map(text_of, form))})"


def value_of(form, values):
    if isinstance(form, str):
        return values[form] if form in values else Fraction(form)
    return MEANINGS[form[0]](*(value_of(part, values) for part in form[1:]))


@settings(max_examples=60)
@given(formulas)
def test_the_cases_are_the_set_that_the_formula_describes(written, formula):
    formula = ("or", formula, (">", "Y_0", "9"))
    found = cases(written(f"{HEAD}{BOX}(assert {text_of(formula)})"))
    points = [0, Fraction(1, 2), 1]
    for x in product(points, repeat=2):
        unsafe = [each for case in found if case.contains(exact.array(x)) for each in case.unsafe]
        for y in [(0, 0), (1, 0), (1, points[1]), (-1, 1)]:
            values = dict(zip(("X_0", "X_1", "Y_0", "Y_1"), (*x, *y), strict=True))
            assert any(each.met_by(exact.array(y)) for each in unsafe) == value_of(formula, values)


@pytest.mark.parametrize(
    ("text", "name"),
    [
        (
            f"; one (\r\n{HEAD}{BOX}(assert (>= X_0 1e-1)) ; ) two\r\n(assert (> Y_1 Y_0))\n(check-sat)",
            "a.vnnlib",
        ),
        (f"\ufeff{HEAD}{BOX}(assert(>= X_0 (/ 1 10)))(assert (not (<= Y_1 Y_0)))", "a.vnnlib.gz"),
        (
            "(vnnlib-version <2.0>) (declare-network f (declare-input in real [1, 2])\n"
            '(declare-output a real []) (declare-output b real [1] "name"))\n'
            "(assert (<= 0.1 in[0, 0] 1)) (assert (<= 0 in[0,1] 1)) (assert (> b[0] a))",
            "a.vnnlib",
        ),
    ],
)
def test_spellings_of_one_property(written, text, name):
    (case,) = cases(written(text, name))
    assert (case.lower.tolist(), case.upper.tolist()) == ([Fraction(1, 10), 0], [1, 1])
    (unsafe,) = case.unsafe
    assert (unsafe.weights.tolist(), unsafe.limits.tolist(), unsafe.strict.tolist()) == (
        [[1, -1]],
        [0],
        [True],
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "X_0 is not declared"),
        (HEAD + BOX, "no assertion is about an output"),
        (HEAD + BOX + "(assert (<= Y_0 0)", r"line 7: this '\(' is never closed"),
        (HEAD + BOX + "(assert (<= Y_0 0)))", r"line 7: this '\)' closes nothing"),
        (HEAD + BOX + "(assert (<= Y_2 0))", "line 7: 'Y_2' is no declared variable"),
        (HEAD + BOX + "(assert (<= Y_0 0,5))", "line 7: '0,5' is not a finite number"),
        (HEAD + BOX + "(assert (<= Y_0 X_0))", "line 7: an input is compared"),
        (HEAD + BOX + "(assert (<= (* Y_0 Y_1) 0))", "line 7: this term is not linear"),
        (HEAD + BOX + "(assert (<= (/ Y_0 0) 0))", "line 7: this term is not linear"),
        (HEAD + BOX + "(assert (<= () 0))", "line 7: cannot read this term"),
        (HEAD + BOX + "(assert Y_0)", "line 7: cannot read this condition"),
        (HEAD + BOX + "(push 1)", "line 7: cannot read this"),
        (HEAD + BOX + "# unsafe\n(assert (<= Y_0 0))", "line 7: '#' stands outside"),
        (HEAD + HEAD, "line 5: cannot declare 'X_0'"),
        (HEAD + "(assert (<= 0 X_0 1)) (assert (<= X_1 Y_0 1))", "line 5: an input is compared"),
        (
            HEAD + "(assert (<= 0 X_0 1)) (assert (<= X_1 1)) (assert (<= Y_0 0))",
            "input 1 has no lower limit",
        ),
        (HEAD + BOX + "(assert (> X_0 1)) (assert (<= Y_0 0))", "no input meets the assertions"),
        (HEAD + BOX + "(assert (<= 1 Y_0 0.5))", "contradict each other"),
        (HEAD + BOX + "(assert (or (< Y_0 Y_1 Y_0) (<= 1 Y_0 Y_1 0)))", "contradict each other"),
        (HEAD + BOX + "(declare-const Y_2 Real) (assert (<= Y_0 0))", "declares 2 inputs and 3 outputs"),
    ],
)
def test_a_bad_file_is_refused_with_its_line(written, text, message):
    with pytest.raises(ExactError, match=message):
        cases(written(text))


@pytest.mark.parametrize("text", ["(assert (or (<= Y_0 0) (<= Y_1 0)))" * 200, "(assert " + "(not " * 10**5])
def test_a_blow_up_is_refused(written, text):
    with pytest.raises(LimitError):
        cases(written(HEAD + BOX + text))


@pytest.mark.parametrize(
    ("answer", "status", "words"),
    [
        ("sat\n((X_0 0.75)\n (X_1 0.0)\n (Y_0 9))", "real", "Y_1 ≥ 0.7"),
        ("(X_1 1) (X_0 (/ 7 10))", "real", "Y_1 ≥ 0.7"),
        ("((X_0 0.5) (X_1 1e-8))", "float-only", "Y_0 ≤ 0.5"),
        ("((X_0 0.5) (X_1 0.25))", "spurious", "meet the property"),
        ("((X_0 0.900000001) (X_1 0))", "real", "nearest input in the box"),
        ("((X_0 0.9001) (X_1 0))", "spurious", "X_0 lies 0.0001 outside"),
        ("0.8, 0.1", "real", "Y_1 ≥ 0.7"),
    ],
)
def test_a_counterexample_is_called_what_it_is(written, answer, status, words):
    claim = "(assert (<= 0.5 X_0 0.9)) (assert (or (>= Y_1 0.7) (<= Y_0 0.5)))"
    found = exact.replay(Layer([[1, 1], [1, 0]]), written(HEAD + BOX + claim), written(answer, "answer.txt"))
    assert found.status == status
    assert words in " ".join(str(found).split())
    assert str(report.loads(report.render(found, "json"))) == str(found)


@pytest.mark.parametrize(
    ("answer", "message"),
    [
        ("unsat", "no counterexample"),
        ("sat", "X_0 has no value"),
        ("sat ((X_1 0))", "X_0 has no value"),
        ("sat ((X_0 0))", "has 1 values"),
        ("sat ((X_0 0)\n(X_0 1))", "line 2: X_0 is given twice"),
        ("sat ((X_0 nan) (X_1 0))", "no finite number"),
        ("sat ((X_0 0) X_1)", "cannot read this"),
    ],
)
def test_a_bad_answer_is_refused(written, answer, message):
    with pytest.raises(ExactError, match=message):
        exact.replay(Layer(np.eye(2)), Property(0, 1, at_most=1), written(answer, "answer.txt"))


def test_outputs_that_can_just_be_met_are_no_contradiction(written):
    claim = written(HEAD + BOX + "(assert (or (< 1 Y_0 1) (<= 1 Y_0 Y_1 1)))")
    assert exact.certify(Layer(np.eye(2)), claim).counterexample.tolist() == [1, 1]
