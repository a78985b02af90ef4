"""`exact.load` and `exact.save`. Loading changes no weight, and runs no code from a file."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from exact.arguments import checked_path
from exact.arithmetic import Value
from exact.errors import ExactError, located
from exact.files import networks
from exact.files.atomic import write_atomically
from exact.files.paths import SHARDED, check_present, reading
from exact.files.sources import as_net, is_module, is_onnx
from exact.files.tensors.archives import ARCHIVES, SAFETENSORS_DTYPES, open_tensors
from exact.formats import Format
from exact.nets.graph import Graph
from exact.nets.net import Net, constant
from exact.nets.operators.discrete import REAL_TYPES
from exact.nets.operators.operands import is_discrete
from exact.nets.rounded import rounded

ENDINGS = (".onnx", ".nnet", ".json", *ARCHIVES)
EXPORTS = (".onnx", ".safetensors")
"""The forms that hold floats only."""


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
    given = {name for name, value in options.items() if value is not None} | (
        set() if normalise else {"normalise"}
    )

    def allow(kind: str, *names: str) -> None:
        if extra := sorted(given - set(names)):
            raise ExactError(f"{extra[0]} does not apply to {kind}; leave it out")

    if is_module(source):
        from exact.files.torch.trace import from_module

        allow("a module", "input_shape")
        return from_module(source, input_shape)
    if is_onnx(source):
        from exact.files.onnx.read import from_proto

        allow("an ONNX model")
        return from_proto(source)
    if not isinstance(source, str | os.PathLike):
        raise ExactError(
            f"cannot load a {type(source).__name__}; give a path, a torch.nn.Module or an ONNX model"
        )
    path = Path(source)
    name = path.name.lower()
    if not name.endswith(ENDINGS):
        raise ExactError(f"{path}: a model is expected here; its ending must be one of {', '.join(ENDINGS)}")
    check_present(path)
    if name.endswith((*ARCHIVES, SHARDED)):
        from exact.files.state_dict import read_state_dict

        allow(f"the state dict {path}", "activations", "layer")
        return (None if given else _with_its_graph(path)) or read_state_dict(path, activations, layer)
    if name.endswith(".nnet"):
        from exact.files.nnet import read_nnet

        allow(f"{path}, which holds a whole network", "normalise")
        return read_nnet(path, normalise)
    allow(f"{path}, which holds a whole network")
    with reading(path):
        content = path.read_bytes()
    with located(path):
        if name.endswith(".json"):
            return networks.loads(content)
        from exact.files.onnx.read import read_onnx

        return read_onnx(content, path.parent)


def save(net: object, path: str | os.PathLike[str], format: str | Format | None = None) -> Net:
    """Writes the form that the ending names, and returns the network that the file holds.

    .json loses nothing. For .onnx and .safetensors each weight is rounded once, to `format`: by default
    that of the model's input, or float32.
    """
    written, content = encode(as_net(net), path, format)
    write_atomically(path, content)
    return written


def encode(net: Net, path: str | os.PathLike[str], format: str | Format | None) -> tuple[Net, str | bytes]:
    """What `save` would return and write. Whatever the form cannot hold is refused here."""
    ending = checked_path(path).suffix.lower()
    with located(path):
        if ending in EXPORTS:
            return _export(net, ending, export_format(net, format))
        if ending != ".json":
            raise ExactError(f"the ending picks the form; use one of .json, {', '.join(EXPORTS)}")
        if format is not None:
            raise ExactError(".json rounds nothing; leave the format out")
        return net, networks.dumps(networks.document(net))


def export_format(net: Net, format: str | Format | None) -> Format:
    declared = [dtype for dtype in net.graph.types.values() if dtype in REAL_TYPES.values()]
    return Format.of(format or (*declared, "float32")[0])


def _export(net: Net, ending: str, format: Format) -> tuple[Net, bytes]:
    """The network with each weight rounded once, and a file's bytes for it."""

    def weights(value: Value) -> Any:
        return value.round(format)

    def attributes(value: Value) -> Any:
        return value.round("float32" if ending == ".onnx" else "float64")

    if not all(hasattr(v, "round") for v in net.graph.constants.values()):
        raise ExactError("some weights are symbols, which no file holds; give them values")
    graph = rounded(net.graph, weights, weights, attributes)
    if ending == ".onnx":
        from exact.files.onnx.write import onnx_bytes

        return Net(graph), onnx_bytes(graph, format)
    return Net(graph), _safetensors(graph, format)


def _safetensors(graph: Graph, format: Format) -> bytes:
    """The weights by name, with the rest of the graph in the metadata."""
    from safetensors.numpy import save as serialise

    if format.name not in SAFETENSORS_DTYPES.values():
        raise ExactError(f"safetensors has no {format}; choose another format")
    rest = {name: value for name, value in graph.constants.items() if is_discrete(value)}
    tensors = {name: v.round(format).copy("C") for name, v in graph.constants.items() if name not in rest}
    return bytes(serialise(tensors, {networks.FORMAT: networks.dumps(networks.structure(graph, rest))}))


def _with_its_graph(path: Path) -> Net | None:
    """The network in a safetensors file that `save` wrote."""
    if path.suffix.lower() != ".safetensors":
        return None
    from safetensors import safe_open

    tensors = open_tensors(path)
    with safe_open(path, "numpy") as file:
        text = (file.metadata() or {}).get(networks.FORMAT)
    if text is None:
        return None
    weights = {name: constant(tensors[name], f"{path}:{name}") for name in tensors}
    with located(path):
        return networks.loads(text, weights)
