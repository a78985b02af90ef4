"""Polynomials as SymPy expressions: whole and exact, or cut short for reading."""

import re
from heapq import nsmallest
from itertools import pairwise
from typing import Any

import sympy
from sympy.printing.latex import LatexPrinter, translate

from exact.symbolic import polynomials as poly
from exact.symbolic.polynomials import Polynomial
from exact.symbolic.ring import Generator, Ring

_TERMS = 8
_FACTORS = 12
_BITS = 32


class _Cut(sympy.Function):  # type: ignore[misc]
    """The first terms of a sum, how many are left out, and a hash so that unequal cuts never cancel."""

    def _sympystr(self, printer: Any) -> str:
        shown, count, _ = self.args
        return f"({printer._print(shown)} + … {int(count):,} more)" if shown != 0 else "(…)"

    def _latex(self, printer: Any, exp: Any = None) -> str:
        shown, count, _ = self.args
        inner = (
            rf"{printer._print(shown)} + \ldots \text{{ {int(count):,} more}}" if shown != 0 else r"\ldots"
        )
        return f"({inner})" + (f"^{{{exp}}}" if exp else "")


class _Latex(LatexPrinter):  # type: ignore[misc]
    """Words are set upright, so that they do not read as products, and indices stay as users write them."""

    def _print_Symbol(self, symbol: Any, style: str = "plain") -> str:
        word = re.fullmatch(r"([A-Za-z]{2,}(?:_[A-Za-z]+)*)(\d*)", symbol.name)
        if not word or translate(word[1].split("_")[0]).startswith("\\"):
            return str(super()._print_Symbol(symbol, style))
        return rf"\mathrm{{{word[1]}}}".replace("_", r"\_") + (f"_{{{word[2]}}}" if word[2] else "")

    def _print_Indexed(self, entry: Any) -> str:
        if not all(index.is_Integer for index in entry.indices):
            return str(super()._print_Indexed(entry))
        return f"{{{self._print(entry.base)}[{','.join(map(str, entry.indices))}]}}"


def latex(expression: Any) -> str:
    return str(_Latex().doprint(expression))


def expression(ring: Ring, p: Polynomial) -> Any:
    """The exact expression. An array's entries are `sympy.Indexed`."""
    return _convert(ring, p, None)


def brief(ring: Ring, p: Polynomial, factored: bool = False, digits: int = 6) -> Any:
    """Only for reading: "…" stands for what is left out, and long coefficients are shown as decimals.

    They have the digits that tell them apart, so unequal terms never look alike, or cancel.
    """
    parts = [p, *(ring.generators[g].argument for g in ring.reached({m: p[m] for m in nsmallest(_TERMS, p)}))]
    sizes = sorted({abs(c) for part in parts for c in part.values()})
    closest = max((int((b / (b - a)).floor()) for a, b in pairwise(sizes)), default=1)
    short = _convert(ring, p, _TERMS, min(max(digits, closest.bit_length() // 3 + 2), 60))
    if factored and len(p) <= _TERMS and all(c.height_bits() <= _BITS for c in p.values()):
        return sympy.factor_terms(short)
    return short


def _convert(ring: Ring, p: Polynomial, most: int | None, digits: int = 6) -> Any:
    terms = []
    for m in p if most is None else nsmallest(most, p):
        term, powers = sympy.Rational(int(p[m].p), int(p[m].q)), poly.powers(m)
        if most is not None and p[m].height_bits() > _BITS:
            term = sympy.Float(term, digits)
        if most is not None and len(powers) > _FACTORS:
            term, powers = term * _Cut(0, 0, hash(m)), {}
        factors = [_generator(ring, ring.generators[g], most, digits) ** e for g, e in powers.items()]
        terms.append(sympy.Mul(term, *factors))
    shown = sympy.Add(*terms)
    return shown if len(terms) == len(p) else _Cut(shown, len(p) - len(terms), hash(poly.key(p)))


def _generator(ring: Ring, generator: Generator, most: int | None, digits: int) -> Any:
    if generator.kind == "variable":
        return (
            sympy.IndexedBase(generator.name)[generator.index]
            if generator.index
            else sympy.Symbol(generator.name)
        )
    inner = _convert(ring, generator.argument, most and most // 2, digits)
    match generator.kind:
        case "pi":
            return sympy.pi
        case "divisor":
            return inner
        case "side":
            return sympy.sign(inner)
        case "round":
            return sympy.Function("round")(inner)
        case "relu" | "step" if most is not None:
            return sympy.Function(generator.kind)(inner)
        case "relu":
            return sympy.Max(inner, 0)
        case "step":
            return sympy.Heaviside(inner, 0)
    return getattr(sympy, generator.kind)(inner)
