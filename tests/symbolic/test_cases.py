"""Proofs by cases against brute force, on piecewise functions whose pieces all meet a small grid."""

import operator
from fractions import Fraction
from itertools import product

from hypothesis import example, given, settings
from hypothesis import strategies as st

from exact.symbolic.algebra import Algebra, Term
from exact.symbolic.cases import vanishes_in_every_case
from exact.symbolic.reals import Real, maximum, real

OPERATIONS = {
    "max": (maximum, max),
    "min": (lambda a, b: -maximum(-a, -b), min),
    "-": (operator.sub, operator.sub),
    ">": (lambda a, b: +(a > b), lambda a, b: int(a > b)),
    "==": (lambda a, b: +(a == b), lambda a, b: int(a == b)),
}
GRID = list(product([Fraction(n, 4) for n in range(-9, 10)], repeat=2))

programs = st.recursive(
    st.sampled_from(["x", "y", 0, 1]),
    lambda inner: st.tuples(st.sampled_from(list(OPERATIONS)), inner, inner),
    max_leaves=3,
)


def run(program, leaves, oracle):
    if isinstance(program, tuple):
        return OPERATIONS[program[0]][oracle](*(run(part, leaves, oracle) for part in program[1:]))
    return leaves[program]


def proved_equal(a, b):
    algebra = Algebra()
    leaves = {name: Real(algebra, Term(algebra.ring.variable(name, ()))) for name in "xy"}
    leaves |= {n: real(algebra, n) for n in (0, 1)}
    residual = run(("-", a, b), leaves, oracle=False).value.polynomial
    return vanishes_in_every_case(algebra.ring, residual, [])


@settings(max_examples=4 * settings().max_examples)
@given(programs, programs)
@example((">", "x", "y"), ("-", 1, (">", "y", "x")))  # they differ on a line only
@example(("min", ("==", "x", 1), ("==", "y", 0)), 0)  # and these at one point
def test_it_proves_just_what_holds_on_the_grid(a, b):
    equal = all(run(("-", a, b), {"x": x, "y": y, 0: 0, 1: 1}, oracle=True) == 0 for x, y in GRID)
    assert proved_equal(a, b) == equal


@given(programs, programs, programs)
def test_max_distributes_over_min(a, b, c):
    assert proved_equal(("max", a, ("min", b, c)), ("min", ("max", b, a), ("max", c, a)))
