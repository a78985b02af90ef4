"""The functions of a claim as graphs, each captured from a real run in NumPy or in PyTorch."""

import sys
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

from exact.capture.arguments import Arguments
from exact.capture.code import Library, annotated_library, capture, library_of, real_run
from exact.capture.inspection import Findings
from exact.capture.numpy.graphs import is_same_graph
from exact.capture.numpy.trace import Untraceable, is_traced
from exact.errors import ExactError, RunError
from exact.formats import Format
from exact.nets.graph import Graph, Shape
from exact.nets.infinities import Extended, special_of
from exact.nets.operators.traits import is_real_type
from exact.symbolic.arrays import Symbols
from exact.symbolic.field import Field, Stuck
from exact.verify.gradients import Gradient
from exact.verify.gradients.passes import RESULT
from exact.verify.theorems.claim import Callee, Claim, Function, parts
from exact.verify.theorems.evaluation import run

T = TypeVar("T")
Arrays: TypeAlias = Mapping[str, NDArray[Any]]
Results: TypeAlias = dict[str, NDArray[Any]]
"""Arrays of a field's scalars, by name. An infinity is a float."""

_DTYPES = {
    "NumPy": ("float64", "float32", "float16"),
    "PyTorch": ("float64", "float32", "float16", "bfloat16"),
}


@dataclass(frozen=True)
class Side:
    callee: Callee
    graph: Graph
    results: dict[str, str]
    """The graph's output for each result."""
    library: Library
    dtype: str
    """Of the arguments in the run that was captured."""
    findings: Findings
    sizes: Mapping[str, Shape] | None = None
    """The shapes, if their named sizes were left open."""

    @classmethod
    def of(
        cls,
        callee: Callee,
        example: Arrays,
        library: Library,
        dtypes: tuple[str, ...] = ("float64", "float32"),
        sizes: Mapping[str, Shape] | None = None,
    ) -> "Side":
        """At the first of the dtypes that it takes. Raises `Stuck`, or RunError if the function fails."""
        errors = []
        for dtype in dtypes:
            try:
                found = capture(*_call(callee, example, dtype), library, sizes)
            except Untraceable as obstacle:
                raise Stuck(f"{callee.label} {obstacle}") from None
            except RunError as error:
                errors.append(error)
                continue
            results = {path[0]: name for path, name in found.results.items()}
            return cls(callee, found.graph, results, library, dtype, found.findings, sizes)
        if isinstance(cause := errors[0].__cause__, _BadResult):
            raise ExactError(str(cause))
        raise RunError(f"{callee.label} {errors[0]}; check the function and its shapes") from cause

    def at(self, example: Arrays, dtype: str = "") -> "Side":
        """Along the path that it takes there."""
        return Side.of(self.callee, example, self.library, (dtype or self.dtype,))

    def values(self, field: Field, inputs: Mapping[str, Symbols]) -> dict[str, Any]:
        """Each result, with a sample axis. Raises `Stuck`, or `GuardError` on another path."""
        try:
            return dict(zip(self.results, run(self.graph, field, inputs), strict=True))
        except Stuck as stuck:
            raise Stuck(f"{self.callee.label} {stuck}") from None

    def run(self, field: Field, inputs: Mapping[str, Symbols]) -> Results:
        found = {}
        for name, y in self.values(field, inputs).items():
            if np.isnan(special := special_of(y)).any():
                cause = f": {y.undefined.partition(': ')[2]}" if y.undefined else ""
                raise Stuck(f"{self.callee.label} gives a NaN, which is not a real number{cause}")
            entries = Symbols.of(field, y.finite if isinstance(y, Extended) else y).entries
            scalars = np.fromiter((x.value for x in entries.flat), object, entries.size).reshape(y.shape)
            found[name] = np.where(special == 0, scalars, special.astype(object))[0, ...]
        return found

    def on_floats(self, arrays: Arrays) -> dict[str, NDArray[Any]]:
        """The user's own function. Raises RunError if it fails."""
        with warnings.catch_warnings(action="ignore"):
            return {path[0]: y for path, y in real_run(*_call(self.callee, arrays), self.library).items()}

    @property
    def differentiates(self) -> bool:
        return any(node.name == RESULT.name for node in self.graph.nodes)

    @property
    def written_for(self) -> Library:
        """A gradient is traced by NumPy, whichever library its function is read under."""
        function = self.callee.function
        return (function.library if isinstance(function, Gradient) else None) or self.library

    @property
    def reads_values(self) -> bool:
        """Whether Python may have been handed a number, which a guard then holds the graph to."""
        return self.graph.guarded and any(node.op == "Equal" for node in self.graph.nodes)

    @property
    def formats(self) -> set[str]:
        """The float types that its values have."""
        return {dtype for dtype in self.graph.dtypes.values() if dtype and is_real_type(dtype)}

    @property
    def casts(self) -> set[str]:
        """The float types that it casts to, but for its own arguments' from a Python number."""
        casts = [
            (node.inputs[0], node.outputs[0]) for node in self.graph.nodes if self.graph.is_float_cast(node)
        ]
        dtypes = self.graph.dtypes
        return {dtypes[y] for x, y in casts if dtypes[y] != (dtypes[x] or self.dtype)}


@dataclass(frozen=True)
class Sides:
    left: Side
    right: Side

    @classmethod
    def of(cls, claim: Claim, example: Arrays, sizes: Mapping[str, Shape] | None = None) -> "Sides":
        return cls(*captured((claim.left, claim.right), example, sizes))

    def __iter__(self) -> Iterator[Side]:
        return iter((self.left, self.right))

    def in_either_order(self, run: Callable[[Side], T]) -> tuple[T, T]:
        """The right side may show a sign that the left needs, as a variance in two passes does."""
        try:
            return run(self.left), run(self.right)
        except Stuck:
            with suppress(Stuck):
                right = run(self.right)
                return run(self.left), right
            raise

    def at_other_dtypes(self, example: Arrays) -> Iterator[tuple[str, "Sides"]]:
        """For each other dtype of the arguments at which a side does something else."""
        for dtype in _DTYPES["PyTorch"][1:]:
            changed = {}
            for key, side in zip(("left", "right"), self, strict=True):
                may_differ = side.findings.typed or (side.library, dtype) == ("PyTorch", "float32")
                if may_differ and dtype in _DTYPES[side.library] and dtype != side.dtype:
                    with suppress(RunError):  # it does not take this dtype
                        other = Side.of(side.callee, example, side.library, (dtype,), side.sizes)
                        if not is_same_graph(side.graph, other.graph, Format.of(dtype).dtype):
                            changed[key] = other
            if changed:
                yield dtype, replace(self, **changed)

    @property
    def assumptions(self) -> tuple[str, ...]:
        kinds = [
            {"NumPy": "NumPy's arrays", "PyTorch": "PyTorch's tensors"}[side.written_for] for side in self
        ]
        taken = "the sides take {}" if kinds[0] == kinds[1] else "the left side takes {}, and the right {}"
        casts = " or ".join(sorted(self.left.casts | self.right.casts))
        ops = {(node.op, side.graph.dtypes[node.outputs[0]]) for side in self for node in side.graph.nodes}
        applies = {
            taken.format(*kinds): True,
            f"a cast to {casts} changes no value": casts,
            "a gradient is not taken at a tie of a maximum, such as a ReLU at 0": any(
                node.attributes.get("kink") for side in self for node in side.graph.nodes
            ),
            "a sort or a top-k keeps equal values in their order": any(op == "TopK" for op, _ in ops),
            "a product of sizes fits int64": self.left.sizes and ops & {("Mul", "int64"), ("Pow", "int64")},
        }
        return tuple(text for text, condition in applies.items() if condition)


def captured(
    callees: Sequence[Callee],
    example: Arrays,
    sizes: Mapping[str, Shape] | None = None,
    beside: Sequence[Callee] = (),
) -> list[Side]:
    """A function that runs under either library is read as PyTorch code if another is, or one `beside`."""
    libraries = [_library(callee, example) for callee in callees]
    by_torch = "PyTorch" in libraries
    for callee in beside if callees and "torch" in sys.modules else ():
        with suppress(Stuck):
            by_torch = by_torch or _library(callee, example) == "PyTorch"

    def side(callee: Callee, library: Library) -> Side:
        if isinstance(function := callee.function, Gradient):
            with suppress(ExactError):  # the gradient's own capture says why
                library = side(_forward(callee, function), library).library
            callee = replace(callee, function=replace(function, library=library))
            return Side.of(callee, example, "NumPy", sizes=sizes)
        if by_torch and library == "NumPy":
            with suppress(ExactError), warnings.catch_warnings(action="ignore"):
                if not (found := Side.of(callee, example, "PyTorch")).graph.guarded:
                    if sizes is None:
                        return found
                    library = "PyTorch"
        return Side.of(callee, example, library, sizes=sizes)

    return list(map(side, callees, libraries))


def paired(left: Mapping[str, Any], right: Mapping[str, Any]) -> dict[str, tuple[Any, Any]]:
    if left.keys() != right.keys() or not left:
        raise ExactError(
            f"the left side returns {', '.join(left) or 'nothing'} and the right side "
            f"{', '.join(right) or 'nothing'}; return the same results from both"
        )
    for name, y in left.items():
        if y.shape != right[name].shape:
            raise ExactError(
                f"{name} has shape {y.shape} on the left and {right[name].shape} on the right; "
                "make them agree"
            )
    return {name: (left[name], right[name]) for name in left}


class _BadResult(Exception):
    pass


def _forward(callee: Callee, gradient: Gradient) -> Callee:
    named = tuple(name for name in callee.named if name != gradient.upstream)
    return replace(callee, function=gradient.function, named=named)


def _library(callee: Callee, example: Arrays) -> Library:
    if isinstance(callee.function, Gradient):
        return _library(_forward(callee, callee.function), example)
    try:
        return annotated_library(callee.function) or library_of(*_call(callee, example, "float64"))
    except Untraceable as obstacle:  # from a gradient that it takes
        raise Stuck(f"{callee.label} {obstacle}") from None


def _call(callee: Callee, arrays: Arrays, dtype: str = "") -> tuple[Function, Arguments]:
    with np.errstate(over="ignore"):
        given = {n: arrays[n].astype(Format.of(dtype).dtype if dtype else arrays[n].dtype) for n in arrays}
    return partial(_by_name, callee.function, callee.label, callee.positional, callee.named), Arguments(
        given, 0
    )


def _by_name(
    function: Function, label: str, positional: tuple[str, ...], named: tuple[str, ...], /, **arrays: Any
) -> dict[str, Any]:
    """Calls it with scalars for the shape (), and returns an array for each of its results."""
    like = next(iter(arrays.values()), None)
    torch = sys.modules["torch"] if type(like).__module__.startswith("torch") else None
    given = {name: x if x.ndim or torch else x[()] for name, x in arrays.items()}
    result = function(*(given[name] for name in positional), **{name: given[name] for name in named})

    def whole(part: Any) -> Any:
        if isinstance(part, list) and part:
            items = list(map(whole, part))
            return (torch or np).stack(items) if torch or any(map(is_traced, items)) else np.array(items)
        return torch.as_tensor(np.asarray(part)) if torch and not torch.is_tensor(part) else part

    try:
        found = dict(parts(label, result))
    except ExactError as error:
        raise _BadResult(error) from None
    if not found:
        raise _BadResult(f"{label} returns nothing; return an array, a number, or a tuple or dict of them")
    return {name: whole(part) for name, part in found.items()}
