"""Affine layers collapse to one. The two sides run exact's own `forward` and `flatten`, on symbols."""

from typing import Any

from exact.nets.net import Layer, Net
from exact.symbolic import Proof, ProofStep, theorem
from exact.verify.theorems import prove


def shapes(n: int | str = "n", m: int | str = "m", k: int | str = "k") -> dict[str, tuple[int | str, ...]]:
    """n inputs, m neurons in the middle and k outputs."""
    return {"W1": (m, n), "b1": (m,), "W2": (k, m), "b2": (k,), "x": (n,)}


def collapsed(*layers: Layer) -> Layer:
    (layer,) = Net(layers).flatten().layers
    return layer


def two_layers(W1: Any, b1: Any, W2: Any, b2: Any, x: Any) -> Any:
    return Net([Layer(W1, b1), Layer(W2, b2)]).forward(x)


def one_layer(W1: Any, b1: Any, W2: Any, b2: Any, x: Any) -> Any:
    layer = collapsed(Layer(W1, b1), Layer(W2, b2))
    return layer.weights @ x + layer.bias


@theorem
def collapse_all_sizes() -> Proof:
    """Two affine layers of any sizes equal the one layer that flatten makes of them."""
    return prove(two_layers, one_layer, shapes(), floats=None)


@theorem
def collapse_any_depth() -> Proof:
    """Affine layers of any depth collapse to one, a layer at a time."""

    def one_more(W1: Any, b1: Any, W2: Any, b2: Any, W3: Any, b3: Any, x: Any) -> Any:
        first, second, third = Layer(W1, b1), Layer(W2, b2), Layer(W3, b3)
        layer = collapsed(collapsed(first, second), third)
        return {
            "output": Net([first, second, third]).forward(x),
            "weights": layer.weights,
            "bias": layer.bias,
        }

    def all_at_once(W1: Any, b1: Any, W2: Any, b2: Any, W3: Any, b3: Any, x: Any) -> Any:
        layer = collapsed(Layer(W1, b1), Layer(W2, b2), Layer(W3, b3))
        return {"output": layer.weights @ x + layer.bias, "weights": layer.weights, "bias": layer.bias}

    step = prove(one_more, all_at_once, {**shapes(), "W3": ("p", "k"), "b3": ("p",)}, floats=None)
    return step.after(
        ProofStep(
            "By induction on the depth. One layer is its own collapse, and two are collapse_all_sizes."
        ),
        ProofStep(
            "Suppose that all layers but the last two equal one layer (W1, b1), about which nothing more is "
            "assumed. Then the whole network equals one layer, and flatten's is the one that collapsing a "
            "layer at a time gives."
        ),
    )


@theorem
def collapse_entries(n: int = 4, m: int = 3, k: int = 2) -> Proof:
    """Two affine layers of given sizes equal the one layer that flatten makes of them, entry by entry."""
    return prove(two_layers, one_layer, shapes(n, m, k), floats=None)


@theorem(expect="refuted")
def collapse_through_relu() -> Proof:
    """Two affine layers with a ReLU between them equal the collapse of those layers."""

    def with_relu(W1: Any, b1: Any, W2: Any, b2: Any, x: Any) -> Any:
        return Net([Layer(W1, b1), "relu", Layer(W2, b2)]).forward(x)

    return prove(with_relu, one_layer, shapes(), floats=None)
