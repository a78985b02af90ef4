"""Faults of a whole network or of an operator that is more than one sum: each is a network or an arithmetic
that differs from the reference in one way."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import count, product
from typing import Any

import numpy as np
from numpy.typing import NDArray

from exact.arithmetic import Value, arrange
from exact.floats import Floats
from exact.formats import Format
from exact.functions import FUNCTIONS
from exact.nets.graph import Node
from exact.nets.net import Net
from exact.nets.operators import OPERATORS
from exact.verify.bounds.interval import Doubles, rounded
from exact.verify.bounds.sums import contract
from exact.verify.check.accumulators import ACCUMULATOR, NARROW_SUMS, PARTIALS
from exact.verify.check.faults import MISCOUNTS, NARROW_INPUTS, narrower
from exact.verify.check.products import PRODUCTS
from exact.verify.reference import Reference

BIASED = ("Conv", "Dense", "Gemm", "LayerNormalization")
MOST_NODES = 8
"""A fault in one node is tried for this many. Deeper models are better checked layer by layer."""


def _tail(width: int, n: int) -> slice:
    return slice(n - n % width, n)


Part = Callable[[int], slice]
"""Which of n terms."""
ENDS: dict[str, Part] = {"The last term": lambda n: slice(n - 1, n), "The first term": lambda n: slice(1)}
TAILS = {f"The tail past a multiple of {width} terms": partial(_tail, width) for width in (4, 8, 16, 32, 64)}
MISPLACINGS: dict[str, Callable[[NDArray[Any]], NDArray[Any]]] = {
    "is shifted up by one neuron": partial(np.roll, shift=1),
    "is shifted down by one neuron": partial(np.roll, shift=-1),
    "is read backwards": np.flip,
}


class Altered(Reference):
    """The reference, with its products (or `only` one, from 0), sums or functions done another way."""

    def __init__(
        self,
        format: Format | None,
        product: Callable[[Doubles, Doubles], Doubles] = contract,
        total: Callable[[Doubles], Doubles] | None = None,
        functions: dict[str, Callable[[Doubles], Doubles]] | None = None,
        only: int | None = None,
    ) -> None:
        super().__init__(format)
        self.only, self.turns = only, count()
        self.product, self.total, self.functions = product, total, functions or {}

    def _contract(self, x: Doubles, w: Doubles) -> Doubles:
        return self.product(x, w) if self.only in (None, next(self.turns)) else contract(x, w)

    def sum(self, x: Value) -> Doubles:
        return np.asarray(self.total(self._operand(x))) if self.total else super().sum(x)

    def apply(self, function: str, x: Value) -> Doubles:
        return np.asarray(self.functions.get(function, FUNCTIONS[function].float64)(self._operand(x)))


@dataclass(frozen=True)
class Variant:
    name: str
    detail: str
    net: Net
    arithmetic: Callable[[Format | None], Reference] = Reference
    """Takes the format in which values are stored, if any."""
    cost: float = 1.0


def variants(net: Net, floats: Floats, used: set[str], thorough: bool) -> Iterator[Variant]:
    """`used` is the reference's. Those that are `thorough` are never near enough to pass for rounding."""

    def altered(name: str, detail: str, cost: float = 1.0, **changes: object) -> Variant:
        return Variant(name, detail, net, partial(Altered, **changes), cost)  # type: ignore[arg-type]

    gelu, tanh_form = FUNCTIONS["gelu"].float64, FUNCTIONS["gelu_tanh"].float64
    if used & {"gelu", "gelu_tanh", "erf"}:
        swapped = {"gelu": tanh_form, "gelu_tanh": gelu, "erf": _erf_by_tanh}
        form = (
            "erf form, where the model has the tanh form"
            if "gelu_tanh" in used
            else "tanh form, where the model has the erf form"
        )
        yield altered(
            "other GELU",
            f"GELU is computed in its {form}: another function, not rounding",
            0,
            functions=swapped,
        )
        quick = dict.fromkeys(("gelu", "gelu_tanh"), lambda x: x * FUNCTIONS["sigmoid"].float64(1.702 * x))
        yield altered(
            "other GELU",
            "GELU is computed as x·sigmoid(1.702x): another function, not rounding",
            functions=quick,
        )
    for rank, format in enumerate(narrower(NARROW_INPUTS[:4], floats.format)):
        name, cost = f"{format} inputs", 1 + 0.7 * rank
        for mode in ("nearest-even", "toward-zero")[: ("dot" in used) * (1 + (format.name == "tf32"))]:
            detail = f"The factors of each product are rounded to {format}"
            yield altered(name, detail, cost, product=partial(_narrow_product, format, mode))
        if thorough:
            yield Variant(name, f"The input is rounded to {format}", net, partial(_NarrowInput, format), cost)
            yield Variant(name, f"Every value is stored in {format}", net, partial(_always, format), cost)
    yield from _edited(net, thorough)
    products = sum(node.op in PRODUCTS for node in net.graph.nodes)
    for (name, verb, sign), (place, part) in product(MISCOUNTS, (ENDS | TAILS if thorough else ENDS).items()):
        detail, cost = f"{place} of each sum is {verb}", 2 if place in ENDS else 4
        if "dot" in used:
            faulty = partial(_miscounted_product, sign, part)
            yield altered(name, detail, cost, product=faulty)
            for i in range(min(products, MOST_NODES) if thorough and products > 1 else 0):
                yield altered(
                    name, f"{detail}, in product {i + 1} of {products}", cost + 2, product=faulty, only=i
                )
        if "sum" in used and thorough:  # one number moves a whole row, as does the rounding of a narrow sum
            yield altered(name, detail, cost, total=partial(_miscounted_sum, sign, part))
    if "square" in used and "sqrt" in used:
        yield Variant("unbiased variance", "The variance is divided by n − 1, not n", net, _Unbiased)
    for format in narrower(NARROW_SUMS, floats.accumulate) if thorough else ():
        for fma, bias in product((False, True), ("first", "last")):
            recipe = Floats("float64", format, format, fma=fma, bias=bias)
            yield Variant(
                ACCUMULATOR, f"Each sum is accumulated in {format}", net, partial(_Summed, recipe), 3
            )
        for parts in 2, 4, 8:
            recipe = Floats("float64", order=f"split:{parts}:{format}", bias="last")
            detail = f"Each sum is split into {parts} parts, and each is rounded to {format}"
            yield Variant(PARTIALS, detail, net, partial(_Summed, recipe), 3)


def _edited(net: Net, thorough: bool) -> Iterator[Variant]:
    def swap(changes: dict[int, Node]) -> Net:
        return Net(
            replace(net.graph, nodes=tuple(changes.get(i, node) for i, node in enumerate(net.graph.nodes)))
        )

    nodes = dict(enumerate(net.graph.nodes))
    bare = {
        i: replace(n, inputs=n.inputs[:2]) for i, n in nodes.items() if n.op in BIASED and any(n.inputs[2:])
    }
    for i in list(bare)[:MOST_NODES]:
        yield Variant("missing bias", f"The bias of {nodes[i].label} is left out", swap({i: bare[i]}))
        constants, bias = net.graph.constants, nodes[i].inputs[2]
        for words, move in MISPLACINGS.items() if thorough and bias in constants else ():
            graph = replace(net.graph, constants={**constants, bias: arrange(constants[bias], move)})
            yield Variant("misplaced bias", f"The bias of {nodes[i].label} {words}", Net(graph), cost=3)
    if len(bare) > 1:
        yield Variant("missing bias", "Every bias is left out", swap(bare))
    norms = {i: node for i, node in nodes.items() if "epsilon" in OPERATORS[node.op].defaults}
    for epsilon in (0.0, 1e-12, 1e-8, 1e-6, 1e-5, 1e-4, 1e-3) if norms else ():
        changed = {
            i: replace(node, attributes={**node.attributes, "epsilon": epsilon}) for i, node in norms.items()
        }
        yield Variant(
            "other epsilon", f"The normalisation adds {epsilon:g} to the variance", swap(changed), cost=3
        )


class _NarrowInput(Reference):
    def __init__(self, inputs: Format, format: Format | None) -> None:
        super().__init__(format)
        self.inputs = inputs

    def lift(self, values: object) -> Doubles:
        return rounded(super().lift(values), self.inputs)


class _Summed(Reference):
    def __init__(self, recipe: Floats, format: Format | None) -> None:
        super().__init__(format)
        self.recipe = recipe

    def dot(self, x: Value, w: Value, bias: Value | None = None) -> Doubles:
        addend = None if bias is None else self._operand(bias)
        return self.store(self.recipe.dot(self._operand(x), self._operand(w), addend))

    def sum(self, x: Value) -> Doubles:
        return rounded(self.recipe.sum(self._operand(x)), "float64")


class _Unbiased(Reference):
    squares: Doubles | None = None

    def square(self, x: Value) -> Doubles:
        self.squares = super().square(x)
        return self.squares

    def sum(self, x: Value) -> Doubles:
        n, squared = x.shape[-1], self.squares is not None and self.squares.size == x.size
        self.squares = None
        return super().sum(x) * (n / (n - 1) if squared and n > 1 else 1)


def _always(format: Format, _: Format | None) -> Reference:
    return Reference(format)


def _erf_by_tanh(z: Doubles) -> Doubles:
    """What the tanh form of GELU puts in place of erf(x/√2)."""
    x = z * math.sqrt(2)
    return np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))


def _narrow_product(format: Format, mode: str, x: Doubles, w: Doubles) -> Doubles:
    return contract(rounded(x, format, mode), rounded(w, format, mode))


def _miscounted_product(sign: int, part: Part, x: Doubles, w: Doubles) -> Doubles:
    terms = part(x.shape[-1])
    return contract(x, w) + sign * contract(x[..., terms], w[..., terms])


def _miscounted_sum(sign: int, part: Part, x: Doubles) -> Doubles:
    return np.asarray(x.sum(-1) + sign * x[..., part(x.shape[-1])].sum(-1))
