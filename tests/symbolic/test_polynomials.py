"""The sparse polynomials against SymPy's `expand`."""

import sympy
from flint import fmpq
from hypothesis import given
from hypothesis import strategies as st

from exact.symbolic import polynomials as poly

X = sympy.symbols("x0:4")


def polynomials(least_exponent=-2):
    monomials = st.dictionaries(st.integers(1, 3), st.integers(least_exponent, 2)).map(poly.monomial)
    coefficients = st.builds(fmpq, st.sampled_from([1, -1, 2, -3]), st.integers(1, 2))
    return st.dictionaries(monomials, coefficients, max_size=4)


def read(p):
    assert all(c != 0 and list(m) == sorted(m) and not {-g for g in m} & set(m) for m, c in p.items())
    terms = (
        sympy.Rational(str(c)) * sympy.prod(X[g] if g > 0 else 1 / X[-g] for g in m) for m, c in p.items()
    )
    return sympy.Add(*terms)


@given(polynomials(), polynomials())
def test_sums_and_products(p, q):
    assert read(poly.total([p, q])) == read(p) + read(q)
    assert read(poly.product(p, q)) == sympy.expand(read(p) * read(q))
    assert poly.total([p, poly.scale(p, fmpq(-1))]) == {}


@given(polynomials().filter(bool))
def test_the_common_factor_has_each_least_exponent(p):
    least = {
        g: min(term.as_coeff_exponent(X[g])[1] for term in sympy.Add.make_args(read(p))) for g in (1, 2, 3)
    }
    assert poly.common(p) == {g: e for g, e in least.items() if e}


@given(polynomials(0), polynomials(0).filter(bool))
def test_a_quotient_is_exact(p, q):
    assert (found := poly.quotient(p, q)) is None or poly.product(found, q) == p
    if len(multiple := poly.product(p, q)) >= len(p):
        assert poly.quotient(multiple, q) == p
