"""Random networks, honest folds of them, and broken ones.

`python -m tests.verify.diff.mutations FIRST STOP` counts the verdicts on a range of seeds.
"""

import sys
from collections import Counter

import ml_dtypes
import numpy as np

import exact
from tests.verify.equivalence.samples import chain

DTYPES = (np.float32, np.float16, ml_dtypes.bfloat16)
MUTATIONS = ("zeroed", "negated", "transposed", "rescaled")
FOLDS = ("batchnorm", "cast", "collapse", "pairs")
EPSILON = float(np.float32(1e-5))
VISIBLE = 8
"""A mutant is visible if it moves the outputs this many times as far as the honest fold, or a rounding."""


class Case:
    """BEFORE, and the layers of an honest AFTER, each as (weights, bias)."""

    def __init__(self, seed):
        self.rng = rng = np.random.default_rng(seed)
        self.dtype, self.fold, self.conv = DTYPES[seed % 3], FOLDS[seed // 3 % 4], bool(seed // 12 % 2)
        self.depth = int(rng.integers(2, 13))
        self.width = int(rng.choice([2, 3, 4] if self.conv else [4, 16, 48]))
        merges = self.fold in ("collapse", "pairs")
        self.activation = None if merges else [None, "Relu", "Tanh"][rng.integers(3)]
        self.shape = (1, self.width, 3, 3) if self.conv else (1, self.width)
        # Padding keeps two kernels from merging, so a merged run has only one that is wider than a point.
        sides = [3 if self.conv and (i == 0 or not merges) else 1 for i in range(self.depth)]
        layers = [self._layer(side, np.float64 if self.fold == "cast" else self.dtype) for side in sides]
        norms = [self._norm() if self.fold == "batchnorm" else None for _ in layers]
        self.before = self.net(layers, norms)
        if merges:
            run = self.depth if self.fold == "collapse" else 2
            self.layers = [self._merged(layers[i : i + run]) for i in range(0, self.depth, run)]
        else:
            self.layers = [self._folded(*each) for each in zip(layers, norms, strict=True)]
        self.original = layers

    def _layer(self, side, dtype):
        shape = (self.width, self.width, side, side)[: 4 if self.conv else 2]
        gain = 1.4 if self.activation == "Relu" else 1.1
        w = self.rng.standard_normal(shape) * gain / np.sqrt(self.width * min(side * side, 6))
        return w.astype(dtype), (0.1 * self.rng.standard_normal(self.width)).astype(dtype)

    def _norm(self):
        gamma, variance = self.rng.uniform(0.6, 1.4, (2, self.width))
        beta, mean = 0.2 * self.rng.standard_normal((2, self.width))
        return [v.astype(self.dtype) for v in (gamma, beta, mean, variance)]

    def _folded(self, layer, norm):
        w, b = (v.astype(self.dtype) for v in layer)
        if norm is None:
            return w, b
        gamma, beta, mean, variance = norm
        s = gamma / np.sqrt(variance + self.dtype(EPSILON))
        return (w.T * s).T, (b - mean) * s + beta

    def _merged(self, layers):
        """Products in float32, rounded after each, and associated at random."""
        if len(layers) == 1:
            return layers[0]
        cut = self.rng.integers(1, len(layers))
        (w, b), (v, c) = self._merged(layers[:cut]), self._merged(layers[cut:])
        v = v.reshape(self.width, self.width).astype(np.float32)
        product = np.tensordot(v, w.astype(np.float32), 1)
        return product.astype(self.dtype), (v @ b.astype(np.float32)).astype(self.dtype) + c

    def net(self, layers, norms=None):
        steps = []
        for (w, b), norm in zip(layers, norms or [None] * len(layers), strict=True):
            steps.append(("Conv", w, b, {"pads": (w.shape[-1] // 2,) * 4}) if self.conv else ("Dense", w, b))
            steps += [step for step in (norm and ("BatchNormalization", *norm), self.activation) if step]
        return chain(self.shape, *steps[: -1 if self.activation else None])

    def mutant(self):
        """What was done, and the layers. Half of the merges are made from a broken layer instead."""
        rng = self.rng
        inside = self.fold == "collapse" and rng.random() < 0.5
        layers = list(self.original if inside else self.layers)
        kind, i, whole = rng.choice(MUTATIONS).item(), rng.integers(len(layers)), rng.random() < 0.5
        w, b = (v.copy() for v in layers[i])
        rows = slice(None) if whole else rng.integers(self.width)
        if kind == "transposed":
            w[rows] = w.swapaxes(0, 1).copy()[rows]
        else:
            factor = {"zeroed": 0, "negated": -1, "rescaled": rng.choice([0.5, 0.9, 1.05, 1.25, 2])}[kind]
            w[rows] *= self.dtype(factor)
        layers[i] = w, b
        return f"{kind} {'layer' if whole else 'neuron'}", [self._merged(layers)] if inside else layers

    def visible(self, layers):
        """Judged apart from `diff`, by a plain float64 run."""
        x = np.random.default_rng(1).standard_normal((32, *self.shape[1:]))
        y, honest, broken = (
            net.forward(x, exact.Floats("float64"))
            for net in (self.before, self.net(self.layers), self.net(layers))
        )
        rounding = exact.Format.of(self.dtype).unit_roundoff * np.linalg.norm(y)
        return np.linalg.norm(broken - y) > VISIBLE * max(np.linalg.norm(honest - y), rounding)

    def __repr__(self):
        kind = "convolutional" if self.conv else "dense"
        return f"{self.fold}, {self.depth} {kind} of {self.width}, {self.activation}, {self.dtype.__name__}"


def main(first, stop):
    counts = Counter()
    for seed in range(first, stop):
        case = Case(seed)
        honest = exact.diff(case.before, case.net(case.layers))
        counts["honest", honest.verdict] += 1
        if not honest:
            print(seed, case, "honest:", honest.verdict, honest.reason, flush=True)
        name, layers = case.mutant()
        if case.visible(layers):
            result = exact.diff(case.before, case.net(layers))
            counts["visible", result.verdict] += 1
            if result.verdict != "wrong":
                print(seed, case, name, result.verdict, result.reason, flush=True)
        else:
            counts["not visible", "not run"] += 1
    print(dict(counts))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
