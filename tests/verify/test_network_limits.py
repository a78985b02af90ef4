"""A report's decisions and limits, against plain loops over Fractions."""

from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import exact
from exact import report
from exact.nets import batches
from exact.nets.graph import Graph, Node
from tests.rational.samples import plain
from tests.verify.test_network import network

RULES = {"argmax": lambda y: y.argmax(-1), "argmin": lambda y: y.argmin(-1), "sign": np.sign}
SUM = exact.Layer([[1, 1]])


@settings(max_examples=10)
@given(st.integers(0, 1000), st.sampled_from(list(RULES)))
def test_the_counts_equal_a_plain_loop(seed, decide):
    (net, x), floats = network(seed, "relu"), exact.Floats("float8_e5m2")
    with pytest.MonkeyPatch.context() as patch:
        for name in ("CACHED", "HELD"):
            patch.setattr(batches, name, 9 * 20)
        (errors,) = exact.compare(net, x, floats, decide=decide, max_error="1.5", max_ulps=2).recipes
    true, observed = np.asarray(net.forward(x, exact.fractions)), net.forward(x, floats)
    sizes = abs(plain(observed.astype(float)) - true)
    expected = {
        "decision": RULES[decide](plain(observed.astype(float))) != RULES[decide](true),
        "max_error": sizes > 1.5,
        "max_ulps": abs(exact.ulps(observed, true)) > 2,
    }
    for name, marks in expected.items():
        tally, first = errors.tallies[name], [("dense2", tuple(at)) for at in np.argwhere(marks)[:1]]
        assert (tally.total, tally.failed, [tally.first] * bool(tally.first)) == (
            marks.size,
            marks.sum(),
            first,
        )
    assert errors.total.most_error == float(sizes.max()) == float(sizes[errors.total.largest.index])


def test_the_rule_is_stated_and_followed():
    net, x = exact.Layer(np.eye(3)), [32, 32.0625, 1]
    assumed = exact.compare(net, x, "bfloat16", same_decision=True)
    assert not assumed and "1 of 1 argmax decision changes" in report.page_of(assumed).headline
    assert "argmax, assumed" in str(assumed)
    least = exact.compare(net, x, "bfloat16", same_decision=True, decide="argmin")
    assert least and "no argmin decision changes" in report.page_of(least).headline


def test_the_headline_has_the_models_format_and_the_riskiest_recipe():
    headline = report.page_of(exact.compare(exact.Layer(np.float32([[1, 1]])), [1, 2.0**-9])).headline
    assert headline == (
        "Under float32, the model's own format, the largest error is 0 (0 ulps there). Under "
        "bfloat16,accumulate=float32, the riskiest of 6 recipes, the largest error is 0.00195 "
        "(0.25 ulps there)."
    )


@pytest.mark.parametrize(("name", "limit"), [("max_error", Fraction(1, 2**24)), ("max_ulps", Fraction(1, 2))])
def test_a_limit_is_compared_exactly(name, limit):
    hair = Fraction(1, 2**200)
    assert exact.compare(SUM, [1, Fraction(1, 2**24)], "float32", **{name: limit})
    assert not exact.compare(SUM, [1, Fraction(1, 2**24) + hair], "float32", **{name: limit})
    assert not exact.compare(SUM, [1, Fraction(1, 2**24)], "float32", **{name: limit - hair})


@pytest.mark.parametrize("limit", [{"max_error": 1e300}, {"max_ulps": 1e300}, {"same_decision": True}])
@pytest.mark.parametrize("decide", RULES)
def test_nan_meets_no_limit(limit, decide):
    net = exact.Net([exact.Layer([[256], [512]]), "relu", exact.Layer([[4, -1], [1, -1]])])
    found = exact.compare(net, [256], decide=decide, **limit)
    assert [str(errors.floats) for errors in found.failed] == ["float16,accumulate=float32"]


def test_irrational_values_are_tightened_and_a_true_tie_stays_undecided():
    net = exact.Net([exact.Layer(np.eye(2)), "tanh"])
    assert not exact.compare(net, [100, 101], "float32", same_decision=True)
    assert exact.compare(net, [101, 100], "float32", same_decision=True)
    roots = Node("Sqrt", ("x",), ("r",)), Node("Mul", ("r", "r"), ("m",)), Node("Sub", ("m", "x"), ("y",))
    zero = exact.Net(Graph({"x": (1,)}, roots, {}, ("y",)))
    assert exact.compare(zero, [2], "float32", decide="sign", same_decision=True).outcome == "undecided"


def test_a_changed_label_is_a_changed_decision():
    nodes = Node("ArgMin", ("x",), ("label",), {"axis": 0}), Node("ReduceSum", ("x",), ("y",))
    net = exact.Net(Graph({"x": (2,)}, nodes, {}, ("label", "y")))
    assert exact.compare(net, [32.0625, 32], "float32", same_decision=True)
    assert not exact.compare(net, [32.0625, 32], "bfloat16", same_decision=True)


@pytest.mark.parametrize(
    "options",
    [
        {"same_decision": True},
        {"decide": "argmax"},
        {"decide": "largest"},
        {"max_error": -1},
        {"max_error": float("nan")},
        {"max_ulps": [1, 2]},
    ],
)
def test_a_limit_that_could_not_fail_or_makes_no_sense_is_refused(options):
    with pytest.raises(exact.ExactError):
        exact.compare(SUM, [1, 1], "float32", **options)


def test_each_limit_is_a_junit_case_and_sets_the_exit_code(cli):
    exact.save(SUM, "m.json")
    np.save("x.npy", [1, 2.0**-9])
    given = "report", "m.json", "--inputs", "x.npy", "--floats", "bfloat16", "-o", "r.xml", "-o", "r.json"
    assert cli(*given, "--max-error", "0.002", "--decide", "sign", "--same-decision").exit_code == 0
    assert cli(*given, "--max-error", "0.002", "--max-ulps", "0").exit_code == 1
    assert 'tests="2" failures="1"' in Path("r.xml").read_text() and cli("show", "r.json").exit_code == 1
    assert cli("report", "--max-error", "0").exit_code == 2


def test_acas_xu_decides_by_argmin(data):
    model, recipes = data / "models" / "acasxu_1_1.onnx", ["float16,accumulate=float32"]
    assert not exact.compare(model, floats=recipes, count=2000, same_decision=True)
    assert exact.compare(model, floats=recipes, count=2000, same_decision=True, decide="argmin")


def cast_to(main, own, weights, *steps):
    """Two layers that collapse, a cast, and these steps."""
    constants = {"a": np.eye(2, dtype=main), "b": np.array(weights, main)}
    nodes = [
        Node("Dense", ("x", "a"), ("h",)),
        Node("Dense", ("h", "b"), ("s",)),
        Node("Cast", ("s",), ("y0",), {"to": {"float32": 1, "float16": 10}[own]}),
        *(Node(op, (f"y{i}",), (f"y{i + 1}",)) for i, op in enumerate(steps)),
    ]
    held = {name: exact.array(values) for name, values in constants.items()}
    return exact.Net(Graph({"x": (None, 2)}, tuple(nodes), held, nodes[-1].outputs, {"x": main}, main))


def test_an_output_that_the_model_casts_is_measured_in_its_own_format():
    wide, x = cast_to("float16", "float32", [[0.1, 0.7], [0.3, 0.2]], "Softmax"), np.float16([[0.3, 0.9]])
    result = exact.compare(wide, x, "float16", max_ulps=1)
    true = abs(exact.ulps(wide.forward(x, exact.Floats("float16")), wide.forward(x))).max()
    assert result.recipes[0].total.most_ulps == pytest.approx(true) and true > 100 and not result
    narrow = cast_to("float32", "float16", [[0.1, 0.7], [1e5, 1e5]])
    result = exact.compare(narrow, x, "float32")
    assert result and result.recipes[0].total.not_finite == 1 and result.recipes[0].total.most_ulps <= 0.5


def test_a_last_layer_with_a_recipe_of_its_own_is_measured_in_that_format():
    floats = exact.Floats("float16", layers={"dense0": "float32"})
    assert not exact.compare(exact.Layer([[1, 1, -1]]), [[1, 2.0**-26, 1 - 2.0**-10]], floats, max_ulps=1)


@pytest.mark.parametrize("working", [3, (0, 1), [(0, "1")]])
def test_neurons_that_are_not_pairs_are_refused(working):
    with pytest.raises(exact.ExactError, match="give True, or pairs"):
        exact.run(SUM, [1, 2], working=working)
