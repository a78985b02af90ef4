"""The format in which each of AFTER's tensors is judged. It follows from dtypes, and never from values."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from exact.arithmetic import Value
from exact.floats import Floats
from exact.formats import Format, round_floats
from exact.nets.infinities import Extended
from exact.nets.net import Net
from exact.nets.operators.operands import is_discrete
from exact.rational import Array, bounds
from exact.threads import tiles

FLOAT32, FLOAT64 = Format.of("float32"), Format.of("float64")
NARROWER = tuple(map(Format.of, ("float8_e5m2", "float8_e4m3fn", "bfloat16", "float16", "tf32", "float32")))
SAMPLE = 256
"""The entries by which a tensor's counterpart is chosen."""


class Storage:
    def __init__(self, before: Net, after: Net, declared: Format | None = None) -> None:
        """`declared` is the format of the fold. A tensor with a coarser dtype keeps that."""
        self.weights = real_constants(after)
        self.changed = changed_tensors(after, before)
        self.own = {name: dtype_of(value) for name, value in self.weights.items()}
        if declared is not None:
            self.own = {name: coarsest([declared, own]) for name, own in self.own.items()}
        self._tensors = {name for name, value in self.weights.items() if value.size > 1}
        if not self._tensors:
            self._tensors = set(self.weights)
            if after.graph.format:  # code that holds only Python numbers works in its inputs' format
                main = Format.of(after.graph.format)
                self.own = {name: coarsest([main, own]) for name, own in self.own.items()}
        self.finest = finest([self.own[name] for name in self._tensors] or [declared or FLOAT64])
        for name in self.own.keys() - self._tensors:
            if self.own[name] == FLOAT64:  # a plain Python number, which the model's own format holds
                self.own[name] = self.finest if working(self.finest) == self.finest else FLOAT32
        self.main = self.of(self.weights)
        """The coarsest format that the rewrite wrote."""
        self.narrow = self.finest.precision <= 32

    @property
    def formats(self) -> list[Format]:
        """All that `of` can give, the finest first."""
        used = {self.finest, *(self.own[name] for name in self._tensors | self.changed.keys())}
        return sorted(used, key=_fineness, reverse=True)

    def of(self, names: Iterable[str]) -> Format:
        """For coefficients that come from these tensors. One that the rewrite left alone excuses nothing."""
        names = list(names)
        if written := [self.own[name] for name in names if name in self.changed]:
            return coarsest(written)
        return finest([self.own[name] for name in names if name in self._tensors] or [self.finest])

    def narrower(self, names: Iterable[str]) -> Format | None:
        """The narrowest format that these tensors fit, if that is narrower than their dtypes."""
        names = [name for name in names if name in self.changed]
        for format in NARROWER if names else ():
            if any(format.precision < self.own[name].precision for name in names) and all(
                (round_floats(part, format).astype(float) == part).all()
                for name in names
                for part in float_tiles(self.weights[name])
            ):
                return format
        return None


def real_constants(net: Net) -> dict[str, Value]:
    """Without the masks that hold infinities."""
    constants = net.graph.constants.items()
    return {name: x for name, x in constants if not (is_discrete(x) or isinstance(x, Extended))}


def dtype_of(value: Value) -> Format:
    """float64 for values that came in no float type."""
    stored = getattr(value, "stored", None)
    return FLOAT64 if stored is None else Format.of(stored)


def in_floats(value: Value) -> Array:
    """Rounded to float64, unless it is made of floats already."""
    exact = bounds(value)[0]
    return exact if exact.in_tiles or exact.floats is not None else Array(exact.round("float64"))


def floats_of(value: Value) -> NDArray[Any]:
    return np.asarray(in_floats(value).floats)


def float_tiles(value: Value) -> Iterator[NDArray[Any]]:
    exact = bounds(value)[0]
    return (floats_of(exact[rows]) for rows in tiles(exact.shape))


def changed_tensors(net: Net, other: Net) -> dict[str, Array]:
    """For each tensor that the other network lacks, the most like it there; or NaNs, if none has its size."""
    layouts: dict[int, list[tuple[NDArray[Any], Array]]] = {}
    for values in map(in_floats, real_constants(other).values()):
        for layout in (values, values.T) if values.ndim == 2 else (values,):
            layouts.setdefault(values.size, []).append((_sample(layout), layout))
    changed = {}
    for name, value in real_constants(net).items():
        values = in_floats(value)
        nearest, sample = Array(np.broadcast_to(np.nan, values.shape)), _sample(values)
        if alike := layouts.get(values.size):
            _, best = max(alike, key=lambda candidate: (candidate[0] == sample).sum())
            nearest = best.reshape(values.shape)
        if any((a != b).any() for a, b in zip(float_tiles(values), float_tiles(nearest), strict=True)):
            changed[name] = nearest
    return changed


def _sample(values: Array) -> NDArray[Any]:
    return floats_of(values.arrange(lambda a: a.flat[:: 1 + a.size // SAMPLE])).astype(float)


def _fineness(format: Format) -> tuple[int, float, str]:
    return format.precision, -format.smallest, format.name


def coarsest(formats: Iterable[Format]) -> Format:
    return min(formats, key=_fineness)


def finest(formats: Iterable[Format]) -> Format:
    return max(formats, key=_fineness)


def working(format: Format) -> Format:
    """Nothing computes in fp8: such weights are folded in a wider format, and then cast."""
    return format if format.precision >= 8 else Format.of("bfloat16")


def recipe_for(net: Net, declared: Format | None = None) -> Floats:
    """The finest format among the matrices. Real kernels accumulate narrow formats in float32."""
    weights = list(real_constants(net).values())
    matrices = [w for w in weights if len(w.shape) > 1 and w.size > 1] or [w for w in weights if w.size > 1]
    own = finest(map(dtype_of, matrices)) if matrices else coarsest([FLOAT64, *map(dtype_of, weights)])
    format = coarsest([own, declared or own])
    return Floats(format) if format.precision >= 24 else Floats(working(format), accumulate="float32")
