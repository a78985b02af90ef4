"""The formats that a verdict is for. They follow from options and dtypes, never from a result's values."""

import re
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from exact.capture.cuda import Gpu
from exact.errors import ExactError, located
from exact.floats import Floats, Order
from exact.floats.cores import CORES
from exact.formats import FORMATS, Format, round_floats, widen
from exact.nets.graph import Graph
from exact.nets.net import Net
from exact.rational import as_numpy
from exact.rational.reading import is_float
from exact.verify.check.arguments import arrays_of
from exact.verify.residuals import same

FLOAT32, TF32 = FORMATS["float32"], FORMATS["tf32"]


def fits(values: NDArray[Any], format: Format) -> bool:
    """A few values are tried first, since they settle most cases."""
    flat = values.reshape(-1)
    if not format.has_nan and np.isnan(widen(flat)).any():
        return False
    return all(
        same(widen(round_floats(part, format)), widen(part)).all()
        for part in (flat[:: len(flat) // 64 + 1], flat)
    )


def is_fp8(format: Format) -> bool:
    """Or narrower still."""
    return format.precision < 8


def is_cast_last(graph: Graph) -> bool:
    """Whether the one output has another dtype than the model's main one."""
    return bool(graph.own_format(graph.outputs[0]))


def main_recipe(graph: Graph, floats: Floats) -> Floats:
    """For the steps in the model's main format, which the format of its output may have no bearing on."""
    if not is_cast_last(graph):
        return floats
    return replace(floats, output=FLOAT32 if floats.format == TF32 else floats.format)


@dataclass(frozen=True)
class Declaration:
    """`check`'s options of these names."""

    format: object = None
    accumulate: object = None
    tensor_core: str | None = None
    recorded: bool = False
    """Whether the result comes straight from a run, so that its dtype is the one that the kernel wrote."""
    intermediates: object = None
    gpu: Gpu | None = None
    """The one that the result is on."""

    def read(self, net: Net, x: object, observed: object, name: str) -> tuple[NDArray[Any], Floats]:
        """The observed values as floats, and the recipe that stands for what was declared."""
        recipe = self._recipe()
        stated = recipe.output if recipe else None if self.format is None else Format.of(self.format)
        values = _as_floats(observed, name, stated)
        own = Format.of(values.dtype)
        if is_cast_last(net.graph):
            return values, replace(self.for_steps(net, x), output=own)
        if recipe:
            if not fits(values, recipe.output):
                raise ExactError(
                    f"{name} has values that {recipe.output} lacks; give the recipe output={own}"
                )
            return values, _narrowest_sums(recipe)
        if stated is None:
            return values, self._floats(self._operands(x, own), own)
        # tf32, fp8 and the formats of tensor cores are formats of operands. Results come in wider ones.
        if self.recorded or self.tensor_core is not None or stated == TF32 or is_fp8(stated):
            return values, self._floats(stated, own)
        if not own.holds(stated) and not stated.holds(own):
            return values, self._floats(stated, own)
        if not own.holds(stated) or fits(values, stated):
            return values, self._floats(stated, stated)
        raise ExactError(
            f"{name} has values that {stated} lacks. If only the inputs are {stated}, declare "
            f'format="{self._floats(stated, own)}". If the values were read from text, convert them'
        )

    def for_steps(self, net: Net, x: object) -> Floats:
        """The recipe where the output's dtype says nothing of the steps before it."""
        if recipe := self._recipe():
            return _narrowest_sums(recipe)
        dtypes = [v.dtype for v in arrays_of(x) if isinstance(v, np.ndarray) and is_float(v.dtype)]
        main = Format.of(self.format or net.graph.format or next(iter(dtypes), FLOAT32))
        return self._floats(main, FLOAT32 if main == TF32 else main)

    def may_saturate(self, floats: Floats) -> bool:
        """Casts to fp8 come in two kinds. A whole recipe says which it has."""
        return is_fp8(floats.output) and floats.output.overflow != "saturate" and self._recipe() is None

    def _recipe(self) -> Floats | None:
        given = self.format
        if not (isinstance(given, Floats) or (isinstance(given, str) and re.search(r",|\.json$", given))):
            return None
        if self.accumulate is not None or self.tensor_core is not None:
            raise ExactError(
                "a recipe states its own accumulator and order; leave out accumulate and tensor_core"
            )
        return Floats.of(given, quantizing=True).restarted()

    def _operands(self, x: object, own: Format) -> Format:
        """The format of the operands, where none is declared and the result has the dtype `own`."""
        if self.tensor_core is not None and isinstance(x, np.ndarray) and is_float(x.dtype):
            return min(own, Format.of(x.dtype), key=lambda format: format.precision)
        return own

    def _floats(self, inputs: Format, output: Format) -> Floats:
        usual = inputs if inputs.precision >= 24 else FLOAT32
        wide = usual if self.accumulate is None else Format.of(self.accumulate)
        if self.tensor_core is None:
            return Floats(inputs, wide, output)
        if self.tensor_core not in CORES:
            raise ExactError(f"tensor_core is {self.tensor_core!r:.80}; choose from: {', '.join(CORES)}")
        return Floats(TF32 if inputs == FLOAT32 else inputs, wide, output, self.tensor_core)


def _as_floats(observed: object, name: str, stated: Format | None) -> NDArray[Any]:
    """An array of floats stays as it is. Written numbers are read in the stated format."""
    values = as_numpy(observed)
    if isinstance(values, np.ndarray | np.generic) and is_float(values.dtype) and not np.ma.is_masked(values):
        return np.asarray(values)
    if stated is None:
        raise ExactError(f'{name} has no float dtype to give its format; declare one, as in format="float32"')
    with located(name):
        return np.asarray(Floats(FLOAT32 if stated == TF32 else stated).lift(values))


def _narrowest_sums(recipe: Floats) -> Floats:
    """An order may hold some partial sums in a format of its own. The bound takes all to be that narrow."""
    if not re.search(r"@|:[a-z]", recipe.order.text):
        return recipe
    steps = (step for order in recipe.order.choices for step in order.steps(order.terms or 64, recipe.format))
    formats = {recipe.accumulate, *(step.format for step in steps if step.format)}
    if all(format.holds(recipe.accumulate) for format in formats):
        return recipe
    common = next((f for f in formats if all(other.holds(f) for other in formats)), None) or Format.custom(
        min(f.precision for f in formats), max(f.emin for f in formats), min(f.emax for f in formats)
    )
    order = recipe.order.at(recipe.accumulate) if recipe.order.table is None else Order("sequential")
    return replace(recipe, accumulate=common, order=order)
