"""What may stand for a network. Every function that takes one takes the same kinds, through `as_net`."""

import os
import sys
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from exact.errors import ExactError
from exact.nets.net import Layer, Net


def as_net(model: Any, x: object = None, input_shape: Sequence[int] | None = None) -> Net:
    """From a Net, a Layer, a list of steps, a torch module, an ONNX model or a path.

    A module does not know the shape of its input: `input_shape` gives it, or else a batch x does.
    """
    if isinstance(model, Net):
        return model
    if isinstance(model, Layer | list | tuple):
        return Net([model] if isinstance(model, Layer) else model)
    if not (isinstance(model, str | os.PathLike) or is_module(model) or is_onnx(model)):
        raise ExactError(
            f"cannot load a network from type {type(model).__name__}; "
            "give a Net, a Layer, a list of steps, a torch module, an ONNX model or a path"
        )
    from exact.files.models import load

    if not is_module(model):
        return load(model)
    if input_shape is None and len(shape := getattr(x, "shape", ())) > 1:
        with suppress(ExactError):  # x may have no batch axis, which the module's own weights can tell
            return load(model, input_shape=tuple(shape[1:]))
    return load(model, input_shape=input_shape)


def is_network(given: object) -> bool:
    """For an argument that may be numbers instead. Numbers hold no layer, and end in no model's ending."""
    if isinstance(given, list | tuple):
        return any(issubclass(kind, Layer | Net) for kind in set(map(type, given)))
    if isinstance(given, str):
        from exact.files.models import ENDINGS

        return given.lower().endswith(ENDINGS)
    return isinstance(given, Net | Layer | os.PathLike) or is_module(given) or is_onnx(given)


def is_module(given: object) -> bool:
    """Nothing is imported to tell: whoever holds a module has imported torch."""
    return "torch" in sys.modules and isinstance(given, sys.modules["torch"].nn.Module)


def is_onnx(given: object) -> bool:
    return "onnx" in sys.modules and isinstance(given, sys.modules["onnx"].ModelProto)
