"""The named recipes that are tried against a result's bits, likeliest first."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import product

from exact.floats import Floats, Order
from exact.floats.order import KERNEL_ORDERS

FEW = ("sequential", "pairwise", "reversed")
MORE = (*KERNEL_ORDERS, "exact", "kahan")
TINY_SUM = 8
"""A sum this short has few results in all, so random trees find most of them."""


def candidates(floats: Floats, length: int, biased: bool, thorough: bool = True) -> Iterator[Floats]:
    own = [floats.order.text] if floats.order.table is None else []
    orders = [*own, *FEW, *MORE * thorough]
    if thorough and length <= TINY_SUM:
        orders += [f"random:{seed}" for seed in range(min(length * length, 32))]
    after_cast = biased and not floats.output.holds(floats.accumulate)
    places = ["first", *["last"] * biased, *["after"] * after_cast]
    exact_products = 2 * floats.format.precision <= floats.accumulate.precision
    fmas = [False] if exact_products else [False, True]
    for order, fma, bias in product(dict.fromkeys(orders), fmas, places):
        yield replace(floats, order=Order(order), fma=fma, bias=bias)
