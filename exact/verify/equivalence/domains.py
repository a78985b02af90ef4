"""What a network needs of its values in order to be defined: a divisor that is not zero, and the like.

A normal form forgets a value that is multiplied by zero, but a run still fails on it. Two networks that have
the same conditions are defined at the same inputs, unless one of them drops a value unread.
"""

from collections.abc import Iterable
from math import inf

import numpy as np

from exact.functions import FUNCTIONS
from exact.functions.record import Span
from exact.verify.equivalence.atoms import ZERO, Atoms
from exact.verify.equivalence.forms import ONE
from exact.verify.equivalence.indices import Ints, row_bytes
from exact.verify.equivalence.tape import Call, Greatest, Linear

Conditions = set[tuple[str, bytes]]


def conditions(atoms: Atoms, calls: Iterable[tuple[str, Ints]]) -> Conditions:
    """Those that signs do not settle. Each call is a function and its operands' names[element, operand]."""
    nonzero, found = _never_zero(atoms), Conditions()
    for function, members in calls:
        atom, side = members[:, 0, 0], np.sign(atoms.scalars.ranked(members[:, 0, 1]))
        never_negative = (atoms.signs[atom] * side > 0) | (side == 0)
        positive = never_negative & nonzero[atom] & (side != 0)
        if function == "divide":
            keys = members[~nonzero[members[:, 1, 0]], 1, :1]
        elif function == "power":
            exponents = [atoms.scalars.values[i] for i in members[:, 1, 1].tolist()]
            natural = (members[:, 1, 0] == ONE) & [n >= 0 and n.denominator == 1 for n in exponents]
            keys = members[~(natural | positive)].reshape(-1, 4)
        elif function == "tan":  # its poles lie inside its span
            keys = members[:, 0]
        elif function == "multiply" or (domain := FUNCTIONS[function].domain) == Span():
            continue
        elif domain == Span(0, closed=domain.closed):  # only the sign matters
            keys = np.stack([atom, side], axis=1)[~(never_negative if domain.closed else positive)]
        else:
            keys = members[~(never_negative & (domain.lower < 0 and domain.upper == inf)), 0]
        found.update((function, key) for key in row_bytes(keys))
    return found


def _excludes_zero(function: str) -> bool:
    values = FUNCTIONS[function].values if function in FUNCTIONS else Span()
    return values.lower > 0 or (values.lower == 0 and not values.closed)


def _never_zero(atoms: Atoms) -> np.ndarray:
    """For each atom, whether it is known not to be zero wherever it is defined."""
    nonzero = np.arange(atoms.count) == ONE
    for step in atoms.tape:
        reads = nonzero[step.inputs]
        if isinstance(step, Linear):  # a known sign means that every term has it
            found = (atoms.signs[step.atoms] != 0) & (reads.any(axis=1)[step.site] | (step.bias != ZERO))
        elif isinstance(step, Greatest):
            signs = atoms.signs[step.inputs] * atoms.scalars.ranked(step.members[..., 1])
            found = (reads & (signs > 0)).any(axis=1)
        elif isinstance(step, Call) and step.function in ("multiply", "divide", "sqrt"):
            found = (reads & (step.members[..., 1] != ZERO)).all(axis=1)
        else:
            found = np.full(len(step.atoms), _excludes_zero(step.function))
        nonzero[step.atoms] = found
    return np.asarray(nonzero)
