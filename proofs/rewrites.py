"""Rewrites that people ship, as plain NumPy. A file of your own theorems looks just like this one."""

from typing import Any

import numpy as np

from exact.symbolic import Proof, theorem
from exact.verify.theorems import prove


@theorem
def batchnorm_fold(inputs: int | str = "n", channels: int | str = "m") -> Proof:
    """A linear layer followed by BatchNorm equals one linear layer, with each row and its bias scaled."""

    def normalised(w: Any, b: Any, gamma: Any, beta: Any, mean: Any, var: Any, eps: Any, x: Any) -> Any:
        return gamma * (w @ x + b - mean) / np.sqrt(var + eps) + beta

    def folded(w: Any, b: Any, gamma: Any, beta: Any, mean: Any, var: Any, eps: Any, x: Any) -> Any:
        scale = gamma / np.sqrt(var + eps)
        return (scale[:, None] * w) @ x + (scale * (b - mean) + beta)

    per_channel = dict.fromkeys(("b", "gamma", "beta", "mean", "var"), (channels,))
    shapes = {"w": (channels, inputs), **per_channel, "eps": (), "x": (inputs,)}
    return prove(normalised, folded, shapes, given=lambda var, eps: [var >= 0, eps > 0])


@theorem
def norm_gain_fold() -> Proof:
    """The gain of RMSNorm, and the gain and bias of LayerNorm, fold into the linear layer that follows."""

    def rms(x: Any, eps: Any) -> Any:
        return x / np.sqrt((x**2).mean(-1, keepdims=True) + eps)

    def centred(x: Any) -> Any:
        return x - x.mean(-1, keepdims=True)

    def apart(x: Any, gain: Any, bias: Any, eps: Any, W: Any) -> Any:
        return (rms(x, eps) * gain) @ W.T, (rms(centred(x), eps) * gain + bias) @ W.T

    def folded(x: Any, gain: Any, bias: Any, eps: Any, W: Any) -> Any:
        return rms(x, eps) @ (W * gain).T, rms(centred(x), eps) @ (W * gain).T + W @ bias

    shapes = {"x": ("t", "d"), "gain": ("d",), "bias": ("d",), "eps": (), "W": ("m", "d")}
    return prove(apart, folded, shapes, given=lambda eps: eps > 0)


@theorem
def lora_merge() -> Proof:
    """A layer with a low-rank adapter beside it equals the layer with the update added to its weights."""

    def adapted(W: Any, A: Any, B: Any, alpha: Any, x: Any) -> Any:
        return W @ x + alpha / A.shape[0] * (B @ (A @ x))

    def merged(W: Any, A: Any, B: Any, alpha: Any, x: Any) -> Any:
        return (W + alpha / A.shape[0] * (B @ A)) @ x

    return prove(
        adapted, merged, {"W": ("m", "n"), "A": ("r", "n"), "B": ("m", "r"), "alpha": (), "x": ("n",)}
    )


@theorem
def relu_scaling(inputs: int | str = "n", hidden: int | str = "m", outputs: int | str = "k") -> Proof:
    """Scaling a ReLU neuron's weights and bias by s > 0, and its outgoing weights by 1/s, changes nothing."""

    def original(W1: Any, b1: Any, W2: Any, x: Any) -> Any:
        return W2 @ np.maximum(W1 @ x + b1, 0)

    def rescaled(W1: Any, b1: Any, W2: Any, s: Any, x: Any) -> Any:
        return original(s[:, None] * W1, s * b1, W2 / s, x)

    shapes = {
        "W1": (hidden, inputs),
        "b1": (hidden,),
        "W2": (outputs, hidden),
        "s": (hidden,),
        "x": (inputs,),
    }
    return prove(original, rescaled, shapes, given=lambda s: s > 0)


@theorem
def one_pass_variance(count: int | str = "n") -> Proof:
    """The variance is the mean of the squares minus the square of the mean."""

    def two_passes(x: Any) -> Any:
        return ((x - x.mean()) ** 2).mean()

    def one_pass(x: Any) -> Any:
        return (x**2).mean() - x.mean() ** 2

    return prove(two_passes, one_pass, {"x": (count,)})
