"""One suite for all arithmetics: each runs every operator and every function, against outside answers.

An arithmetic may refuse a step that it has no rule for, in its own stated way, but never an affine one.
The same samples hold each operator to its traits.
"""

import copy
import re
from dataclasses import replace
from functools import cache

import gmpy2
import numpy as np
import pytest
from flint import arb
from onnx import numpy_helper

import exact
from exact.errors import UndecidedError
from exact.functions import FUNCTIONS
from exact.nets.evaluate import evaluate
from exact.nets.float_balls import Declined, FloatBalls
from exact.nets.graph import Graph, Node
from exact.nets.infinities import ExtendedReals
from exact.nets.operators import OPERATORS
from exact.nets.operators.operands import is_discrete
from exact.nets.rows import independent
from exact.nets.shapes import BLANKS
from exact.precision import working_precision
from exact.rational import array, bounds, fractions, rationals
from exact.rational.deferred import Deferred
from exact.rational.plain import Balls, IrrationalError
from exact.symbolic.arrays import Symbols
from exact.symbolic.expressions import Expressions
from exact.symbolic.field import Stuck
from exact.symbolic.points import Points
from exact.verify.bounds import Bounds, Honest
from exact.verify.certify.relaxation import relax, whole_range
from exact.verify.certify.stages import Stages
from exact.verify.certify.staging import Draft, Staging, Variables
from exact.verify.check.models.spread import Spreads
from exact.verify.equivalence.atoms import Atoms
from exact.verify.equivalence.forms import ONE
from exact.verify.equivalence.indices import Unsupported
from exact.verify.equivalence.naming import ExactNames
from exact.verify.equivalence.normal import NormalForms
from exact.verify.equivalence.regions import NotAffine, Slopes, Traced
from exact.verify.reference import Reference
from tests.files.onnx.node_cases import arrays, collected
from tests.files.onnx.sketch import model
from tests.functions.oracle import ORACLES, inside

NO_SAMPLE = {"Guard"}
"""It computes nothing, and the tests of capture cover it."""


def one_node(op, x, y, **constants):
    graph = Graph({"x": x.shape}, (Node(op, ("x", *constants), ("y",)),), {}, ("y",), {"x": x.dtype.name})
    return replace(graph, constants={name: array(value) for name, value in constants.items()}), x, [y]


@cache
def sample(op):
    """A graph of one such node, its one input, and the right outputs."""
    for function in (function for function in FUNCTIONS.values() if function.operator == op):
        x = inside(function, np.float32([[-2.5, -0.375, 0.125], [0.5, 0.75, 3.25]]))
        return one_node(
            op, x, np.float32(np.vectorize(ORACLES[function.name])(x.astype(object) * gmpy2.mpfr(1)))
        )
    if op == "Dense":
        x, w, b = np.float32([[1, -2], [0.5, 3]]), np.float32([[1, 2], [3, 4], [5, 6]]), np.float32([7, 8, 9])
        return one_node(op, x, x @ w.T + b, w=w, b=b)
    if op in ("Cast", "CastLike"):  # ONNX's own cases are full of infinities
        x, body = np.float32([[0.1, -3]]), "y = Cast<to=11>(x)" if op == "Cast" else "y = CastLike(x, wide)"
        return exact.load(model("float[1,2] x", body, wide=np.float64(0))).graph, x, [np.float64(x)]
    candidates = []
    for case in collected():
        nodes = case.model.graph.node
        if [node.op_type for node in nodes] != [op] or re.search("empty|string", case.name):
            continue
        xs, ys = map(arrays, case.data_sets[0])
        if (
            all(isinstance(v, np.ndarray) and v.size and np.isfinite(v).all() for v in (*xs, *ys))
            or op[:2] == "Is"
        ):
            chosen = OPERATORS[op].typed
            rank = xs[chosen].dtype != np.float32, xs[chosen].ndim < 2, sum(v.size for v in (*xs, *ys))
            candidates.append((rank, case.name, case.model, xs, ys))
    _, _, proto, xs, ys = min(candidates, key=lambda candidate: candidate[:2])
    proto, names = copy.deepcopy(proto), [value.name for value in proto.graph.input]
    x = xs[OPERATORS[op].typed]
    proto.graph.initializer.extend(
        numpy_helper.from_array(v, n) for n, v in zip(names, xs, strict=True) if v is not x
    )
    if op[:2] == "Is":  # the exact arithmetics take no such inputs
        x, ys = np.where(np.isfinite(x), x, 1), [np.zeros_like(y) for y in ys]
    return exact.load(proto).graph, x, ys


def run(graph, x, arithmetic, lift=None):
    given = x[None] if is_discrete(x) else (lift or arithmetic.lift)(x[None])
    return evaluate(graph, dict.fromkeys(graph.inputs, given), arithmetic)


def through(arithmetic, ends):
    return lambda graph, x: [
        y if is_discrete(y) else ends(arithmetic.lower(y)) for y in run(graph, x, arithmetic)
    ]


def enclosed(y):
    return [end.round("float64") for end in bounds(y)]


def floats(y):
    return [np.asarray(y, float)] * 2


def intervals(y):
    return y.lower, y.upper


def on_symbols(graph, x):
    """The prover's scalars, over the field of numbers in which it checks a counterexample."""
    arithmetic = Symbols.of(Points(), array([0])).arithmetic
    value = np.vectorize(lambda real: float(arb(real.value)), otypes=[float])
    ys = run(graph, x, arithmetic, lambda x: arithmetic.lift(array(x)))
    return [y if is_discrete(y) else floats(value(arithmetic.lower(y).entries)) for y in ys]


class Evaluated(Expressions):
    """SymPy takes seconds over a nest of functions, so each result goes on as a number."""

    def apply(self, function, x):
        return self.lift(super().apply(function, x).entries.astype(float))


def on_expressions(graph, x):
    ys = run(graph, x, arithmetic := Evaluated())
    return [y if is_discrete(y) else floats(arithmetic.lift(y).entries) for y in ys]


def on_normal_forms(graph, x):
    atoms = Atoms()
    arithmetic, inputs = NormalForms(rationals, atoms, ExactNames(atoms)), atoms.fresh(x.size)
    ys = run(graph, x, arithmetic, lambda x: arithmetic.variables(inputs.reshape(x.shape)))
    names = [y if is_discrete(y) else (arithmetic.names(y),) for y in ys]
    values, scalars = np.zeros((atoms.count, 1)), np.array([float(scalar) for scalar in atoms.scalars.values])
    values[ONE], values[inputs, 0] = 1, x.ravel()
    for step in atoms.tape:
        values[step.atoms] = step.forward(values, scalars)
    return [y if is_discrete(y) else floats(values[y[0][..., 0], 0] * scalars[y[0][..., 1]]) for y in names]


def on_slopes(graph, x):
    arithmetic = Slopes(piecewise=True)
    ys = run(graph, x, arithmetic, lambda x: Traced(array(x), arithmetic.tape))
    return [y if is_discrete(y) else enclosed(getattr(y, "value", y)) for y in ys]


def on_stages(graph, x):
    """Over a box of one point."""
    draft = Draft(x.size)
    arithmetic, inputs = Staging(draft, None), Variables(np.arange(1, x.size + 1).reshape(1, *x.shape))
    arithmetic.lift(inputs)  # so that there is a stage; the inputs themselves stay exact, for a tie's sake
    ys = run(graph, x, arithmetic, lambda _: inputs)
    places = [y if is_discrete(y) else (draft.variables(arithmetic.lower(y)) - 1,) for y in ys]
    stages, point = Stages(x.size, tuple(draft.stages), np.arange(0)), x.reshape(1, -1)
    ends = relax(stages, whole_range(stages, point, point)).ends[0]
    return [y if is_discrete(y) else ends[:, y[0]] for y in places]


FLOAT32 = exact.Floats("float32")
ARITHMETICS = {
    "rationals": (through(rationals, enclosed), ()),
    "extended reals": (through(ExtendedReals(rationals, "here"), enclosed), ()),
    "fractions": (through(fractions, enclosed), IrrationalError),
    "deferred": (
        through(Deferred(Balls()), lambda y: floats(np.vectorize(float, otypes=[float])(y.whole()))),
        (),
    ),
    "balls": (through(Balls(), lambda y: floats(np.vectorize(float, otypes=[float])(y))), ()),
    "float balls": (through(FloatBalls(), lambda y: [end.floats for end in y.bounds()]), Declined),
    "float32": (through(FLOAT32, floats), ()),
    "float64, stochastic": (
        through(exact.Floats("float64", order="pairwise", rounding="stochastic"), floats),
        (),
    ),
    "reference": (through(Reference(), floats), ()),
    "spreads": (through(Spreads(), lambda y: floats(Spreads().lift(y).value)), (exact.ExactError,)),
    "bounds": (through(Bounds(FLOAT32), intervals), UndecidedError),
    "honest": (through(Honest(FLOAT32), intervals), UndecidedError),
    "symbols": (on_symbols, Stuck),
    "expressions": (on_expressions, ()),
    "normal forms": (on_normal_forms, Unsupported),
    "slopes": (on_slopes, NotAffine),
    "stages": (on_stages, (exact.ExactError,)),
}
SAMPLED = sorted(OPERATORS.keys() - NO_SAMPLE)


@pytest.mark.parametrize("name", ARITHMETICS)
@pytest.mark.parametrize("op", SAMPLED)
def test_every_arithmetic_runs_every_operator(op, name):
    (graph, x, ys), (outputs, refusal) = sample(op), ARITHMETICS[name]
    affine = OPERATORS[op].linear or OPERATORS[op].sums
    try:
        with working_precision(96):
            found = outputs(graph, x)
    except refusal:
        assert not affine or (op == "BatchNormalization" and name == "fractions")
        return
    except exact.ExactError:  # a size must be a number that is known
        assert OPERATORS[op].typed in OPERATORS[op].sizing and name in (
            "balls",
            "deferred",
            "expressions",
            "float balls",
            "symbols",
            "normal forms",
            "slopes",
        )
        return
    for got, y in zip(found, ys, strict=True):
        if is_discrete(y):
            np.testing.assert_array_equal(got[0], y, strict=True)
            continue
        for end in got:  # ONNX's answers are in float32, and an interval must be narrow too
            fast = name == "honest" and op in ("GRU", "LSTM", "RNN", "Sigmoid")  # a GPU's tanh has 11 bits
            np.testing.assert_allclose(end[0], y, 1e-3, 2e-3 if fast else 1e-4 * np.abs(y).max())


@pytest.mark.parametrize("op", SAMPLED)
def test_bounds_hold_the_recipe_and_shapes_need_no_values(op):
    graph, x, ys = sample(op)
    for arithmetic in Bounds(FLOAT32), Honest(FLOAT32):
        try:
            pairs = list(zip(run(graph, x, arithmetic), run(graph, x, FLOAT32), strict=True))
        except UndecidedError:
            continue
        for ends, y in pairs:
            assert is_discrete(y) or arithmetic.lower(ends).contains(floats(FLOAT32.lower(y))[0]).all()
    if OPERATORS[op].typed not in OPERATORS[op].sizing:
        assert [y.shape[1:] for y in run(graph, x, BLANKS)] == [y.shape for y in ys]


@pytest.mark.parametrize("op", SAMPLED)
def test_an_operator_has_its_traits(op):
    graph, x, ys = sample(op)
    assert [graph.dtypes[name] for name in graph.outputs] == [y.dtype.name for y in ys]
    operator = graph.nodes[-1].operator

    def f(x):
        return Reference().lower(run(graph, x, Reference())[0])[0]

    if not is_discrete(x) and not is_discrete(ys[0]):
        x = x.astype(float)
        step = np.abs(np.random.default_rng(0).normal(size=x.shape)) * 3
        if operator.sums or 0 in operator.linear:
            np.testing.assert_allclose(f(x - step) + f(x + step), 2 * f(x), atol=1e-9)
        if operator.monotone:
            assert (f(x + step) >= f(x)).all()
        if operator.kind == "reshape":
            np.testing.assert_array_equal(f(x).ravel(), x.ravel())
        if operator.moves:
            constants = (np.asarray(c, float).ravel() for c in graph.constants.values() if not is_discrete(c))
            assert np.isin(f(x + step), np.concatenate([[0], (x + step).ravel(), *constants])).all()
    (name,) = graph.inputs
    if x.ndim > 1 and independent(replace(graph, inputs={name: (None, *x.shape[1:])}), {name: x.shape[1:]}):
        rows = np.concatenate([x, x[::-1, ..., ::-1]])
        np.testing.assert_allclose(f(rows), np.concatenate([f(row[None]) for row in rows]), atol=1e-9)
