"""A report does not hold if a recipe that the user named loses an output that its format could hold."""

from pathlib import Path

import numpy as np
import pytest

import exact
from exact import report

# The hidden values pass float16's 65,504 for an input of 300, and the outputs do not.
INFINITE = exact.Net([exact.Layer([[300]]), "relu", exact.Layer([["0.001"]])])
NAN = exact.Net([exact.Layer([[300], [301]]), "relu", exact.Layer([[1, -1]]), "tanh"])


@pytest.mark.parametrize("net", [INFINITE, NAN])
@pytest.mark.parametrize("x", [[[300]], [[1]] * 40 + [[300]], [[300]] * 40])
def test_a_named_recipe_that_loses_outputs_fails(net, x):
    result = exact.compare(net, x, ["float32", "float16"])
    assert not result and result.failed == (result.recipes[1],)
    assert result.recipes[1].total.lost == x.count([300])
    assert "Does not hold" in str(result) and "<failure" in report.render(result, "junit")
    assert report.loads(report.render(result, "json")).outcome == "fails"


def test_a_weight_that_overflows_loses_outputs_too():
    assert not exact.compare(exact.Layer([[1000]]), ["0.1"], "float8_e4m3fn")


def test_an_exact_value_past_the_format_is_no_failure():
    result = exact.compare(exact.Layer([[300], [-300]]), [300], "float16")
    assert result and result.recipes[0].total.not_finite == 2


def test_the_exit_code_and_junit(cli):
    exact.save(INFINITE, "m.json")
    np.save("x.npy", [[300.0]])
    arguments = "report", "m.json", "--inputs", "x.npy", "-o", "r.xml"
    assert cli(*arguments, "--floats", "float16").exit_code == 1 and "<failure" in Path("r.xml").read_text()
    survey = cli(*arguments)
    assert survey.exit_code == 0 and "without a finite value" in " ".join(survey.stdout.split())
