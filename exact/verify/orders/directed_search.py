"""Searches for the orders that push a network's outputs one way, for one input.

Finite differences say which way each neuron should err. Each then takes whichever of a pool of orders errs
farthest that way, and the neurons that matter most get an order of their own. All of this only proposes:
the result is that of running the chosen orders.
"""

import math
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from exact.arithmetic import Value
from exact.floats import Floats, Order
from exact.nets.batches import rows_of
from exact.nets.net import Net
from exact.verify.orders import search
from exact.verify.orders.schedule import intercepted

POOL = (*search.FIXED, *map(Order.random, range(9)))
DIRECTED_NEURONS, MOST_TERMS, SHORT = 4, 4096, 14
"""Per product: how many neurons get an order of their own, if they have no more terms than this. Up to SHORT
terms it is the true extreme."""
MOST_WORK, MOST_VALUES = 2**31, 2**20

_DOUBLES = Floats("float64")


class DirectedSearch:
    def __init__(self, net: Net, x: Any, floats: Floats) -> None:
        """x is a batch of one input."""
        self.net, self.x, self.floats = net, x, floats
        self._sizes: dict[int, tuple[int, int]] = {}
        centre = self._perturbed(-1, 1)[0]
        self.work = sum(outputs * terms for outputs, terms in self._sizes.values())
        """Multiplications in one pass."""
        values = sum(outputs for outputs, _ in self._sizes.values())
        self._slopes = {
            call: np.nan_to_num(self._perturbed(call, outputs) - centre)
            for call, (outputs, _) in self._sizes.items()
            if outputs and outputs * self.work <= MOST_WORK and outputs * values <= MOST_VALUES
        }

    def _perturbed(self, chosen: int, copies: int) -> NDArray[np.float64]:
        """Float64 outputs for copies of the input. In copy i, result i of the chosen product is raised."""

        def dot(call: int, x: Value, w: Value, bias: Value | None) -> Value:
            x, w = (_DOUBLES.working(a, _DOUBLES.format) for a in (x, w))
            y = x @ w.swapaxes(-1, -2) + (0 if bias is None else _DOUBLES.working(bias, _DOUBLES.format))
            if chosen < 0:
                self._sizes[call] = y.size, x.shape[-1]
            elif call == chosen and y.size == copies**2:
                y = y + np.eye(copies).reshape(y.shape) * (abs(y).max() or 1) * 2.0**-24
            return y

        batch = rows_of(self.x, np.zeros(copies, np.intp))
        return np.asarray(self.net.forward(batch, intercepted(_DOUBLES, dot))).reshape(copies, -1)

    def push(self, target: NDArray[np.float64]) -> tuple[NDArray[np.float64], tuple[Order, ...]]:
        """Outputs with a large target·outputs, and the order of each product that gave them."""
        orders: list[Order] = []

        def dot(call: int, x: Value, w: Value, bias: Value | None) -> Value:
            has_slopes = call in self._slopes and len(w.shape) == 2
            orders.append(self._choose(self._slopes[call] @ target, x, w, bias) if has_slopes else POOL[0])
            return replace(self.floats, order=orders[-1]).dot(x, w, bias)

        y = self.net.forward(self.x, intercepted(self.floats, dot))
        return y.astype(np.float64).ravel(), tuple(orders)

    def _choose(self, slopes: NDArray[np.float64], x: Value, w: Value, bias: Value | None) -> Order:
        floats, (columns, terms), orders = self.floats, w.shape, list(POOL)
        results = np.array([replace(floats, order=o).dot(x, w, bias).astype(np.float64) for o in POOL])
        gains = np.nan_to_num(results.reshape(len(POOL), -1) * np.sign(slopes), nan=-math.inf)
        which = gains.argmax(axis=0)
        rows, w = (floats.working(a, floats.format).reshape(-1, terms) for a in (x, w))
        if bias is not None:
            bias = np.broadcast_to(floats.working(bias, floats.accumulate), results.shape[1:]).ravel()
        for i in np.argsort(-abs(slopes))[: DIRECTED_NEURONS * (terms <= MOST_TERMS)].tolist():
            if not (sign := int(np.sign(slopes[i]))):
                continue
            row, column = divmod(i, columns)
            total = search.Sum.of(floats, rows[row], w[column], None if bias is None else bias[i])
            proof = search.exhaustive(total) if len(total.leaves) <= SHORT else None
            order = (proof[1] if sign > 0 else proof[0]).order if proof else search.directed(total, sign)
            if order and sign * total.reach(order).value > gains[which[i], i]:
                which[i] = len(orders)
                orders.append(order)
        return Order.per_output(orders, which.reshape(-1, columns))
