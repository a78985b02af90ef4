"""`Floats`: a recipe for float arithmetic, and the arithmetic that follows it bit for bit."""

import copy
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from importlib import import_module
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from exact.arguments import checked_seed
from exact.arithmetic import Arithmetic, Value
from exact.errors import ExactError
from exact.floats import inputs, text
from exact.floats.cores import CORES
from exact.floats.order import Order
from exact.formats import Format, widen
from exact.formats.draws import Draws
from exact.formats.format import Overflow
from exact.formats.rounding import mode_of, pack
from exact.rational.arrays import as_rows

if TYPE_CHECKING:
    from exact.floats.elementwise import Operation
    from exact.floats.trace import Trace
    from exact.quantization import Scheme

BIASES = ("first", "last", "after")


@dataclass(frozen=True, init=False, repr=False)
class Floats(Arithmetic):
    """Rounds inputs and weights to `format`; the bias, each product (unless fused) and each sum to
    `accumulate`; and the result to `output`. The defaults are the plain loop: start at the bias, add left to
    right, no FMA.

    Its values are NumPy arrays. `subnormals` and `overflow`, if given, apply to all three formats.
    """

    format: Format
    accumulate: Format
    output: Format
    order: Order
    fma: bool
    bias: str
    """Added to the "first" term taken, "last" to the finished sum, or "after" the output cast."""
    rounding: str
    cast: str | None
    """The mode of conversions, where it differs from `rounding`."""
    seed: int
    """Stochastic calls draw afresh, one after another. This determines the whole sequence."""
    weights: "Scheme | None"
    inputs: "Scheme | None"
    """Each factor of a product with stored weights is quantized, and its values are rounded to `format`."""
    layers: tuple[tuple[str, "Floats"], ...]
    """Other recipes for the modules or nodes of these names. They draw from this recipe's seed."""
    _draws: Draws | None = field(init=False, compare=False)
    """None in a recipe that stands for one call."""

    def __init__(
        self,
        format: object,
        accumulate: object = None,
        output: object = None,
        order: object = "sequential",
        fma: bool = False,
        bias: str = "first",
        rounding: str = "nearest-even",
        *,
        cast: str | None = None,
        seed: int = 0,
        subnormals: bool | None = None,
        overflow: Overflow | None = None,
        weights: "Scheme | str | None" = None,
        inputs: "Scheme | str | None" = None,
        layers: Mapping[str, object] | Sequence[tuple[str, object]] | None = None,
    ) -> None:
        if isinstance(format, str) and "," in format:
            raise ExactError(f"{format!r:.80} is a whole recipe, not a format; read it with Floats.parse")
        formats = {"format": format, "accumulate": accumulate, "output": output}
        for name, given in formats.items():
            own = Format.of(format if given is None else given)
            plain = subnormals is None and overflow is None
            self.__dict__[name] = own if plain else own.variant(subnormals=subnormals, overflow=overflow)
        if not isinstance(bias, str) or bias not in BIASES:
            raise ExactError(f"bias is {bias!r:.80}; choose from: {', '.join(BIASES)}")
        if not isinstance(fma, bool | np.bool_):
            raise ExactError(f"fma is {fma!r:.80}; give True or False")
        cast = None if mode_of(rounding) == mode_of(rounding if cast is None else cast) else cast
        self.__dict__.update(order=Order.of(order), fma=bool(fma), bias=bias, rounding=rounding)
        self.__dict__.update(cast=cast, seed=checked_seed(seed))
        self.__dict__["_draws"] = Draws(self.seed)
        for name, scheme in ("weights", weights), ("inputs", inputs):
            self.__dict__[name] = (
                None if scheme is None else import_module("exact.quantization").Scheme(scheme)
            )
        listed = layers if isinstance(layers, tuple | list) else [layers] * (layers is not None)
        named = layers.items() if isinstance(layers, Mapping) else listed
        self.__dict__["layers"] = tuple(sorted(dict(map(_layer, named)).items()))
        text.check_cores(self)

    @property
    def quantizes(self) -> bool:
        return self.weights is not None or self.inputs is not None

    @cached_property
    def cast_mode(self) -> str:
        """The rounding mode of conversions: of inputs, weights and biases, and of results to `output`."""
        return self.cast or self.rounding

    @cached_property
    def stochastic(self) -> bool:
        return "stochastic" in (self.rounding, self.cast)

    def draw(self, purpose: str = "arithmetic") -> int:
        """The seed for one call. Take it on the calling thread, never in a job that is spread.

        Casts count apart, so that a layer's `forward` gives the bits of a bare `dot`, which casts for itself.
        """
        return self._draws.take(purpose) if self.stochastic and self._draws else self.seed

    def restarted(self) -> "Floats":
        """An equal recipe at the start of its draws. This one keeps its place."""
        return replace(self) if self.stochastic or self.layers else self

    def derived(self, **changes: Any) -> "Floats":
        """Other settings for a step of the same run: unlike `replace`, it shares this recipe's draws."""
        other = replace(self, **changes)
        other.__dict__["_draws"] = self._draws
        return other

    def for_layer(self, name: str) -> "Floats":
        """The recipe of one of `layers`, as a step of the same run."""
        other = copy.copy(dict(self.layers)[name])
        other.__dict__["_draws"] = self._draws
        return other

    def for_one_call(self) -> "Floats":
        """Takes one draw, which serves every rounding in a call, in whatever order its threads run."""
        if not self.stochastic:
            return self
        other = copy.copy(self)
        other.__dict__.update(seed=self.draw(), _draws=None)
        return other

    @property
    def positional(self) -> bool:
        """Whether a sample's results depend on its place in the batch, so that a batch must be run whole."""
        table = self.order.table
        shared = self.inputs is not None and self.inputs.spans_rows
        by_row = table is not None and len(table) > 1
        return self.stochastic or shared or by_row or any(own.positional for _, own in self.layers)

    @staticmethod
    def parse(written: str) -> "Floats":
        """From text such as "bfloat16,accumulate=float32,order=lanes:8,fma,bias=last"."""
        return Floats(**text.read(written))

    @staticmethod
    def of(what: object, *, quantizing: bool = False, layered: bool = False) -> "Floats":
        """From a recipe, its text, the path of a saved one, or a format.

        One that quantizes, or has layers, is refused, unless the caller says that it allows for that.
        """
        if isinstance(what, os.PathLike) or (isinstance(what, str) and what.lower().endswith(".json")):
            what = Floats.load(what)
        if not isinstance(what, Floats):
            what = Floats.parse(what) if isinstance(what, str) else Floats(what)
        if what.quantizes and not quantizing:
            raise ExactError(
                f"the recipe {what} quantizes, which is not allowed for here; "
                "leave out weights= and inputs=, and give the model Quantized weights"
            )
        if what.layers and not layered:
            raise ExactError(f"the recipe {what} names layers, which is not allowed for here; leave them out")
        return what

    @staticmethod
    def load(path: str | os.PathLike[str]) -> "Floats":
        return Floats.parse(import_module("exact.files.recipes").read(path, "recipe"))

    def save(self, path: str | os.PathLike[str]) -> None:
        import_module("exact.files.recipes").write(path, "recipe", str(self))

    def __str__(self) -> str:
        return text.write(self)

    def __repr__(self) -> str:
        return f"Floats.parse({str(self)!r})"

    def rounded(self, values: object, format: Format) -> NDArray[Any]:
        """Any values, converted once as this recipe converts them. Infinities and NaNs pass."""
        return inputs.rounded(values, format, self.cast_mode, self.draw("cast"))

    def working(self, values: Any, format: Format) -> NDArray[Any]:
        """`rounded`, as float32 or float64. An exact array remembers the result."""
        key = "working", format.name
        return inputs.remembered(values, key, self.cast_mode, lambda: widen(self.rounded(values, format)))

    def trace(self, x: object, w: object = None, bias: object = None) -> "Trace":
        """Every step of the one sum bias + x·w. Without w, x holds the terms, as for `sum`."""
        from exact.floats.trace import trace

        return trace(Floats.of(self), x, w, bias)

    @property
    def holds_infinities(self) -> bool:
        return True

    def typed(self, dtype: str) -> "Floats":
        """The same way of adding and rounding, with an accumulator that is wide enough.

        A tensor core is for its own formats, so the plain loop stands in for one.
        """
        own = Format.of(dtype)
        accumulate = self.accumulate if self.accumulate.holds(own) else own
        if self.format.name == "float64" and own.name != "float64":  # nor wider than PyTorch would make it
            accumulate = Format.of("float32")
        order = Order("sequential") if any(core in self.order.text for core in CORES) else self.order
        return self.derived(format=own, accumulate=accumulate, output=own, order=order)

    def lift(self, values: object) -> NDArray[Any]:
        return self.rounded(values, self.format)

    def store(self, x: Value) -> NDArray[Any]:
        return self.rounded(x, self.output)

    def lower(self, x: Value) -> NDArray[Any]:
        return x if isinstance(x, np.ndarray) else self.store(x)

    def dot(self, x: Value, w: Value, bias: Value | None = None) -> NDArray[Any]:
        from exact.floats.dot import dot

        if not self.quantizes:
            return dot(self, x, w, bias)
        swapped = hasattr(x, "cached") and not hasattr(w, "cached")  # the stored weights are on the left
        first, second = (self.weights, self.inputs) if swapped else (self.inputs, self.weights)
        return dot(self, self.quantized(x, first), self.quantized(w, second), bias)

    def quantized(self, values: Value, scheme: "Scheme | None") -> Value:
        """Rounded to `format`, quantized, and rounded again. Infinities and NaNs pass, and set no scale."""
        if scheme is None:
            return values

        def make() -> NDArray[Any]:
            finite = np.isfinite(own := self.lift(values))
            return np.where(finite, self.lift(scheme.quantize(np.where(finite, own, own.dtype.type(0)))), own)

        return inputs.remembered(values, ("quantized", scheme, self.format.name), self.cast_mode, make)

    def sum(self, x: Value, axis: int | None = -1) -> NDArray[Any]:
        """Along the last axis unless told. None takes all the elements, in row-major order."""
        from exact.floats.dot import total

        return total(self, x if axis == -1 else as_rows(self._own(x), axis))

    def mean(self, x: Value, axis: int | None = -1) -> NDArray[Any]:
        """The sum, and then one division by the count, as in ReduceMean."""
        rows = as_rows(self._own(x), axis)
        return self.divide(self.sum(rows), rows.shape[-1])

    def subtract(self, a: Value, b: Value) -> NDArray[Any]:
        return self.add(a, self.negate(b))

    def add(self, a: Value, b: Value) -> NDArray[Any]:
        return self._compute("add", a, b)

    def multiply(self, a: Value, b: Value) -> NDArray[Any]:
        return self._compute("multiply", a, b)

    def divide(self, a: Value, b: Value) -> NDArray[Any]:
        return self._compute("divide", a, b)

    def negate(self, x: Value) -> NDArray[Any]:
        return pack(np.asarray(-self._own(x)), self.accumulate)

    def maximum(self, a: Value, b: Value) -> NDArray[Any]:
        """IEEE 754's `maximum`: a NaN wins, and +0 is greater than −0."""
        from exact.floats.elementwise import maximum

        return pack(maximum(self._own(a), self._own(b)), self.accumulate)

    def power(self, base: Value, exponent: Value) -> NDArray[Any]:
        from exact.floats.functions import power

        return power(self._own(base), self._own(exponent), self.accumulate, self.rounding, self.draw())

    def apply(self, function: str, x: Value) -> NDArray[Any]:
        from exact.floats.functions import apply
        from exact.functions import function_named

        return apply(function_named(function), self._own(x), self.accumulate, self.rounding, self.draw())

    def argmax(self, x: Value, axis: int | None = -1) -> NDArray[np.int64]:
        """The first NaN, if there is one."""
        if (values := self._own(x) if axis == -1 else as_rows(self._own(x), axis)).shape[-1:] == (0,):
            raise ExactError(
                f"x has shape {values.shape}, so it has no argmax; give a last axis that is not empty"
            )
        return np.asarray(np.argmax(values, axis=-1), np.int64)

    def select(self, condition: NDArray[np.bool_], a: Value, b: Value) -> NDArray[Any]:
        return pack(np.where(condition, self._own(a), self._own(b)), self.accumulate)

    def join(self, parts: Sequence[Value], axis: int) -> NDArray[Any]:
        return np.concatenate([self.rounded(part, self.accumulate) for part in parts], axis)

    def _own(self, x: Value) -> NDArray[Any]:
        return self.working(x, self.accumulate)

    def _compute(self, operation: "Operation", a: Value, b: Value) -> NDArray[Any]:
        from exact.floats.elementwise import compute

        return compute(operation, self._own(a), self._own(b), self.accumulate, self.rounding, self.draw())


def _layer(entry: object) -> tuple[str, Floats]:
    match entry:
        case (str(name), recipe) if name and name == name.strip() and set(name).isdisjoint(",=(){}"):
            if (own := Floats.of(recipe, quantizing=True)).seed:
                raise ExactError(f"the recipe of layer {name} has a seed; give that to the main recipe")
            return name, own
    raise ExactError(f"layers holds {entry!r:.80}; give recipes by name, such as {{'fc1': 'float32'}}")
