"""Networks that rank computed values, as a mixture of experts does, are compared along two routes.

Every atom gets a made-up value, so two networks that rank the same values take the same route. The second
route reverses every ranking, so both sides of a comparison are seen. A weight off a route is not compared,
so a pass needs it to be unchanged.
"""

from dataclasses import dataclass, replace

import numpy as np

from exact.arithmetic import Value
from exact.nets.graph import Graph
from exact.nets.infinities import Extended
from exact.verify.equivalence.forms import ONE, Form
from exact.verify.equivalence.indices import Ints
from exact.verify.equivalence.integers import is_lookup, reached
from exact.verify.equivalence.normal import Maxima, NormalForms

ROUTES = (1, -1)
"""The sign of the made-up values."""


@dataclass(frozen=True)
class Routed(NormalForms):
    route: int

    def argmax(self, x: Value) -> Ints:
        if not isinstance(x, Form | Maxima):
            return np.asarray(super().argmax(x))
        names = self.names(x)
        atom, scalar = names[..., 0], names[..., 1]
        if (atom == ONE).any():  # one side of a threshold would never be seen
            return np.asarray(super().argmax(x))
        self.atoms.ranked = True
        made_up = self.route * np.random.default_rng(0).uniform(1, 2, self.atoms.count)
        used, places = np.unique(scalar, return_inverse=True)
        factors = np.array([float(self.atoms.scalars.values[i]) for i in used.tolist()])
        return np.asarray((made_up[atom] * factors[places.reshape(scalar.shape)]).argmax(axis=-1))


def picked_weights(graph: Graph) -> set[str]:
    """The tensors of which the input decides what part is read. An embedding is read whole."""
    varying = reached(graph, graph.inputs)
    tables = [
        node.inputs[0]
        for node in graph.nodes
        if node.operator.moves and node.inputs[0] not in varying and not varying.isdisjoint(node.inputs)
        if not is_lookup(node, graph)
    ]
    return set(replace(graph, outputs=tuple(tables)).pruned().constants)


def masks_on_every_route(graph: Graph) -> set[str]:
    """Those that feed a first choice. What it ranks is compared, though a mask leaves no weight to count."""
    reals = reached(graph, graph.inputs) - graph.discrete
    choices = [
        node
        for node in graph.nodes
        if not (
            node.operator.measures or reals.isdisjoint(node.inputs) or graph.discrete.isdisjoint(node.outputs)
        )
    ]
    routed = reached(graph, (name for node in choices for name in node.outputs))
    ranked = {name for node in choices for name in reals.intersection(node.inputs)} - routed
    read = replace(graph, outputs=tuple(ranked)).pruned().constants
    return {name for name, value in read.items() if isinstance(value, Extended)}
