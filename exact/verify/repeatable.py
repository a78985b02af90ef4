"""A result remembers the call that made it, as data, so that its saved form can be recomputed.

Code, tensors of other libraries and large arguments are not held. Such a result remembers nothing.
"""

import json
import os
from collections.abc import Callable, Mapping
from fractions import Fraction
from functools import wraps
from inspect import signature
from typing import Any, ParamSpec, TypeVar

import numpy as np

import exact
from exact.errors import ExactError
from exact.files import networks
from exact.floats import Floats, Order
from exact.formats.format import Format, dtype_named
from exact.nets.net import Layer, Net
from exact.nets.properties import Property
from exact.quantization import Scheme
from exact.rational import Array
from exact.rational.reading import is_float

MOST_HELD = 100_000
"""Numbers in all the arguments of one call."""

P = ParamSpec("P")
R = TypeVar("R")


def repeatable(function: Callable[P, R]) -> Callable[P, R]:
    """For a public function whose record depends on its arguments alone."""
    parameters = signature(function)

    @wraps(function)
    def remembering(*args: P.args, **kwargs: P.kwargs) -> R:
        record = function(*args, **kwargs)
        given, holder = parameters.bind(*args, **kwargs).arguments, _Holder()
        arguments = {name: holder.held(value) for name, value in given.items() if name != "scheduler"}
        vars(record)["_call"] = {"function": function.__name__, "arguments": arguments} if holder else None
        return record

    vars(remembering)["repeatable"] = True
    return remembering


def repeat(function: str, arguments: Mapping[str, Any]) -> Any:
    if not hasattr(getattr(exact, function, None), "repeatable"):
        raise ExactError(f"exact.{function} is not a function whose results are rechecked; save one again")
    return getattr(exact, function)(**{name: _revived(value) for name, value in arguments.items()})


class _Holder:
    """Turns arguments into values that a record may hold. It is false once one could not be."""

    def __init__(self) -> None:
        self.room = MOST_HELD

    def __bool__(self) -> bool:
        return self.room >= 0

    def held(self, value: Any) -> Any:
        kind = type(value)
        self.room -= value.size if kind in (np.ndarray, Array) else 1
        if not self or value is None:
            return None
        if kind in (bool, int, float, str, Fraction, Floats, Format, Order):
            return value
        if isinstance(value, os.PathLike):
            return os.fspath(value)
        if kind is np.ndarray or isinstance(value, np.generic):
            if value.dtype.kind in "biuU" or is_float(value.dtype):
                return value.copy()
        elif kind in (list, tuple) and len(value) <= self.room:
            return tuple(map(self.held, value))
        elif kind is dict and all(type(key) is str for key in value):
            return {"items": {key: self.held(item) for key, item in value.items()}}
        elif kind is Array:
            return {"exact": value, "stored": None if value.stored is None else value.stored.name}
        elif kind is Scheme:
            return {"scheme": str(value)}
        elif kind is Layer:
            return {"layer": self.held(value.constants)}
        elif kind is Property:
            return {"property": self.held(value.arguments)}
        elif kind is Net and not any(node.source for node in value.graph.nodes):
            constants = self.held(dict(value.graph.constants))
            return self and {"network": networks.structure(value.graph, {}), "constants": constants}
        self.room = -1
        return None


def _revived(value: Any) -> Any:
    match value:
        case tuple():
            return list(map(_revived, value))
        case {"items": dict(items)}:
            return {key: _revived(item) for key, item in items.items()}
        case {"exact": Array() as numbers, "stored": stored}:
            return Array(
                numbers.cells if numbers.floats is None else numbers.floats, stored and dtype_named(stored)
            )
        case {"scheme": text}:
            return Scheme(text)
        case {"layer": constants}:
            return Layer(*_revived(constants))
        case {"property": arguments}:
            return Property(**_revived(arguments))
        case {"network": document, "constants": constants}:
            return networks.loads(json.dumps(document), _revived(constants))
    return value
