"""Networks in files. Reading changes no weight, and runs no code from a file."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from exact.arguments import checked_path
from exact.arithmetic import Value
from exact.errors import ExactError, located
from exact.files import networks
from exact.files.paths import SHARDED, check_present, reading
from exact.files.tensors.archives import ARCHIVES, SAFETENSORS_DTYPES, open_tensors
from exact.files.weights import uncopied
from exact.formats import Format
from exact.nets.graph import Graph
from exact.nets.infinities import Extended
from exact.nets.net import Net
from exact.nets.operators.discrete import WORKING_TYPES
from exact.nets.operators.operands import is_discrete
from exact.nets.rounded import Roles, resize_scales, rounded

ENDINGS = (".onnx", ".nnet", ".json", *ARCHIVES)
EXPORTS = (".onnx", ".safetensors")
"""The forms that hold floats only."""


def allow(given: Iterable[str], kind: str, *names: str) -> None:
    """Refuses the options of `load` that were given, and that this kind of source does not take."""
    if extra := sorted(set(given) - set(names)):
        raise ExactError(f"{extra[0]} does not apply to {kind}; leave it out")


def read(source: str | os.PathLike[str], given: Mapping[str, Any]) -> Net:
    """The network in a file. `given` has the options of `load` that are not at their defaults."""
    path = Path(source)
    name = path.name.lower()
    if ".py:" in name and not name.endswith(ENDINGS):
        raise ExactError(f"{path}: code is not run here; export the model to ONNX, or pass it in Python")
    if not name.endswith(ENDINGS):
        raise ExactError(f"{path}: a model is expected here; its ending must be one of {', '.join(ENDINGS)}")
    check_present(path)
    if name.endswith((*ARCHIVES, SHARDED)):
        from exact.files.state_dict import read_state_dict

        allow(given, f"the state dict {path}", "activations", "layer", "quantization")
        return (None if given else _with_its_graph(path)) or read_state_dict(
            path, given.get("activations"), given.get("layer"), given.get("quantization")
        )
    if name.endswith(".nnet"):
        from exact.files.nnet import read_nnet

        allow(given, f"{path}, which holds a whole network", "normalise")
        return read_nnet(path, given.get("normalise", True))
    allow(given, f"{path}, which holds a whole network")
    if not name.endswith(".json"):
        from exact.files.onnx.read import read_onnx

        return read_onnx(path)
    with reading(path):
        content = path.read_bytes()
    with located(path):
        return networks.loads(content)


def encode(net: Net, path: str | os.PathLike[str], format: str | Format | None) -> tuple[Net, str | bytes]:
    """What `exact.save` would return and write. Whatever the form cannot hold is refused here."""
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
    """By default the first of the model's own formats that rounds none of its stored weights."""
    if format is not None:
        return Format.of(format)
    graph = net.graph
    declared = {
        name: Format.of(dtype) for name, dtype in graph.types.items() if dtype in WORKING_TYPES.values()
    }
    weights = {own for name, own in declared.items() if name in graph.constants}
    candidates = (*declared.values(), Format.of("float32"), Format.of("float64"))
    return next(own for own in candidates if all(map(own.holds, weights)))


def _export(net: Net, ending: str, format: Format) -> tuple[Net, bytes]:
    """The network with each weight rounded once, and a file's bytes for it."""

    def weights(value: Value) -> Any:
        return value.round(format)

    def attributes(value: Value) -> Any:
        return value.round("float32" if ending == ".onnx" else "float64")

    if not all(hasattr(v, "round") or isinstance(v, Extended) for v in net.graph.constants.values()):
        raise ExactError("some weights are symbols, which no file holds; give them values")
    graph = rounded(net.graph.untyped(), lambda _: Roles(weights, weights, attributes))
    if ending == ".onnx":
        from exact.files.onnx.write import onnx_bytes

        return Net(graph), onnx_bytes(graph, format)
    return Net(graph), _safetensors(graph, format)


def _safetensors(graph: Graph, format: Format) -> bytes:
    """The weights by name, with the rest of the graph in the metadata."""
    from safetensors.numpy import save as serialise

    if format.name not in SAFETENSORS_DTYPES.values():
        raise ExactError(f"safetensors has no {format}; choose another format")
    scales = resize_scales(graph)
    rest = {
        name: value
        for name, value in graph.constants.items()
        if is_discrete(value) or isinstance(value, Extended) or name in scales
    }
    tensors = {name: v.round(format).copy("C") for name, v in graph.constants.items() if name not in rest}
    return bytes(serialise(tensors, {networks.FORMAT: networks.dumps(networks.structure(graph, rest))}))


def _with_its_graph(path: Path) -> Net | None:
    """The network in a safetensors file that `save` wrote."""
    tensors = open_tensors(path) if path.suffix.lower() == ".safetensors" else None
    if tensors is None or (text := tensors.metadata.get(networks.FORMAT)) is None:
        return None
    weights = {name: uncopied(tensors[name], f"{path}:{name}") for name in tensors}
    with located(path):
        return networks.loads(text, weights)
