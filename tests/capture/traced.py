"""What the tests of NumPy code share: NumPy's own results are the oracle."""

import numpy as np

from exact.capture.arguments import Arguments
from exact.capture.code import capture
from exact.capture.numpy.graphs import call

A, V = np.array([[1.5, -2, 0], [0.25, 3, -1]]), np.array([2, -0.5, 3])
OTHER_A, OTHER_V = np.array([[0, 0.5, -1.25], [-4, 1, 2.5]]), np.array([0.75, 1.5, -2])
TABLE = np.arange(12.0).reshape(4, 3)


def graph_of(program, a=A, v=V, **options):
    return capture(program, Arguments.of(program, (a, v)), **options).graph


def assert_holds_elsewhere(program):
    """The graph from one example gives NumPy's shape, dtype and values on another."""
    graph = graph_of(program)
    (found,) = call(graph, {"a": OTHER_A, "v": OTHER_V})
    wanted = program(OTHER_A.copy(), OTHER_V.copy())
    wanted = wanted.round("float64") if hasattr(wanted, "arrange") else np.asarray(wanted)
    assert found.shape == wanted.shape and wanted.dtype.name in (graph.dtypes[graph.outputs[0]], "object")
    np.testing.assert_allclose(found, wanted.astype(float), 1e-9)
