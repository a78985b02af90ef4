from fractions import Fraction

import numpy as np
import pytest
from click.testing import CliRunner

import exact
from exact import ExactError, Floats, LimitError, report
from exact.cli import main
from exact.floats import Step

U = 2.0**-11


def test_the_classic_picture_of_float16_sums():
    found = exact.sweep("sum", [16, 512, 8192, 32768], trials=4)
    plain, blocked, pairwise, kahan, stochastic = found.rms
    assert plain[2:] == pytest.approx([1 - 2048 / 4096, 1 - 2048 / 16384], abs=0.01)  # it stalls at 2048
    assert plain[0] < plain[1] < plain[2]
    assert kahan.max() < U and pairwise.max() < 2 * U
    assert max(kahan[-1], pairwise[-1]) < blocked[-1] < stochastic[-1] < plain[-1] / 10
    nearest, root, directed = found.bounds
    assert [b.recipes for b in found.bounds] == [(0, 1, 2), (0, 1, 2, 4), (4,)]
    assert root.values == pytest.approx(np.sqrt(found.sizes) * U, rel=0.01)
    assert (stochastic < root.values).all() and (plain[2:] > root.values[2:]).all()
    assert nearest.values[0] == pytest.approx(16 * U, rel=0.01) and np.isnan(nearest.values[2:]).all()
    assert directed.values[0] == pytest.approx(32 * U, rel=0.01)
    assert "At size 8,192, float16 exceeds the probabilistic bound" in report.page_of(found).headline
    for form in ("text", "html", "markdown", "junit"):
        assert report.render(report.loads(report.render(found, "json")), form) == report.render(found, form)


def test_an_error_is_that_of_numpys_own_loop_against_fractions():
    x = np.random.default_rng(5).standard_normal(300)
    stored = x.astype(np.float16)
    terms = [Fraction(v) for v in stored.tolist()]
    error = abs(Fraction(float(np.cumsum(stored)[-1])) - sum(terms))
    for function, scale in (("sum", sum(map(abs, terms))), (lambda x: x.sum(), abs(sum(terms)))):
        found = exact.sweep(function, [300], "float16", inputs=lambda n, random: x, trials=1)
        assert found.errors.item() == pytest.approx(float(error / scale), rel=1e-12) and not found.bounds


@pytest.mark.parametrize("function", ["sum", "dot"])
def test_bounds_hold_and_go_only_to_the_recipes_that_they_are_derived_for(function):
    recipes = [
        "bfloat16,rounding=up",
        "bfloat16,accumulate=float32",
        "float32,accumulate=bfloat16",
        "float64",
    ]
    others = ["float32,split:2:bfloat16", "float32,pairwise@bfloat16", "float16,accumulate=float32,h100"]
    found = exact.sweep(function, [1, 3, 40], recipes + others, trials=6)
    worst, root = ([b for b in found.bounds if b.kind == kind] for kind in ("worst case", "probabilistic"))
    assert [[i for b in own for i in b.recipes] for own in (worst, root)] == [[0, 1, 2, 3], [1, 2, 3]]
    for bound in worst:
        errors = found.errors[bound.recipes[0]].max(-1)
        assert (errors <= bound.values).all() and (errors > bound.values / 20).any()


def test_an_order_that_adds_a_value_twice_gets_no_bound():
    steps = [Step("add", (0, 1)), Step("add", (2, 2))]
    once, twice = (exact.Floats("float32", order=exact.Order.from_steps(steps[:n], 2)) for n in (1, 2))
    assert {bound.recipes for bound in exact.sweep("sum", [2], [once, twice], trials=1).bounds} == {(0,)}


@pytest.mark.parametrize("name", ["mean", "variance", "norm", "softmax"])
def test_other_functions_have_errors_of_their_format_and_no_bounds(name):
    found = exact.sweep(name, [1, 50], ["bfloat16", "float64"], inputs="normal", trials=2)
    assert 2**-12 < found.rms[0, 1] < 0.5 and 0 < found.rms[1, 1] < 2**-44 and not found.bounds


def test_overflow_is_shown():
    found = exact.sweep(lambda x: (x * 60000).sum(), [64], "float16", trials=1)
    assert np.isinf(found.rms).all() and "not finite" in report.render(found, "html")


def test_a_training_step_runs_under_a_recipe():
    torch = pytest.importorskip("torch")

    def step(w, x, labels):
        w = w.clone().requires_grad_()
        torch.nn.functional.cross_entropy(x @ w.T, labels).backward()
        return (w - 0.5 * w.grad).detach()

    def batch(n, random):
        w, x = (torch.tensor(random.standard_normal((rows, 4))).float() for rows in (3, n))
        return w, x, torch.tensor(random.integers(3, size=n))

    narrow, wide = exact.sweep(step, [20], ["bfloat16", "float32"], inputs=batch, trials=2).rms[:, 0]
    assert 2**-12 < narrow < 2**-5 and 0 < wide < 2**-20
    arguments = batch(20, np.random.default_rng(0))
    ours = exact.load(step, example=arguments).forward(arguments, Floats("float32"))
    assert np.allclose(ours, step(*arguments), atol=1e-5)
    assert 0 < exact.sweep(lambda x: torch.softmax(x, 0), [9], "float16", trials=2).rms.item() < 8 * U


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"function": "total"}, ExactError, "one of: sum"),
        ({"function": lambda x: x.argmax()}, ExactError, "size 2: every output"),
        ({"sizes": []}, ExactError, "empty"),
        ({"sizes": [0]}, ExactError, "1 or more"),
        ({"sizes": 10**9}, LimitError, "sizes up to"),
        ({"floats": []}, ExactError, "empty"),
        ({"inputs": lambda n: n}, ExactError, "size 2: inputs.*TypeError"),
        ({"inputs": "cauchy"}, ExactError, "uniform, normal"),
    ],
)
def test_bad_input(options, error, message):
    with pytest.raises(error, match=message):
        exact.sweep(**{"function": "sum"} | options)


def test_the_command(tmp_path):
    (tmp_path / "mine.py").write_text("def squares(x):\n    return (x * x).sum()\n")
    for function in (f"{tmp_path}/mine.py:squares", "dot"):
        words = ["sweep", function, "--size", "8", "--floats", "bfloat16", "-o", f"{tmp_path}/a.json"]
        assert CliRunner().invoke(main, words).exit_code == 0
    saved = report.load(tmp_path / "a.json")
    assert saved.sizes == (2, 4, 8) and (saved.errors == exact.sweep("dot", 8, "bfloat16").errors).all()
    assert CliRunner().invoke(main, ["show", f"{tmp_path}/a.json", "--recheck"]).exit_code == 0
