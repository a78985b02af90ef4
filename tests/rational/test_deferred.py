"""Deferred elements equal those of a whole run, and cost only what feeds them."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import exact
from exact.nets.graph import Graph, Node
from exact.rational.deferred import Deferred
from exact.rational.plain import Fractions


def network(seed):
    """Padding, groups, a pooling, a shared value, a comparison, a join and a stacked product."""
    rng = np.random.default_rng(seed)
    nodes = (
        Node("Conv", ("x", "w", "b"), ("c",), {"pads": (1, 1, 1, 1), "group": 2}),
        Node("MaxPool", ("c",), ("p",), {"kernel_shape": (2, 2), "strides": (2, 2)}),
        Node("Greater", ("p", "half"), ("g",)),
        Node("Mul", ("p", "p"), ("m",)),
        Node("Where", ("g", "m", "p"), ("s",)),
        Node("Concat", ("s", "p"), ("j",), {"axis": 2}),
        Node("MatMul", ("j", "s"), ("y",)),
    )
    constants = {"w": rng.normal(size=(4, 1, 3, 3)), "b": rng.normal(size=4), "half": 0.5}
    return Graph({"x": (None, 2, 6, 6)}, nodes, {k: exact.array(v) for k, v in constants.items()}, ("y",))


@settings(max_examples=10)
@given(st.integers(0, 1000), st.lists(st.integers(0, 143), max_size=5))
def test_any_elements_equal_those_of_a_whole_run(seed, picks):
    net, x = exact.Net(network(seed)), np.random.default_rng(seed).normal(size=(2, 2, 6, 6))
    y, true = net.forward(x, Deferred(exact.fractions)), net.forward(x)
    assert y.at(y.places().flat[picks]).tolist() == true.reshape(-1)[picks].tolist()
    assert y.whole().tolist() == true.tolist()


def test_a_report_rechecks_only_the_products_that_feed_its_worst_element(monkeypatch):
    products, plain = [], Fractions._product
    monkeypatch.setattr(
        Fractions, "_product", lambda ar, x, w: products.append(x.size * len(w)) or plain(ar, x, w)
    )
    rng = np.random.default_rng(0)
    nodes = Node("Conv", ("x", "w"), ("h",)), Node("Relu", ("h",), ("r",)), Node("Conv", ("r", "w"), ("y",))
    graph = Graph({"x": (None, 4, 20, 20)}, nodes, {"w": exact.array(rng.normal(size=(4, 4, 3, 3)))}, ("y",))
    assert exact.compare(exact.Net(graph), rng.normal(size=(2, 4, 20, 20)), "float32").confirmed
    assert sum(products) == 36 + 36 * 36


@pytest.mark.parametrize("last", ["Relu", "Exp"])
def test_a_quotient_with_no_value_may_go_unread(last):
    nodes = (
        Node("Div", ("c", "x"), ("d",)),
        Node("Greater", ("x", "c"), ("g",)),
        Node("Where", ("g", "c", "d"), ("m",)),
        Node(last, ("m",), ("y",)),
    )
    net = exact.Net(Graph({"x": (1,)}, nodes, {"c": exact.array("-1/3")}, ("y",)))
    assert exact.compare(net, [0], "float32").confirmed


def test_an_infinity_on_the_way_is_rechecked_too():
    nodes = Node("Log", ("x",), ("d",)), Node("Max", ("d", "c"), ("y",))
    net = exact.Net(Graph({"x": (2,)}, nodes, {"c": exact.array("-1/3")}, ("y",)))
    assert exact.compare(net, [0, 1], "float32").confirmed
