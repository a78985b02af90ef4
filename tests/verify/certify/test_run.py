"""`certify`: verdicts against an exact minimum, sampled orders, and published answers."""

import io
import itertools
from dataclasses import replace
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import exact
from exact.nets.properties import Case, Conjunction, UnsafeSet
from exact.verify.certify import attack, goal, run, search, stopping
from exact.verify.certify.problem import FlatNet
from tests.files.onnx.sketch import model
from tests.verify.certify import acasxu, mnist, networks
from tests.verify.certify.networks import KINDS, ORDERS, RECIPES

SEEDS = st.integers(0, 2**32)
FEWER = settings(max_examples=settings().max_examples // 3)


@pytest.fixture
def rounds(monkeypatch):
    """Makes `time_limit` count looks at the clock, in thousands, so that a busy machine changes nothing."""
    clock = type("Clock", (), {"monotonic": itertools.count(step=1000).__next__})
    monkeypatch.setattr(run, "time", clock)


def true_minimum(net, rows, n):
    """Of max(rows·y) over [−1, 1]ⁿ, as a mixed-integer program."""
    solver = pytest.importorskip("ortools.linear_solver.pywraplp").Solver.CreateSolver("SCIP")
    *hidden, (last, offsets) = networks.float_layers(net)
    values, reach = np.array([solver.NumVar(-1, 1, "") for _ in range(n)]), np.ones(n)
    for w, b in hidden:
        sums, reach = w @ values + b, abs(w) @ reach + abs(b)
        values = np.array([solver.NumVar(0, most, "") for most in reach])
        for z, v, most in zip(sums, values, reach, strict=True):
            active = solver.BoolVar("")
            for constraint in v >= z, v <= z + most * (1 - active), v <= most * active:
                solver.Add(constraint)
    top = solver.NumVar(-1e3, 1e3, "")
    for y in rows @ (last @ values + offsets):
        solver.Add(top >= y)
    solver.Minimize(top)
    assert solver.Solve() == solver.OPTIMAL
    return top.solution_value()


def unsafe(n, *conjunctions):
    """Over [−1, 1]ⁿ. Each conjunction is (rows, limit)."""
    each = [
        Conjunction(exact.array(w), exact.array([t] * len(w)), np.zeros(len(w), bool))
        for w, t in conjunctions
    ]
    case = Case(exact.array([-1] * n), exact.array([1] * n), tuple(each))
    return UnsafeSet([case], n, conjunctions[0][0].shape[1], "test")


@settings(max_examples=settings().max_examples // 8)
@given(SEEDS)
def test_the_verdict_turns_at_the_true_minimum(seed):
    """With no attack, a wrongly dropped part of the box would show as a proof."""
    rng = np.random.default_rng(seed)
    net, rows = networks.dense([3, 5, 4, 3], "relu", rng), rng.normal(size=(2, rng.integers(1, 4), 3))
    first, second = (true_minimum(net, own, 3) for own in rows)
    for few_inputs in 12, 0:  # splits inputs, and then neurons
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(goal, "FEW_INPUTS", few_inputs)
            patch.setattr(attack, "descend", lambda goal, *_: (goal.lower, 0.0))
            safe = exact.certify(net, unsafe(3, (rows[0], first - 1e-3), (rows[1], second - 1e-3)))
            broken = exact.certify(net, unsafe(3, (rows[0], first - 1e-3), (rows[1], second + 1e-3)))
        assert (safe.status, safe.settled, broken.status) == ("proved", 1, "refuted")
        y = net.forward(broken.counterexample).round("float64")
        assert (rows[1] @ y <= second + 1.001e-3).all() and (abs(broken.counterexample) <= 1).all()


@settings(FEWER, suppress_health_check=list(HealthCheck))
@given(st.sampled_from(KINDS), SEEDS, st.sampled_from(RECIPES), st.sampled_from([0, 0.01, 0.3]))
def test_no_sampled_order_breaks_a_proved_property(rounds, kind, seed, floats, radius):
    rng = np.random.default_rng(seed)
    flat = FlatNet.of(networks.network(kind, rng))
    centre = rng.normal(size=np.prod(flat.shape))
    x = networks.samples(centre - radius, centre + radius, rng)
    seen = np.array([flat.forward(x, replace(floats, order=order))[:, 0] for order in ORDERS[seed % 2 :: 2]])

    def verdict(limit):
        claim = exact.Property(
            centre - radius, centre + radius, weights=np.eye(flat.outputs)[0], at_most=limit
        )
        return exact.certify(flat.net, claim, floats, time_limit=8000)

    assert not verdict(np.nextafter(seen.max(), -np.inf))
    if floats.accumulate.precision > 20 and floats.output.precision > 10:
        assert verdict(seen.max() + 0.05 + 10 * np.ptp(seen)).status == "proved"


def cancelling():
    """2^24·(x + 1) + 1 − 2^24·(x + 1) is 1. In float32 it is 1 only if the large terms meet first."""
    hidden = exact.Layer([[2**24], [2**24], [0]], [2**24, 2**24, 1])
    return exact.Net([hidden, "relu", exact.Layer([[1, -1, 1]])]), exact.Property(0, 1, at_least="0.5")


def test_cancellation_fails_in_floats_only():
    net, claim = cancelling()
    assert exact.certify(net, claim) and exact.certify(net, claim, "float64")
    found = exact.certify(net, claim, "float32")
    assert (found.status, found.over_reals, found.replay.status) == ("refuted", "proved", "float-only")
    x = found.counterexample
    assert net.forward(x).item() == net.forward(x, exact.Floats("float32")) == 1
    assert found.way.replay(net, x) < 0.5


def test_rounded_weights_and_inputs_count():
    tenth, claim = exact.Layer([["0.1"]]), exact.Property(1, 2, at_least="0.09999")
    assert (
        exact.certify(tenth, claim, "float32") and exact.certify(tenth, claim, "float16").status == "refuted"
    )
    same, claim = exact.Layer([[1]]), exact.Property(0, "0.3", at_most="0.30001")
    assert exact.certify(same, claim, "float32") and not exact.certify(same, claim, "float16")


def test_floats_that_behave_do_not_excuse_the_reals():
    net, claim = exact.Layer([["1.0001"]]), exact.Property(0, 1, at_most="1.00005")
    found = exact.certify(net, claim, "float16,accumulate=float32,output=float32")
    assert (found.status, found.over_reals, found.replay.status) == ("refuted", "refuted", "real")


def test_overflow_is_a_counterexample():
    net = exact.Net([exact.Layer([[40000]]), "relu", exact.Layer([["1/65536"]])])
    assert exact.certify(net, exact.Property(0, 1, at_least=-1), "float16")
    found = exact.certify(net, exact.Property(0, 2, at_least=-1), "float16")
    assert (found.status, found.over_reals) == ("refuted", "proved") and "finite" in found.replay.reason


def test_decimal_ends_are_exact():
    same, tiny = exact.Layer([[1]]), Fraction(1, 10**30)
    for lower in "0", "0.1":  # 0.1 lies between two floats
        assert not exact.certify(same, exact.Property(lower, "0.1", at_most=Fraction("0.1") - tiny))
        assert exact.certify(same, exact.Property(lower, "0.1", at_most="0.1")).status != "refuted"
    assert exact.certify(same, exact.Property("0.1", "0.1", at_most="0.1")).status == "proved"
    found = exact.certify(same, exact.Property("0.1", "0.1", at_most="0.09"))
    assert found.counterexample.item() == Fraction("0.1")
    found = exact.certify(same, exact.Property(0, "0.1", at_most="0.0999999999"))  # float32 has no such input
    assert Fraction("0.0999999999") < found.counterexample.item() <= Fraction("0.1")


def test_cases_with_nothing_unsafe_or_everything():
    net, (zero, one), none = exact.Layer([[1]]), exact.array([[0], [1]]), exact.array(np.zeros((0, 1)))
    anything = Conjunction(none, none[:, 0], np.zeros(0, bool))
    assert exact.certify(net, UnsafeSet([Case(zero, one, ())], 1, 1, "test"), "float32").status == "proved"
    open_ended = Case(zero, one, (anything,), np.ones((2, 1), bool))
    found = exact.certify(net, UnsafeSet([Case(zero, one, ()), open_ended], 1, 1, "test"))
    assert 0 < found.counterexample.item() < 1


def test_a_value_that_is_undefined_in_the_box_is_an_error():
    net = model("float[1,1] x", "y = Log(x)")
    assert exact.certify(net, exact.Property("0.5", 2, at_most="0.7"), "float32")
    with pytest.raises(exact.ExactError, match="Log"):
        exact.certify(net, exact.Property(-1, 2, at_most=1))


def test_many_inputs_that_may_overflow_are_split_until_they_cannot():
    weights = np.vstack([np.ones(14), np.ones(14)]) * [4000, *[1] * 13]
    net = exact.Net(
        [exact.Layer(weights), "relu", exact.Layer([[1, -1], [-1, 1]]), exact.Layer(16 * np.eye(2))]
    )
    assert exact.certify(net, exact.Property(0, 1, at_most=9000), "float16,accumulate=float32")


def test_a_relu_is_never_negative():
    net = exact.Net([networks.dense([2, 4, 2], "relu", np.random.default_rng(0)), "relu"])
    assert exact.certify(net, exact.Property(-5, 5, at_least=0), "float32").status == "proved"
    assert exact.certify(net, exact.Property(-5, 5, at_least="1e-400")).status == "refuted"


def test_doubt_gives_the_share_that_is_settled():
    """Doubling is exact, which the noise does not know."""
    net = exact.Net([exact.Layer([[2, 0]]), "relu", exact.Layer([[-1]], [1])])
    found = exact.certify(net, exact.Property([-1, 0], [3, 1], at_most="1.000001"), "bfloat16")
    assert (found.status, found.over_reals) == ("unknown", "proved") and "too near a limit" in found.stopped
    assert 0.74 < found.settled < 0.75 and abs(found.coverage.settled.mean() - found.settled) < 1e-4


@pytest.fixture(scope="module")
def hard():
    """It holds, and takes two thousand boxes."""
    rng = np.random.default_rng(5)
    net = networks.dense([5, 20, 20, 20, 1], "relu", rng)
    seen = net.forward(networks.samples(-np.ones(5), np.ones(5), rng, 20000), exact.Floats("float64"))
    return net, exact.Property(-1, 1, at_least=seen.min() - 0.04)


def test_the_time_limit_gives_what_is_known(hard, rounds):
    early, late = (exact.certify(*hard, "float32", time_limit=limit) for limit in (15000, 18000))
    assert (
        early.status == early.over_reals == "unknown"
        and early.stopped == "the time limit of 15000 s was reached"
    )
    assert 0 < early.settled < late.settled < 1


def test_memory_is_bounded(hard, monkeypatch):
    monkeypatch.setattr(run, "MOST_HELD", 2000)
    assert "memory" in exact.certify(*hard).stopped


def test_ctrl_c_gives_what_is_known(hard, monkeypatch):
    advance = search.Search.advance

    def interrupted(self, seconds):
        if self.rounds == 14:
            raise KeyboardInterrupt
        return advance(self, seconds)

    monkeypatch.setattr(search.Search, "advance", interrupted)
    found = exact.certify(*hard)
    assert (found.status, found.stopped) == ("unknown", "it was interrupted") and 0 < found.settled < 1


def test_a_terminal_shows_progress(hard, monkeypatch):
    screen = type("Terminal", (io.StringIO,), {"isatty": lambda _: True})()
    monkeypatch.setattr("sys.stderr", screen)
    monkeypatch.setattr(stopping, "BAR_DELAY", 0)
    assert exact.certify(*hard, "float32") and "float32: 0.0% |" in screen.getvalue()


def test_depth_first_and_dask_do_the_same_work(hard, monkeypatch):
    distributed = pytest.importorskip("distributed")
    plain = exact.certify(*hard)
    monkeypatch.setattr(search, "WIDE", 0)
    monkeypatch.setattr(search, "MOST_BATCH", 4)
    monkeypatch.setattr(search, "ATTACK_EVERY", 1000)
    deep = exact.certify(*hard)
    options = {"processes": False, "n_workers": 2, "threads_per_worker": 1, "dashboard_address": None}
    with distributed.Client(**options, host="127.0.0.1", protocol="tcp://", set_as_default=False) as client:
        spread = exact.certify(*hard, scheduler=client)
        assert client.run_on_scheduler(lambda dask_scheduler: dask_scheduler.n_tasks)
    assert plain and deep and spread and plain.boxes == deep.boxes == spread.boxes > 50


def test_bad_arguments_are_refused():
    net, claim = cancelling()
    for options, words in (
        ({"time_limit": 0}, "time_limit"),
        ({"seed": -1}, "seed"),
        ({"floats": "x"}, "format"),
    ):
        with pytest.raises(exact.ExactError, match=words):
            exact.certify(net, claim, **options)
    with pytest.raises(exact.ExactError, match="a VNN-LIB file's path") as error:
        exact.certify(net, "(declare-const X_0 Real)\n" * 50)
    assert len(str(error.value)) < 200


@pytest.mark.parametrize("instance", [(1, 1), (2, 1), (2, 2), (3, 1), (3, 7), (4, 4), (5, 1), (7, 9)])
def test_acas_xu(data, instance):
    """`python -m tests.verify.certify.acasxu` runs them all."""
    assert acasxu.ours(instance, "float32")[0] == acasxu.ANSWERS[instance]


def test_mnist_has_all_that_textbook_crown_has_and_more(data, rounds):
    """`python -m tests.verify.certify.mnist` runs more networks, for longer."""
    counts = mnist.compare(data, "mnist_leaky_5x20.onnx", 0.02, time_limit=2000, images=40)
    assert counts["CROWN only"] == 0 and counts["proved"] > counts["CROWN"] > 10
