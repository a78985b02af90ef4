"""What a port computed, and the parts into which its values cut the reference."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from exact.arithmetic import squeezed
from exact.errors import ExactError, listed
from exact.formats import Format
from exact.nets.net import Net
from exact.rational import as_numpy
from exact.rational.reading import is_float
from exact.verify.check.models.tally import Feed, Piece, Tally


@dataclass(frozen=True)
class Port:
    outputs: Mapping[str, NDArray[Any]] = field(default_factory=dict)
    """What it returned, in order."""
    inner: Mapping[Any, Any] = field(default_factory=dict)
    """Values on the way, as the front end that recorded them names them."""
    format: str = ""
    """The dtype of its weights."""
    dumped: Mapping[str, Any] = field(default_factory=dict)
    """In place of all those: the user's values, by the reference's names. Each of them must be used."""

    def paired(self, outputs: Iterable[str]) -> dict[str, NDArray[Any]]:
        """Its value for each of the reference's outputs: by name, or in order if no name is the same."""
        given, names = self.dumped or self.outputs, list(outputs)
        by_name = {name: array_of(given[name], name) for name in names if name in given}
        return by_name if by_name or self.dumped else dict(zip(names, given.values(), strict=False))

    def note_left_out(self, outputs: Collection[str], tally: Tally) -> None:
        """A port must return the reference's first output. Any others that it lacks are listed as skipped."""
        if self.dumped:
            return
        returned = self.paired(outputs)
        if next(iter(outputs), None) not in returned:
            tally.miss("output", "output", "the port does not return the reference's first output")
        elif lacking := [name for name in outputs if name not in returned]:
            tally.skip("other outputs", "output", f"the port does not return {listed(lacking, 4)}")


def array_of(value: object, name: str) -> NDArray[Any]:
    array = as_numpy(value)
    if not isinstance(array, np.ndarray | np.generic) or array.dtype.kind in "Oc":
        raise ExactError(f"{name} is a {type(value).__name__}; give an array or a tensor, in its own dtype")
    return np.asarray(array)


def shaped(value: NDArray[Any], shape: tuple[int, ...]) -> NDArray[Any] | None:
    """In the reference's shape, if it differs only by axes of size 1, or by leading axes being merged."""
    ours, theirs = sorted(map(squeezed, (shape, value.shape)), key=len)
    kept = len(ours) - 1
    merged = len(ours) < len(theirs) and kept >= 0 and ours[1:] == theirs[len(theirs) - kept :]
    return value.reshape(shape) if value.size == np.prod(shape) and (ours == theirs or merged) else None


def described(x: Any) -> str:
    return f"{str(x.dtype).removeprefix('torch.')} of shape {tuple(x.shape)}"


def refuse_unknown(unknown: Iterable[str], known: Iterable[str], what: str) -> None:
    if names := sorted(unknown):
        raise ExactError(
            f"the model has no {what} {listed(names, 4)}; use names such as {listed(list(known), 6)}"
        )


def part(name: str, kind: str, net: Net, x: Feed, observed: NDArray[Any], note: str, port: Port) -> Piece:
    """Its steps may round to the narrowest dtype at its ends, unless both sides have the same ones there."""
    floats = {end: value.dtype.name for end, value in x.items() if is_float(value.dtype)}
    if floats and (floats | {net.graph.outputs[0]: observed.dtype.name}).items() <= net.graph.dtypes.items():
        return Piece(name, kind, net, x, observed, note)
    ends = set(floats.values()) or {port.format}
    ends |= {net.graph.dtypes[end] for end in (*net.graph.inputs, *net.graph.outputs)} | {observed.dtype.name}
    formats = [Format.of(dtype) for dtype in sorted(ends) if "float" in dtype]
    narrowest = min(formats, key=lambda format: format.precision, default=None)
    uniform = observed.dtype.name == net.graph.dtypes[net.graph.outputs[0]] == getattr(narrowest, "name", "")
    return Piece(name, kind, net, x, observed, note, None if uniform else narrowest)


def examine_part(piece: Piece, tally: Tally) -> None:
    """NaN from a part whose own inputs had none is judged. Further on it says nothing."""
    if has_nan(piece.observed) and any(map(has_nan, piece.x.values())):
        tally.miss(piece.name, piece.kind, "it receives NaN, so it has no exact result")
    else:
        tally.examine(piece)


def has_nan(values: NDArray[Any]) -> bool:
    return is_float(values.dtype) and bool((values != values).any())
