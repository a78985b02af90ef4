"""The arguments of one call of the user's code, and which of them are the graph's inputs."""

import inspect
import random
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, is_dataclass
from functools import cached_property
from typing import Any

import numpy as np

from exact.capture.trees import DEEPEST, Path, is_array, leaves, replaced
from exact.errors import ExactError
from exact.nets.graph import Shape, fresh
from exact.rational import Array, array


@dataclass(frozen=True, eq=False)
class Arguments:
    tree: dict[str, Any]
    """The arguments by their parameters' names."""
    positional: int
    """How many of them are passed by position."""

    @classmethod
    def of(cls, function: Callable[..., Any], given: Any) -> "Arguments":
        """A tuple holds positional arguments, and a dict those by keyword. Anything else is the only one."""
        if isinstance(given, Mapping):
            with suppress(TypeError):  # or else the dict is itself the one argument
                signature_of(function).bind(**given)
                return cls(dict(given), 0)
        several = isinstance(given, tuple) or (isinstance(given, list) and len(required(function)) > 1)
        return cls.of_call(function, given if several else [given], {})

    @classmethod
    def of_call(
        cls, function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> "Arguments":
        names = [p.name for p in _positional(function)]
        while len(names) < len(args):
            names.append(fresh("input", (*names, *kwargs)))
        return cls({**dict(zip(names, args, strict=False)), **kwargs}, len(args))

    @cached_property
    def paths(self) -> dict[str, Path]:
        """Where each of the graph's inputs lies in the tree."""
        found: dict[str, Path] = {}
        for path, value in leaves(self.tree):
            if is_array(value):
                found[fresh(".".join(map(str, path)), found)] = path
        return found

    @cached_property
    def inputs(self) -> dict[str, Any]:
        values = dict(leaves(self.tree))
        return {name: values[path] for name, path in self.paths.items()}

    @property
    def row_shapes(self) -> dict[str, Shape] | None:
        """The shape of one row of each input, if they all have the same number."""
        shapes = {name: tuple(x.shape) for name, x in self.inputs.items()}
        counts = {shape[:1] for shape in shapes.values()}
        if len(counts) != 1 or any(len(shape) < 2 or 0 in shape for shape in shapes.values()):
            return None
        return {name: shape[1:] for name, shape in shapes.items()}

    def with_inputs(self, inputs: Mapping[str, Any]) -> "Arguments":
        return self.replacing({self.paths[name]: value for name, value in inputs.items()})

    def in_float32(self) -> "Arguments":
        """For code that refuses NumPy inputs in float64, as a module with float32 weights does."""
        wide = {name: x for name, x in self.inputs.items() if x.dtype == np.float64}
        return self.with_inputs({name: x.astype(np.float32) for name, x in wide.items()})

    def replacing(self, values: Mapping[Path, Any]) -> "Arguments":
        return Arguments(replaced(self.tree, values), self.positional)

    def passed_to(self, function: Callable[..., Any]) -> Any:
        items = list(self.tree.items())
        return function(*(value for _, value in items[: self.positional]), **dict(items[self.positional :]))

    def inputs_in(self, other: "Arguments") -> dict[str, Any] | None:
        """What another call has in the inputs' places, if its plain values are the same as this one's."""
        places = set(self.paths.values())
        ours, theirs = (dict(leaves(side.tree, places.__contains__)) for side in (self, other))
        # The arguments may come in any order, but the code sees that of a dict within one.
        our_order, their_order = (sorted(side, key=lambda path: path[:1]) for side in (ours, theirs))
        if our_order != their_order or any(theirs[path] is None for path in places):
            return None
        if not all(_is_alike(ours[path], theirs[path]) for path in ours.keys() - places):
            return None
        return {name: theirs[path] for name, path in self.paths.items()}


def with_arrays(arguments: Arguments) -> Arguments:
    """A list is a plain value beside arrays. With none, the lists must be the inputs."""
    if arguments.paths:
        return arguments
    tree = {name: array(v) if isinstance(v, list) else v for name, v in arguments.tree.items()}
    return Arguments(tree, arguments.positional)


def sample_of(value: Any) -> Any:
    """A NumPy array with about these values. Symbols have none, and ones stand in for them."""
    if isinstance(value, np.ndarray) and value.dtype.kind not in "OU":
        return value
    value = value if hasattr(value, "arrange") else array(value)
    return np.asarray(value.round("float64")) if isinstance(value, Array) else np.ones(value.shape)


def is_same(a: object, b: object) -> bool:
    """For plain values. 1 is not 1.0, and 0.0 is not −0.0."""
    plain = isinstance(a, int | float | complex | str | bytes | np.generic | slice | tuple | list | dict)
    return a is b or (plain and type(a) is type(b) and repr(a) == repr(b))


def _is_alike(a: object, b: object, depth: int = 0) -> bool:
    """As `is_same`, but a set or an object, such as a configuration, is compared by what it holds."""
    if is_same(a, b):
        return True
    if type(a) is not type(b) or depth > DEEPEST:
        return False
    if isinstance(a, set):
        return a == b
    if not is_copied(a):
        return False
    ours, theirs = _fields(a), _fields(b)
    return ours.keys() == theirs.keys() and all(_is_alike(ours[k], theirs[k], depth + 1) for k in ours)


def _fields(value: object) -> dict[str, Any]:
    attributes = (item for kind in type(value).__mro__ for item in vars(kind).items())
    slots = [name for name, attribute in attributes if inspect.ismemberdescriptor(attribute)]
    return {**{name: getattr(value, name, None) for name in slots}, **getattr(value, "__dict__", {})}


def is_copied(value: object) -> bool:
    """Whether it is a plain value that can be changed in place. A random generator is watched instead."""
    has_fields = (
        (hasattr(value, "__dict__") or is_dataclass(value)) and not callable(value) and not is_array(value)
    )
    return isinstance(value, set) or (has_fields and not isinstance(value, random.Random))


def signature_of(function: Callable[..., Any]) -> inspect.Signature:
    try:
        return inspect.signature(getattr(function, "forward", function))
    except (ValueError, TypeError):  # most of PyTorch's own functions have none
        return inspect.signature(lambda *args, **kwargs: None)


def _positional(function: Callable[..., Any]) -> list[inspect.Parameter]:
    parameters = signature_of(function).parameters.values()
    return [p for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]


def required(function: Callable[..., Any]) -> list[str]:
    """The parameters that take a position and have no default."""
    return [p.name for p in _positional(function) if p.default is p.empty]


def declared(function: Any, given: Any) -> dict[str, Shape]:
    """`input_shape` is one input's, or a list with one for each argument."""
    names = required(function) or list(Arguments.of(function, None).tree)
    shapes = [given] if len(names) == 1 else given
    if not isinstance(given, Sequence) or len(shapes) != len(names) or not all(map(_is_shape, shapes)):
        raise ExactError(
            f"input_shape is {given!r}; give the sizes of {', '.join(names)}, without the batch axis"
        )
    return {name: tuple(shape) for name, shape in zip(names, shapes, strict=True)}


def _is_shape(shape: object) -> bool:
    return isinstance(shape, Sequence) and all(
        n is None or (isinstance(n, int | np.integer) and n >= 0) for n in shape
    )
