"""python -m tests.verify.certify.mnist: decisions on 100 MNIST images, in float32 and every order, beside
textbook CROWN over the reals. It needs EXACT_TEST_DATA.
"""

import argparse
from collections import Counter

import numpy as np

import exact
from tests.benchmarks.harness import data
from tests.verify.certify.networks import crown_certifies, float_layers


def compare(folder, name, radius, time_limit, images=100):
    """How often each status comes, and how often CROWN proves the same. Pixels stay in [0, 1]."""
    net = exact.load(folder / "models" / name, activations="relu" if name.endswith(".npz") else None)
    leak = max(
        node.attributes.get("alpha", 0.01) if node.op == "LeakyRelu" else 0 for node in net.graph.nodes
    )
    layers, counts = float_layers(net), Counter()
    for x in np.load(folder / "patterns" / "mnist100.npz")["images"].reshape(100, -1)[:images] / 255:
        lower, upper = (x - radius).clip(0, 1), (x + radius).clip(0, 1)
        label = int(net.forward(x).argmax())
        claim = exact.Property(lower, upper, decide="argmax", label=label)
        found = exact.certify(net, claim, "float32", time_limit=time_limit)
        theirs = crown_certifies(layers, lower, upper, label, leak)
        counts.update({found.status: 1, "CROWN": theirs, "CROWN only": theirs and not found})
    return counts


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--radius", type=float, default=0.02)
    parser.add_argument("--time-limit", type=float, default=1, help="for each image, in seconds")
    options = parser.parse_args()
    for name in "mnist_mlp.npz", "mnist_leaky_5x20.onnx":
        print(name, dict(sorted(compare(data(), name, options.radius, options.time_limit).items())))
