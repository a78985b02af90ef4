"""Brings two networks to normal forms over one table of atoms, and compares the names of their outputs."""

import time
from dataclasses import dataclass
from math import inf

import numpy as np

from exact.arithmetic import Value
from exact.errors import LimitError
from exact.nets.operators.operands import is_discrete
from exact.rational import rationals
from exact.verify.equivalence.atoms import Atoms
from exact.verify.equivalence.domains import Conditions, conditions
from exact.verify.equivalence.forms import Form
from exact.verify.equivalence.indices import Ints, Unsupported
from exact.verify.equivalence.naming import ExactNames
from exact.verify.equivalence.normal import NormalForms
from exact.verify.equivalence.pair import Pair
from exact.verify.equivalence.variables import Variables, settings


@dataclass(frozen=True, eq=False)
class Forms:
    atoms: Atoms
    inputs: Ints
    a: Ints
    b: Ints
    """The names of each network's outputs."""
    conditions: tuple[Conditions, Conditions]
    """What each needs in order to be defined."""

    @property
    def equal(self) -> bool:
        return np.array_equal(self.a, self.b)


def normal_forms(pair: Pair, deadline: float = inf) -> Forms:
    """Raises Unsupported where there is no normal form, or no time for it."""
    if pair.guarded:
        raise Unsupported("Python read a value or the batch size, so a graph holds for some inputs only")
    atoms = Atoms()
    exact_names = ExactNames(atoms)

    def namer(form: Form) -> Ints:
        if time.monotonic() > deadline:
            raise Unsupported("the time limit was reached; raise time_limit")
        return exact_names(form)

    arithmetic = NormalForms(rationals, atoms, namer)
    variables = Variables(pair, atoms, next(settings(pair)))
    try:
        ours, calls = variables.run(pair.a.graph, arithmetic), len(atoms.calls)
        sides = zip(*pair.matched(ours, variables.run(pair.b.graph, arithmetic), 1), strict=True)
        a, b = (np.concatenate([arithmetic.names(real(y))[0] for y in side]) for side in sides)
    except LimitError as error:
        raise Unsupported(str(error)) from None
    needs = conditions(atoms, atoms.calls[:calls]), conditions(atoms, atoms.calls[calls:])
    return Forms(atoms, variables.inputs, a, b, needs)


def real(output: Value) -> Value:
    if is_discrete(output):
        raise Unsupported("an output holds integers or labels")
    return output
