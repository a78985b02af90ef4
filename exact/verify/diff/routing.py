"""Networks that rank computed values, as a mixture of experts does, are compared along one route.

Every atom gets a made-up value, so two networks that rank the same values take the same route. A weight off
that route is not compared, so a pass needs it to be unchanged.
"""

from dataclasses import replace

import numpy as np

from exact.arithmetic import Value
from exact.nets.graph import Graph
from exact.verify.equivalence.forms import ONE, Form
from exact.verify.equivalence.indices import Ints
from exact.verify.equivalence.integers import is_lookup, reached
from exact.verify.equivalence.normal import NormalForms, Peak


class Routed(NormalForms):
    def argmax(self, x: Value) -> Ints:
        if not isinstance(x, Form | Peak):
            return np.asarray(super().argmax(x))
        names = self.names(x)
        atom, scalar = names[..., 0], names[..., 1]
        if (atom == ONE).any():  # one side of a threshold would never be seen
            return np.asarray(super().argmax(x))
        self.atoms.ranked = True
        made_up = np.random.default_rng(0).uniform(1, 2, self.atoms.count)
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
