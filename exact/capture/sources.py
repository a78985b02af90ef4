"""What may stand for a network. Every function that takes one takes the same kinds, through `as_net`."""

import os
import sys
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from exact.errors import ExactError
from exact.files.atomic import write_atomically
from exact.files.models import ENDINGS, allow, encode, read
from exact.formats import Format
from exact.nets.net import Layer, Net


def load(
    source: Any,
    *,
    activations: str | Sequence[str] | None = None,
    layer: str | Sequence[str] | None = None,
    normalise: bool = True,
    input_shape: Sequence[Any] | None = None,
) -> Net:
    """A network from a file, a `torch.nn.Module` or an `onnx.ModelProto`.

    `activations` and `layer` are for state dicts, `normalise` is for NNet files, and `input_shape` (of one
    input, without the batch axis) is for modules.
    """
    options = {"activations": activations, "layer": layer, "input_shape": input_shape}
    given = {name: value for name, value in options.items() if value is not None}
    given |= {} if normalise else {"normalise": False}
    if is_module(source):
        from exact.files.torch.trace import from_module

        allow(given, "a module", "input_shape")
        return from_module(source, input_shape)
    if is_onnx(source):
        from exact.files.onnx.read import from_proto

        allow(given, "an ONNX model")
        return from_proto(source)
    if not isinstance(source, str | os.PathLike):
        raise ExactError(
            f"cannot load a {type(source).__name__}; give a path, a torch.nn.Module or an ONNX model"
        )
    return read(source, given)


def save(net: object, path: str | os.PathLike[str], format: str | Format | None = None) -> Net:
    """Writes the form that the ending names, and returns the network that the file holds.

    .json loses nothing. For .onnx and .safetensors each weight is rounded once, to `format`: by default
    that of the model's input, or float32.
    """
    written, content = encode(as_net(net), path, format)
    write_atomically(path, content)
    return written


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
        return given.lower().endswith(ENDINGS)
    return isinstance(given, Net | Layer | os.PathLike) or is_module(given) or is_onnx(given)


def is_module(given: object) -> bool:
    """Nothing is imported to tell: whoever holds a module has imported torch."""
    return "torch" in sys.modules and isinstance(given, sys.modules["torch"].nn.Module)


def is_onnx(given: object) -> bool:
    return "onnx" in sys.modules and isinstance(given, sys.modules["onnx"].ModelProto)
