"""The named recipes that are tried against a result's bits, likeliest first."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import product

from exact.floats import Floats, Order

FEW = ("sequential", "pairwise", "reversed")
MORE = (
    *(f"lanes:{count}" for count in (2, 4, 8, 16, 32)),
    *(f"split:{count}" for count in (2, 3, 4, 8)),
    *(f"blocks:{size}" for size in (32, 64, 128, 256)),
    *(f"lanes:{count}({combine})" for count in (4, 8, 16) for combine in ("halving", "pairwise")),
    *("halving", "exact", "kahan"),
)
TINY_SUM = 8
"""A sum this short has few results in all, so random trees find most of them."""


def candidates(floats: Floats, length: int, biased: bool, thorough: bool = True) -> Iterator[Floats]:
    own = [floats.order.text] if floats.order.table is None else []
    orders = [*own, *FEW, *MORE * thorough]
    if thorough and length <= TINY_SUM:
        orders += [f"random:{seed}" for seed in range(min(length * length, 32))]
    places = [
        "first",
        *["last"] * biased,
        *["after"] * (biased and not floats.output.holds(floats.accumulate)),
    ]
    exact_products = 2 * floats.format.precision <= floats.accumulate.precision
    for order, fma, bias in product(
        dict.fromkeys(orders), [False] if exact_products else [False, True], places
    ):
        yield replace(floats, order=Order(order), fma=fma, bias=bias)
