"""A property's unsafe set against its plain meaning, and the replay of single inputs."""

import math
from fractions import Fraction
from itertools import product

import numpy as np
import pytest

import exact
from exact import ExactError, Floats, Layer, Net, Property
from exact.verify.certify.coverage import Tally
from exact.verify.certify.problem import Problem
from tests.files.onnx.sketch import model

SAME = Layer(np.eye(3))
POINTS = list(product([0, 1, 2], repeat=3))


def broken(claim):
    problem = Problem.of(SAME, claim)
    return [problem.replay(x, None).status == "real" for x in POINTS]


@pytest.mark.parametrize("decide", ["argmax", "argmin"])
@pytest.mark.parametrize("label", [0, 1, 2])
def test_a_decision_breaks_where_numpy_decides_otherwise(decide, label):
    assert broken(Property(0, 2, decide=decide, label=label)) == [
        getattr(np, decide)(x) != label for x in POINTS
    ]


def test_the_label_is_that_of_the_centre():
    inside = [x[1] >= 1 for x in POINTS]
    expected = [within and np.argmax(x) != 1 for x, within in zip(POINTS, inside, strict=True)]
    assert broken(Property([0, 1, 0], 2, decide="argmax")) == expected


def test_limits_hold_with_equality():
    claim = Property(0, 2, at_least=[1, -math.inf, 0], at_most=[math.inf, "1", Fraction(3, 2)])
    assert broken(claim) == [not (a >= 1 and b <= 1 and c <= 1.5) for a, b, c in POINTS]
    assert broken(Property(0, 2, weights=[1, -2, 0], at_most=0)) == [a > 2 * b for a, b, _ in POINTS]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "nothing is asked"),
        ({"at_most": math.inf}, "nothing is asked"),
        ({"at_most": -math.inf}, "at_most: .*finite"),
        ({"at_most": math.nan}, "at_most: .*finite"),
        ({"at_most": [1, 2]}, r"at_most has shape \(2,\)"),
        ({"at_most": 1, "weights": [[1, 2]]}, "rows of 3"),
        ({"at_most": 1, "weights": np.zeros((0, 3))}, "rows of 3"),
        ({"decide": "sign"}, "choose from"),
        ({"decide": "argmax", "label": 3}, "count them from 0"),
        ({"at_most": 1, "label": 0}, "give decide"),
    ],
)
def test_bad_properties_are_refused(options, message):
    with pytest.raises(ExactError, match=message):
        Problem.of(SAME, Property(0, 1, **options))


def test_cancellation_is_float_only_and_its_order_replays():
    net, x = Net([Layer([[2**24, 1, -(2**24)]])]), [1, 1, 1]
    problem = Problem.of(net, Property(1, 1, at_least="0.5"))
    assert problem.replay(x, None).status == problem.replay(x, Floats("float64")).status == "spurious"
    found = problem.replay(x, Floats("float32", order="((0,2),1)"))
    assert (found.status, found.reason, found.outputs.tolist()) == ("float-only", "Y_0 < 0.5", [1])
    assert found.way.replay(net, found.input).tolist() == found.float_outputs.tolist() == [0]


def test_irrational_outputs_are_decided_exactly():
    net = Net([Layer([[1]]), "sigmoid"])
    below = exact.array(net.forward([1]).round("float64", "down"))
    assert Problem.of(net, Property(0, 1, at_most=below)).replay([1], None).status == "real"
    assert Problem.of(net, Property(0, 1, at_least=below)).replay([1], None).status == "spurious"


def test_an_output_too_near_its_limit_is_undecided():
    net = exact.load(model("float[1,1] x", "e = Exp(x) y = Log(e)"))
    claim = Property(1, 1, at_most=1)
    with pytest.raises(exact.UndecidedError, match="farther from the limit"):
        exact.replay(net, claim, [1])
    assert exact.certify(net, claim).status == "unknown"


def test_the_picture_shows_the_part_that_was_settled():
    tally = Tally(Problem.of(SAME, Property(0, [2, 0, 4], at_most=9)).cases)
    tally.add(np.zeros((1, 3)), np.array([[1.0, 0, 4]]), np.array([0.5]))
    picture = tally.summary()
    assert picture.inputs == (0, 2)
    assert picture.settled.tolist() == [[1] * 8 + [0] * 8] * 16


def test_a_box_or_an_input_with_its_axes_swapped_is_refused():
    net, swapped = exact.load(model("float[1,1,2,3] x", "y = Flatten(x)")), np.zeros((3, 2, 1))
    for shape in (6,), (2, 3), (1, 1, 2, 3):
        assert exact.replay(net, Property(np.zeros(shape), 1, at_least=1), np.zeros(shape)).status == "real"
    with pytest.raises(ExactError, match=r"lower has shape \(3, 2, 1\)"):
        Problem.of(net, Property(swapped, 1, at_most=2))
    with pytest.raises(ExactError, match=r"counterexample has shape \(3, 2, 1\)"):
        exact.replay(net, Property(0, 1, at_most=2), swapped)


def test_a_network_that_mixes_rows_is_not_proved_on_one_row():
    claim, body = Property(0, 1, at_most="0.1"), "m = ReduceMean(x, axes) y = Sub(x, m)"
    open_batch, fixed = (exact.load(model(f"float[{n},2] x", body, axes=np.array([0]))) for n in ("N", 4))
    with pytest.raises(ExactError, match="the rest of its batch"):
        exact.certify(open_batch, claim)
    assert exact.certify(fixed, claim).status == "refuted"
    for body in 'Einsum<equation="ni->i">(x)', 'Einsum<equation="ni->">(x)':
        with pytest.raises(ExactError, match="the rest of its batch"):
            exact.certify(exact.load(model("float[N,2] x", f"y = {body}")), claim)
    doubled = exact.load(model("float[N,2] x", "y = Resize(x, , s)", s=np.float32([1, 2])))
    assert exact.certify(doubled, Property(0, 1, at_most=2)).status == "proved"


def test_the_ends_of_float64s_range():
    largest = np.finfo(float).max
    assert exact.certify(SAME, Property(0, 1, at_least=-largest, at_most=[2, largest, "1e400"]), time_limit=5)
    assert exact.certify(SAME, Property(0, 1e200, at_most=1e199), time_limit=5).status == "refuted"
    with pytest.raises(exact.LimitError, match="past float64's range"):
        exact.certify(SAME, Property(0, "1e400", at_most=2))


def test_an_undefined_value_is_reported_with_its_input():
    with pytest.raises(ExactError, match=r"at X_0 = -1: .*log"):
        exact.replay(exact.load(model("float[1,1] x", "y = Log(x)")), Property(-1, 1, at_most=2), [-1])


def test_a_final_softmax_is_dropped_only_where_it_changes_nothing():
    net, box = Net([SAME, "softmax"]), ([0, 2, 0], [1, 3, 1])
    assert exact.certify(net, Property(*box, decide="argmax")).status == "proved"
    assert exact.certify(net, Property(0, [1, 3, 1], decide="argmax")).status == "refuted"
    in_pairs = exact.load(model("float[1,2,2] x", "y = Softmax(x)"))
    for refused in (
        (net, Property(*box, decide="argmax"), "float32"),
        (net, Property(*box, weights=[-1, 1, 0], at_least=1)),
        (net, Property(*box, weights=[-1.5, 1, 0], at_least=0)),
        (net, Property(*box, weights=[-1, 2, -1], at_least=0)),
        (in_pairs, Property([3, 2, 0, -9], [3, 2, 0, -9], decide="argmax", label=0)),
    ):
        with pytest.raises(ExactError, match="no linear relaxation"):
            exact.certify(*refused)
