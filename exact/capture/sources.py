"""What may stand for a network. Every function that takes one takes the same kinds, through `as_net`."""

import os
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial
from importlib.util import find_spec
from typing import Any, cast

import numpy as np

from exact.arithmetic import arrange
from exact.capture.arguments import Arguments, with_arrays
from exact.capture.captured import Captured
from exact.capture.trees import is_tensor, leaves
from exact.errors import ExactError, RunError
from exact.files.atomic import write_atomically
from exact.files.models import ENDINGS, allow, encode, read
from exact.formats import Format
from exact.nets.net import Layer, Net, alone


def load(
    source: Any,
    *,
    example: Any = None,
    activations: str | Sequence[str] | None = None,
    layer: str | Sequence[str] | None = None,
    normalise: bool = True,
    quantization: str | None = None,
    input_shape: Sequence[Any] | None = None,
) -> Net:
    """A network from a file, a function, a PyTorch module or an `onnx.ModelProto`.

    Code is run on `example`, its arguments: an array, a tuple or a dict. `input_shape` (of one input,
    without the batch axis) may stand in for that. `activations`, `layer` and `quantization` are for state
    dicts, and `normalise` is for NNet files.
    """
    options = {"example": example, "activations": activations, "layer": layer, "input_shape": input_shape}
    options["quantization"] = quantization
    given = {name: value for name, value in options.items() if value is not None}
    given |= {} if normalise else {"normalise": False}
    if is_code(source):
        if example is None:
            allow(given, "code", "input_shape")
        else:
            allow(given, "code with an example", "example")
        return _captured(source, example, input_shape=input_shape)
    if is_onnx(source):
        from exact.files.onnx.read import from_proto

        allow(given, "an ONNX model")
        return from_proto(source)
    if not isinstance(source, str | os.PathLike):
        raise ExactError(
            f"cannot load a {type(source).__name__}; "
            "give a path, a function, a PyTorch module or an ONNX model"
        )
    return read(source, given)


def save(net: object, path: str | os.PathLike[str], format: str | Format | None = None) -> Net:
    """Writes the form that the ending names, and returns the network that the file holds.

    .json loses nothing. For .onnx and .safetensors each weight is rounded once, to `format`: by default
    the model's own, or float32.
    """
    written, content = encode(as_net(net), path, format)
    write_atomically(path, content)
    return written


def as_net(model: Any, input_shape: Sequence[Any] | None = None) -> Net:
    """For a caller that will pass batches of the Net's `input_shape`, which only code needs to be told."""
    if isinstance(model, Layer | list | tuple):
        model = Net([model] if isinstance(model, Layer) else model)
    if is_code(model):
        model = load(model, input_shape=input_shape)
    if isinstance(model, Net):
        if any(hasattr(value, "subs") for value in model.graph.constants.values()):
            raise ExactError(
                "the weights hold SymPy expressions; put rational numbers in their place with subs"
            )
        return model.for_batches() if isinstance(model, Captured) else model
    if not (isinstance(model, str | os.PathLike) or is_onnx(model)):
        raise ExactError(
            f"cannot load a network from type {type(model).__name__}; "
            "give a Net, a Layer, a list of steps, a function, a PyTorch module, an ONNX model or a path"
        )
    return load(model)


def with_inputs(model: Any, x: Any) -> tuple[Net, Any]:
    """A Net that holds for x, and x as its inputs. For code, x is the arguments, with any plain values."""
    if x is not None and is_code(model):
        return _at_example(model, x)
    return model.at(x) if x is not None and isinstance(model, Captured) else (as_net(model), x)


def as_pair(a: Any, b: Any, input_shape: Sequence[int] | None, x: Any) -> tuple[Net, Net, Any]:
    """Two Nets that take the same batches, and x as their inputs. Code takes its shape from x or its peer."""
    if is_code(a) and not is_code(b):
        second, first, inputs = as_pair(b, a, input_shape, x)
        return first, second, inputs
    if is_code(b) and x is not None and input_shape is None:
        with suppress(RunError):  # x may be laid flat
            return _pair_at_example(a, b, x)
    if x is not None and (isinstance(a, Captured) or isinstance(b, Captured)):
        (a, ours), (b, theirs) = (with_inputs(n, x) if isinstance(n, Captured) else (n, x) for n in (a, b))
        x = theirs if ours is x else ours
    first = as_net(a, input_shape)
    shapes = list(first.input_shapes.values())
    closed = None if any(None in shape for shape in shapes) else shapes[0] if len(shapes) == 1 else shapes
    return first, as_net(b, input_shape or closed), x


def with_other_inputs(models: Sequence[Any], x: Any, inputs: Mapping[str, Any]) -> Any:
    """The arguments x of `as_pair`, with these arrays in place of its own. Plain values stay."""
    if not (codes := [model for model in models if is_code(model)]):
        return alone(inputs)
    call = with_arrays(Arguments.of(codes[0], x))
    names = inputs if set(inputs) == set(call.paths) else call.paths
    shaped = {}
    for name, value in zip(names, inputs.values(), strict=True):
        shaped[name] = arrange(value, partial(np.resize, new_shape=call.inputs[name].shape))
    tree = call.with_inputs(shaped).tree
    return tuple(tree.values()) if call.positional else tree


def _pair_at_example(a: Any, b: Any, x: Any) -> tuple[Net, Net, Any]:
    inputs = with_arrays(Arguments.of(b, x)).inputs
    if is_code(a):
        batched = is_module(a) or is_module(b)
        first: Net = _captured(a, x, batched)
    else:  # x is a batch if it has an axis more than the other network's input
        first, given = as_net(a), inputs.values()
        batched = any(len(v.shape) > len(s) for v, s in zip(given, first.input_shapes.values(), strict=False))
    second = _captured(b, x, batched)
    named = len(inputs) == 1 or set(inputs) == set(first.graph.inputs)
    return as_net(first), as_net(second), alone(inputs) if named else tuple(inputs.values())


def _at_example(code: Any, x: Any) -> tuple[Net, Any]:
    try:
        net = _captured(code, x)
    except RunError:
        with suppress(RunError):  # x may have no batch axis, which the module's own weights can tell
            return Net(load(code).graph), x
        raise
    return Net(net.graph), alone(with_arrays(Arguments.of(code, x)).inputs)


def _captured(code: Any, example: Any, batched: bool | None = None, input_shape: Any = None) -> Captured:
    """A function that is given no tensor is tried as NumPy code first, which saves a run to find that out."""
    from exact.capture import functions

    def by(front_end: Any) -> Captured:
        if example is None:
            return cast(Captured, front_end.from_shapes(code, input_shape))
        return cast(Captured, front_end.from_example(code, example, batched))

    is_told = example is not None or input_shape is not None
    if is_told and not is_module(code) and not any(is_tensor(x) for _, x in leaves(example)):
        try:
            return by(functions)
        except ExactError:
            if functions.is_numpy(code, example, input_shape):
                raise
    if find_spec("torch") is None:
        raise ExactError("nothing in a function tells its input's shape; pass example= or input_shape=")
    from exact.capture.torch import nets

    return by(nets)


def is_network(given: object) -> bool:
    """For an argument that may be numbers instead. Numbers hold no layer, and end in no model's ending."""
    if isinstance(given, list | tuple):
        return any(issubclass(kind, Layer | Net) for kind in set(map(type, given)))
    if isinstance(given, str):
        return given.lower().endswith(ENDINGS)
    return isinstance(given, Net | Layer | os.PathLike) or is_code(given) or is_onnx(given)


def is_code(given: object) -> bool:
    """A function or a module. SymPy's expressions can be called too, but are numbers."""
    return callable(given) and not isinstance(given, type) and not hasattr(given, "free_symbols")


def is_module(given: object) -> bool:
    """Nothing is imported to tell: whoever holds a module has imported torch."""
    return "torch" in sys.modules and isinstance(given, sys.modules["torch"].nn.Module)


def is_onnx(given: object) -> bool:
    return "onnx" in sys.modules and isinstance(given, sys.modules["onnx"].ModelProto)
