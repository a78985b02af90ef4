"""The verdict on a result that plainly holds, ahead of the measurement that gives its details."""

import math
from copy import deepcopy
from typing import Any

import numpy as np
from numpy.typing import NDArray

from exact.nets.net import Net
from exact.rational import as_numpy
from exact.rational.reading import is_float
from exact.threads import spans, spread
from exact.verify.check.arguments import arrays_of
from exact.verify.check.decisions import decided_values
from exact.verify.check.declaration import Declaration, main_recipe
from exact.verify.check.measure import measure
from exact.verify.check.models.screen import screen, screen_recipe
from exact.verify.check.parts import Whole
from exact.verify.check.records import Check

FEW, MANY = 2**10, 2**21
"""With at most FEW elements given, no value on the way is large. Past MANY, given or on the way, the full
measurement is the leaner one, as it works on some rows at a time. That is no help with a loss, which is one
number."""
PART = 2**18
"""Samples are screened in parts, each with about so many elements in its widest value."""


def quickly(net: Net, x: object, observed: object, declaration: Declaration) -> Check | None:
    """None leaves the question to `measure`."""
    values = np.asarray(observed) if isinstance(observed, np.floating) else as_numpy(observed)
    graph = net.graph
    given = [values, *arrays_of(x)]
    if not all(type(each) is np.ndarray for each in given) or not is_float(values.dtype):
        return None
    size = graph.constant_size + sum(each.size for each in given)
    most = MANY if values.size > 1 else math.inf
    if size > most or (floats := screen_recipe(net, x, values, declaration, "observed")) is None:
        return None
    # The details come later from `measure`, which may refuse a quantizing recipe or leave a decision open.
    if floats.quantizes or decided_values(graph):
        return None
    parts = [(x, values)]
    if size > FEW:
        if (width := Whole(net, x, main_recipe(graph, floats)).width) > most:
            return None
        if width > PART and _is_by_rows(net, x, values):
            parts = [
                (given[1][span], values[span]) for span in spans(len(values), len(values) * PART // width)
            ]
    if not all(spread(lambda part: screen(net, *part, floats), parts)):
        return None
    x, values = deepcopy(x), values.copy()
    return Check.holding(lambda: measure(net, x, values, declaration)[0])


def _is_by_rows(net: Net, x: object, observed: NDArray[Any]) -> bool:
    """Whether each row of the result comes from the same row of the one input."""
    if not isinstance(x, np.ndarray) or (batch := net.batch(x)).shape != x.shape:
        return False
    return observed.shape[:1] == x.shape[:1] and net.separates(batch)
