"""Exporters write a mask's −∞ as the least float. A softmax cannot tell the two apart in any float format."""

from dataclasses import replace

import numpy as np

from exact.nets.infinities import extended
from exact.nets.net import Net
from exact.verify.diff.storage import dtype_of, floats_of, real_constants

HUGE = 2.0**100


def with_infinite_masks(net: Net) -> Net:
    """The same network if it has no such constant."""
    masks = {}
    for name, value in real_constants(net).items():
        floats, format = floats_of(value), dtype_of(value)
        least = floats.astype(float) <= -(format.largest if format.name == "float16" else HUGE)
        if least.any():
            masks[name] = extended(np.where(least, -np.inf, floats).astype(floats.dtype))
    return Net(replace(net.graph, constants={**net.graph.constants, **masks})) if masks else net
