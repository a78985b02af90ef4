"""Random programs, run on symbols and on numbers. Every normal form must have the program's value."""

import operator
from fractions import Fraction
from itertools import chain

import mpmath
import pytest
import sympy
from flint import arb, ctx, fmpq
from hypothesis import given, settings
from hypothesis import strategies as st

import exact
from exact.functions import FUNCTIONS
from exact.symbolic import signs as sign
from exact.symbolic.algebra import Algebra, Term
from exact.symbolic.arrays import symbols
from exact.symbolic.field import Stuck
from exact.symbolic.points import Points
from exact.symbolic.reals import Real, maximum, real

ASSUMED = {
    "x": sign.ANY,
    "y": sign.ANY,
    "p": sign.POSITIVE,
    "q": sign.NONNEGATIVE,
    "n": sign.NEGATIVE,
    "z": sign.NONZERO,
}


def snapped(x):
    """A multiple of 1/2 that the oracle's last digits have missed is put back."""
    return x if settled(x - (near := mpmath.nint(2 * x) / 2)) else near


def cubic(x):
    return mpmath.tanh(mpmath.sqrt(2 / mpmath.pi) * (x + x**3 * 44715 / 1000000))


MEANINGS = {name: getattr(mpmath, name, None) for name in FUNCTIONS} | {
    "exp2": lambda x: 2**x,
    "log2": lambda x: mpmath.log(x, 2),
    "gelu": lambda x: x * mpmath.ncdf(x),
    "gelu_tanh": lambda x: x / 2 * (1 + cubic(x)),
    "round": mpmath.nint,
    "trunc": lambda x: mpmath.mpf(int(x)),
}


def clipped(a):
    return -maximum(-maximum(a, a.constant(-3)), a.constant(-3))


def tamed(name):
    """Arguments stay small, so that the oracle's digits last."""
    return (
        lambda a: (clipped(a) if name in GROWING else a).apply(name),
        lambda a: MEANINGS[name](snapped(min(max(a, -3), 3) + mpmath.mpf(0) if name in GROWING else a)),
    )


def raised(e):
    return lambda a: a**e, lambda a: a ** rational(e)


GROWING = {"exp", "exp2", "expm1", "sinh", "cosh", "erfc", "gelu", "gelu_tanh"}
UNARY = {name: tamed(name) for name in FUNCTIONS} | {
    "power 1/3": raised(Fraction(1, 3)),
    "power -3/4": raised(Fraction(-3, 4)),
    "times pi": (lambda a: a * a.pi(), lambda a: a * mpmath.pi),
    "negate": (operator.neg, operator.neg),
    "abs": (abs, abs),
    "square": (lambda a: a**2, lambda a: a * a),
    "invert": (lambda a: 1 / a, lambda a: 1 / a),
    "relu": (lambda a: maximum(a, a.constant(0)), lambda a: max(a, mpmath.mpf(0))),
}
BINARY = {
    "add": (operator.add, operator.add),
    "subtract": (operator.sub, operator.sub),
    "multiply": (operator.mul, operator.mul),
    "divide": (operator.truediv, operator.truediv),
    "maximum": (maximum, max),
    "hypot": (lambda a, b: (a * a + b * b).apply("sqrt"), mpmath.hypot),
    "where": (lambda a, b: a + (a >= b) * (a * b - a), lambda a, b: a * b if settled(a - b) >= 0 else a),
    "mask": (lambda a, b: b * (a != 0), lambda a, b: b * (settled(a) != 0)),
}

WITH_RULES = ["exp", "log", "sqrt", "sin", "cos", "floor", "round", "abs", "invert", "power 1/3"]

programs = st.recursive(
    st.sampled_from([*ASSUMED, 0, 1, -1, 2, 12, Fraction(1, 3)]),
    lambda inner: (
        st.tuples(st.sampled_from(list(UNARY)) | st.sampled_from(WITH_RULES), inner)
        | st.tuples(st.sampled_from(list(BINARY)), inner, inner)
    ),
    max_leaves=7,
)
points = st.fixed_dictionaries(
    {
        name: st.sampled_from([n for n in (0, 1, -1, 2, -3) if sign.of(n) & signs])
        for name, signs in ASSUMED.items()
    }
)


def settled(x):
    """The oracle works to 200 digits, so anything this small is a zero."""
    return mpmath.mpf(0) if abs(x) < 1e-150 else x


def run(program, values, lift, oracle=False):
    if not isinstance(program, tuple):
        return values[program] if isinstance(program, str) else lift(program)
    name, *operands = program
    result = {**UNARY, **BINARY}[name][oracle](*(run(part, values, lift, oracle) for part in operands))
    return settled(result) if oracle else result


def rational(c):
    return mpmath.mpf(int(c.numerator)) / int(c.denominator)


def value(ring, p, point):
    """A polynomial at a point, with each generator's claim about its own sign checked on the way."""

    def generator(g):
        own = ring.generators[abs(g)]
        meanings = {"divisor": lambda a: a, "relu": lambda a: max(a, 0), "step": lambda a: int(a > 0)}
        if own.kind == "variable":
            result = point[own.name]
        elif own.kind == "pi":
            result = +mpmath.pi
        else:
            result = (meanings | MEANINGS)[own.kind](snapped(value(ring, own.argument, point)))
        assert sign.of(settled(result)) & own.signs
        return result if g > 0 else mpmath.mpf(1) / result

    return settled(mpmath.fsum(rational(c) * mpmath.fprod(map(generator, m)) for m, c in p.items()))


def in_its_case(ring, p, point):
    """p built again in a branch, with each ReLU and step on or off as it is at the point."""
    branch, values = Algebra(), {}
    branch.ring = ring.branch()
    for g in sorted(ring.reached(p)):
        if (own := ring.generators[g]).kind in ("relu", "step"):
            on = branch.rebuilt([own.argument], values)[0] if own.kind == "relu" else {(): fmpq(1)}
            values[g] = on if value(ring, own.argument, point) > 0 else {}
    return branch.ring, branch.ring.reduce(branch.rebuilt([p], values)[0])


@settings(max_examples=8 * settings().max_examples)
@given(st.lists(programs, min_size=1, max_size=3), st.lists(points, min_size=3, max_size=3))
def test_normal_forms_keep_the_value_and_the_sign(sources, some_points):
    algebra = Algebra()
    variables = {name: Real(algebra, Term(algebra.ring.variable(name, ()))) for name in ASSUMED}
    for name, signs in ASSUMED.items():
        algebra.ring.learn(variables[name].value.polynomial, signs)
    for program in sources:
        try:
            term = run(program, variables, lambda c: real(algebra, c)).value
        except Stuck:
            continue
        factor, rest = algebra.ring.split(term.polynomial, sign.NONZERO)
        for point in some_points:
            with mpmath.workdps(200):
                wanted = run(program, {k: mpmath.mpf(v) for k, v in point.items()}, rational, oracle=True)
                assert isinstance(wanted, mpmath.mpf), "a root or a logarithm was taken outside its domain"
                assert not settled(value(algebra.ring, term.polynomial, point) - wanted)
                split = value(algebra.ring, {factor: fmpq(1)}, point) * value(algebra.ring, rest, point)
                assert not settled(split - wanted)
                assert sign.of(wanted) & algebra.signs(term)
                assert not settled(value(*in_its_case(algebra.ring, term.polynomial, point), point) - wanted)
                for fact, signs in chain(*algebra.ring.bounds.values()):
                    assert sign.of(value(algebra.ring, fact, point)) & signs


@settings(max_examples=4 * settings().max_examples)
@given(programs, points)
def test_numbers_enclose_the_value(program, point):
    field = Points()
    with ctx.workprec(300), mpmath.workdps(200):
        try:
            found = run(
                program, {k: real(field, v) for k, v in point.items()}, lambda c: real(field, c)
            ).value
        except Stuck:
            return
        wanted = run(program, {k: mpmath.mpf(v) for k, v in point.items()}, rational, oracle=True)
        assert arb(found).overlaps(arb(mpmath.nstr(wanted, 170), 1e-140))


def test_a_network_runs_on_symbols_and_gives_sympy_back():
    w, b, x = symbols(w=(2, 3), b=(2,), x=(3,))
    out = exact.Net([exact.Layer(w, b), "relu", exact.Layer([["1/3", 0.5]])]).forward(x).to_sympy()
    hidden = (w.to_sympy() * x.to_sympy() + b.to_sympy()).applyfunc(lambda e: sympy.Max(e, 0))
    assert out == sympy.Matrix([hidden[0] / 3 + hidden[1] / 2])


def test_symbols_of_two_calls_do_not_mix():
    ((a,), (b,)) = symbols(x=(2,)), symbols(x=(2,))
    with pytest.raises(Stuck, match="earlier call"):
        a.arithmetic.add(a, b)
