"""The free variables on which both networks run, so that their normal forms can be compared."""

from collections.abc import Iterator
from math import prod

import numpy as np

from exact.arithmetic import Value
from exact.errors import ExactError, GuardError
from exact.nets.graph import Graph
from exact.nets.net import Net, outputs_of
from exact.nets.shapes import discrete_inputs
from exact.verify.equivalence.atoms import Atoms
from exact.verify.equivalence.indices import Ints, Unsupported, check_size, numbered
from exact.verify.equivalence.integers import with_free_lookups
from exact.verify.equivalence.normal import NormalForms
from exact.verify.equivalence.pair import Pair

SHARED = 16
"""The free rows for lookups whose indices come from no input of integers."""


def settings(pair: Pair) -> Iterator[dict[str, Ints]]:
    """Values for the integer inputs. Tokens number their own places, and stand for all tokens.

    Any other is first as full as it can be, then drawn, and then as in the example.
    """
    fullest, drawn, start, rng = {}, {}, 1, np.random.default_rng(0)
    for name, own in pair.integers.items():
        shape = (pair.rows, *pair.shapes[name])
        fullest[name] = numbered(shape, start) if own.token else own.fullest(shape)
        if not own.token:
            drawn[name] = own.draw(shape, rng)
        start += prod(shape)
    yield fullest
    if drawn:
        yield fullest | drawn
    examples = {name: pair.integers[name].example for name in drawn}
    given = {name: np.resize(x, drawn[name].shape) for name, x in examples.items() if x is not None}
    if any((x != fullest[name]).any() for name, x in given.items()):
        yield fullest | given


class Variables:
    def __init__(self, pair: Pair, atoms: Atoms, integers: dict[str, Ints]) -> None:
        self.pair, self.atoms, self.integers = pair, atoms, integers
        self.inputs = atoms.fresh(pair.size)
        self._selectors: dict[int, Ints] = {}

    def run(self, graph: Graph, arithmetic: NormalForms) -> dict[str, Value]:
        graph = with_free_lookups(graph, lambda width: arithmetic.variables(self._rows(width)))
        net = Net(graph)
        fed = self.pair.fed(net, arithmetic.variables(self.inputs[None]), self.integers)
        for name, dtype in discrete_inputs(graph).items():
            if (fed[name].astype(dtype) != fed[name]).any():
                raise Unsupported(f"input {name} has more tokens than {dtype} can number")
        try:
            return outputs_of(net, fed, arithmetic)
        except GuardError:
            raise
        except ExactError as error:  # such as an integer that is made from a variable
            raise Unsupported(str(error)) from None

    def _rows(self, width: int) -> Ints:
        """A free one-hot row for each place that a token can come from, and one for padding."""
        if width not in self._selectors:
            count = 1 + (sum(values.size for values in self.integers.values()) or SHARED)
            check_size(count, width, 8)
            self._selectors[width] = self.atoms.fresh(count * width).reshape(count, width)
        return self._selectors[width]
