"""Work that is split between two devices, for every size. Each part may be split again."""

from typing import Any

import numpy as np

from exact.symbolic import Proof, theorem
from exact.verify.theorems import prove


@theorem
def column_parallel() -> Proof:
    """Each device takes some columns of the weights and applies the activation; the results are joined."""

    def split(x: Any, A1: Any, A2: Any, b1: Any, b2: Any) -> Any:
        return np.concatenate([np.maximum(x @ A1 + b1, 0), np.maximum(x @ A2 + b2, 0)], -1)

    def whole(x: Any, A1: Any, A2: Any, b1: Any, b2: Any) -> Any:
        return np.maximum(x @ np.concatenate([A1, A2], -1) + np.concatenate([b1, b2]), 0)

    return prove(split, whole, {"x": ("t", "d"), "A1": ("d", "n"), "A2": ("d", "m"), "b1": "n", "b2": "m"})


@theorem
def row_parallel() -> Proof:
    """Each device takes some rows of the weights and their inputs; the results are summed, with one bias."""

    def split(x: Any, B1: Any, B2: Any, b: Any) -> Any:
        n = B1.shape[0]
        return x[:, :n] @ B1 + x[:, n:] @ B2 + b

    def whole(x: Any, B1: Any, B2: Any, b: Any) -> Any:
        return x @ np.concatenate([B1, B2]) + b

    return prove(split, whole, {"x": ("t", "n + m"), "B1": ("n", "d"), "B2": ("m", "d"), "b": "d"})


@theorem
def variance_merge() -> Proof:
    """The mean and variance of two batches together follow from each one's count, mean and variance."""

    def merged(x: Any, y: Any) -> Any:
        n, m, gap = x.shape[0], y.shape[0], y.mean(0) - x.mean(0)
        squares = n * x.var(0) + m * y.var(0) + gap**2 * n * m / (n + m)
        return {"variance": squares / (n + m), "mean": x.mean(0) + gap * m / (n + m)}

    def together(x: Any, y: Any) -> Any:
        both = np.concatenate([x, y])
        return {"variance": both.var(0), "mean": both.mean(0)}

    return prove(merged, together, {"x": ("n", "d"), "y": ("m", "d")})
