"""Dense networks from files of named weights: safetensors, .npz and PyTorch state dicts.

Such a file stores no activations, no running order and no orientation. Activations are always asked for.
The order and the orientation are taken from the names and shapes where those settle them, and asked for
otherwise. A tensor that would change the function is never left out silently.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import islice, pairwise
from os import PathLike
from pathlib import Path

from exact.errors import ExactError, listed
from exact.files.tensors.archives import Tensors, open_checkpoint, pick
from exact.files.tensors.quantized import open_quantized
from exact.files.weights import uncopied
from exact.nets.chain import ACTIVATIONS
from exact.nets.net import Layer, Net

_WEIGHT = re.compile(r"(|.*[._/])(weights?|kernel|coefs?|[Ww])(_?\d+_?|_|:0|)")
_BIASES = ("bias", "biases", "intercept", "intercepts", "b", "B")
_CONVENTIONS = {"weight": "out-in", "kernel": "in-out"}
"""PyTorch's name, and that of Keras and Flax."""
_NO_ACTIVATION = ("none", "identity", "linear")
_MODIFIER = re.compile("scale|zero|zp|quant|absmax|mask|lora", re.I)


@dataclass(frozen=True)
class _Stored:
    """The names of one layer's tensors."""

    weight: str
    bias: str | None
    convention: str | None
    prefix: str


def read_state_dict(
    path: str | PathLike[str],
    activations: str | Sequence[str] | None = None,
    layer: str | Sequence[str] | None = None,
    quantization: str | None = None,
) -> Net:
    """`activations`: one name for every hidden layer, or one for each, and then one for the output if wanted.

    `layer`: the one layer to read, or several in running order; nothing else is read. Add ":in-out" or
    ":out-in" to a name to state how its weights are stored. Both take a list, or names parted by commas.
    """
    file = Path(path)
    tensors = open_quantized(file, quantization)
    stored = _layers(tensors)
    if layer is None:
        _refuse_aliases(file, tensors, list(tensors.aliases))
        _refuse_leftovers(file, tensors, stored)
    chosen = [_choice(file, tensors, stored, text) for text in (stored if layer is None else _names(layer))]
    if not chosen:
        raise ExactError(
            f"{file}: no layer to read; name tensors like fc.weight and fc.bias, and pick a layer"
        )
    in_out = {name: _is_in_out(file, tensors, stored, name, stated) for name, stated in chosen}
    sizes = {name: tensors.shape(stored[name].weight)[:: 1 if in_out[name] else -1] for name in in_out}
    order = _order(file, sizes) if layer is None else [name for name, _ in chosen]
    for first, second in pairwise(order):
        if sizes[first][1] != sizes[second][0]:
            raise ExactError(
                f"{file}: {first} gives {sizes[first][1]} values but {second} takes {sizes[second][0]}; "
                "name the layers in running order, as in --layer a,b"
            )
    steps: list[Layer | str] = []
    for name, activation in zip(order, _activations(file, order, activations), strict=True):
        parts = (part for part in (stored[name].weight, stored[name].bias) if part)
        weights, *bias = (uncopied(tensors[part], f"{file}:{part}") for part in parts)
        steps.append(Layer(weights.T if in_out[name] else weights, *(b.reshape(-1) for b in bias)))
        steps += [] if activation in _NO_ACTIVATION else [activation]
    graph, names = Net(steps).graph, iter(order)
    nodes = tuple(replace(node, name=next(names)) if node.op == "Dense" else node for node in graph.nodes)
    return Net(replace(graph, nodes=nodes))


def shards(path: Path, layer: str | Sequence[str] | None = None) -> list[Path]:
    """The files that hold these layers, or all of them."""
    tensors = open_checkpoint(path)
    names: list[str | None] = list(tensors)
    if layer is not None:
        stored = _layers(merged := open_quantized(path))
        chosen = [stored[_choice(path, merged, stored, text)[0]] for text in _names(layer)]
        own = {p.weight for p in chosen} | {p.bias for p in chosen}
        scales = tuple(f"{p.weight}_" for p in chosen)
        names = [name for name in tensors if name in own or name.startswith(scales)]
    return sorted({tensors.home(name) for name in names if name})


def _names(given: str | Sequence[str]) -> list[str]:
    return [str(name).strip() for name in (given.split(",") if isinstance(given, str) else given)]


def _layers(tensors: Tensors) -> dict[str, _Stored]:
    layers: dict[str, _Stored] = {}
    for name in _model(tensors):
        if found := _WEIGHT.fullmatch(name):
            before, word, after = found.groups()
            biases = (before + b + after for b in _BIASES)
            bias = next((text for text in biases if text in tensors or text in tensors.aliases), None)
            usual = after in ("", ":0")
            title = before[:-1] if usual and before[:-1] and before[:-1] not in layers else name
            layers[title] = _Stored(name, bias, _CONVENTIONS.get(word) if usual else None, before)
    return layers


def _model(tensors: Tensors) -> list[str]:
    """The names in a training checkpoint that belong to its model."""
    names = [
        name for name in tensors if not re.match(r"(optim|(lr_)?scheduler)\w*\.(\d+\.)?(state|param)", name)
    ]
    return [name for name in names if re.match(r"\w*state_dict\.", name)] or names


def _refuse_aliases(file: Path, tensors: Tensors, needed: list[str]) -> None:
    if lost := [name for name in needed if name in tensors.aliases]:
        raise ExactError(
            f"{file}: {lost[0]} was left out because it shared memory with {tensors.aliases[lost[0]]}, and "
            "the file does not say how; save a clone() of each tensor, or use torch.save"
        )


def _refuse_leftovers(file: Path, tensors: Tensors, stored: dict[str, _Stored]) -> None:
    dense = {name: parts for name, parts in stored.items() if len(tensors.shape(parts.weight)) == 2}
    used = {name for parts in dense.values() for name in (parts.weight, parts.bias)}
    if others := [name for name in _model(tensors) if name not in used]:
        remedy = f"pick dense layers with --layer ({listed(list(dense), 4)}), or " if dense else ""
        raise ExactError(
            f"{file}: it holds tensors of no dense layer ({listed(others, 4)}), and does not say how they "
            f"are used; {remedy}export the model to ONNX"
        )


def _choice(file: Path, tensors: Tensors, stored: dict[str, _Stored], text: str) -> tuple[str, str | None]:
    """A layer's name, and its orientation if that was stated."""
    name, _, stated = text.rpartition(":") if text.endswith((":in-out", ":out-in")) else (text, "", "")
    name = next((title for title, parts in stored.items() if parts.weight == name), name)
    _refuse_aliases(file, tensors, [name, f"{name}.weight"])
    parts = stored[pick(file, list(stored), name, "layer")]
    if len(shape := tensors.shape(parts.weight)) != 2:
        raise ExactError(
            f"{file}: {parts.weight} has shape {shape}, so it is not a dense layer, and the file does not "
            "store strides, padding or epsilon; export the model to ONNX"
        )
    _refuse_aliases(file, tensors, [parts.bias or ""])
    others = (other for other in (*tensors, *tensors.aliases) if other not in (parts.weight, parts.bias))
    if extras := [other for other in others if _belongs(other, name, parts)]:
        raise ExactError(
            f"{file}: {name} also has {listed(extras, 4)}, which would change what it computes; "
            "save the layer with plain weights"
        )
    return name, stated or None


def _belongs(tensor: str, layer: str, parts: _Stored) -> bool:
    """Whether its name makes a further tensor part of this layer, as a scale, a mask or an adapter is."""
    if tensor.startswith((f"{layer}.", f"{layer}/")):
        return True
    if parts.weight in _CONVENTIONS:  # the file is this one module's, but for layers such as weight2
        return not re.fullmatch(r"(weight|kernel|bias)_?\d+", tensor)
    if re.search(rf"(?<![^._/]){re.escape(parts.weight)}[._/]\D", tensor):
        return True
    rest = tensor.removeprefix(parts.prefix)
    numbers, own_numbers = (re.findall(r"\d+", s) for s in (rest, parts.weight.removeprefix(parts.prefix)))
    same_number = numbers in ([], own_numbers)
    return tensor.startswith(parts.prefix) and same_number and bool(_MODIFIER.search(rest))


def _fits(tensors: Tensors, parts: _Stored) -> set[str]:
    """The orientations under which there is one bias for each output."""
    shape = tensors.shape(parts.weight)
    if parts.bias is None or len(shape) != 2:
        return {"out-in", "in-out"}
    bias = tensors.shape(parts.bias)
    outputs = {"out-in": shape[0], "in-out": shape[1]}
    return {way for way, n in outputs.items() if bias in ((n,), (1, n), (n, 1))}


def _is_in_out(
    file: Path, tensors: Tensors, stored: dict[str, _Stored], name: str, stated: str | None
) -> bool:
    """Whether the weights are stored [in, out].

    A name's convention is trusted only if no layer of the file breaks it, as those of GPT-2 do.
    """
    parts = stored[name]
    ways = _fits(tensors, parts) & ({stated} if stated else {"out-in", "in-out"})
    if not ways:
        raise ExactError(
            f"{file}: {parts.bias} has shape {tensors.shape(parts.bias or '')}, which does not fit "
            f"{parts.weight}, of shape {tensors.shape(parts.weight)}; give one bias for each output"
        )
    if len(ways) == 2 and tensors.shape(parts.weight) != (1, 1):
        home = tensors.home(parts.weight)
        nearby = (
            other
            for other in stored.values()
            if other.bias in tensors and tensors.home(other.weight) == tensors.home(other.bias or "") == home
        )
        fits = (_fits(tensors, other) for other in islice(nearby, 64))
        proven = {way for fit in fits if len(fit) == 1 for way in fit}
        ways = proven | ({parts.convention} if parts.convention else set())
        if len(ways) != 1:
            raise ExactError(
                f"{file}: nothing says whether {parts.weight} is stored [out, in] or [in, out]; "
                f"state it, as in --layer {name}:out-in or --layer {name}:in-out"
            )
    return ways == {"in-out"}


def _order(file: Path, sizes: dict[str, tuple[int, ...]]) -> list[str]:
    """By the one number in which the names differ, or else the only order in which the shapes join."""
    pieces = [re.split(r"(\d{1,18})", name) for name in sizes]
    if len({len(parts) for parts in pieces}) == 1:
        varying = [i for i, column in enumerate(zip(*pieces, strict=True)) if len(set(column)) > 1]
        if len(varying) == 1 and varying[0] % 2:
            numbered = dict(zip((int(parts[varying[0]]) for parts in pieces), sizes, strict=True))
            if len(numbered) == len(sizes):
                return [numbered[number] for number in sorted(numbered)]
    left, order = dict(sizes), list[str]()
    while len(left) > 1:
        # A layer must come first if no other that is left can feed it.
        firsts = [name for name in left if all(left[k][1] != left[name][0] for k in left if k != name)]
        if len(firsts) != 1:
            raise ExactError(
                f"{file}: neither names nor shapes settle the order of {listed(list(left))}; "
                "name the layers in running order, as in --layer a,b, or pick one"
            )
        order.append(firsts[0])
        del left[firsts[0]]
    return [*order, *left]


def _activations(file: Path, order: list[str], given: str | Sequence[str] | None) -> list[str]:
    """One name for each layer."""
    names, hidden = [] if given is None else [name.lower() for name in _names(given)], len(order) - 1
    known = ", ".join([*ACTIVATIONS, "none"])
    if hidden and not names:
        raise ExactError(
            f"{file}: a state dict stores no activations; say what runs between {listed(order)} "
            f"with --activations, or activations= in Python ({known})"
        )
    if unknown := [name for name in names if name not in (*ACTIVATIONS, *_NO_ACTIVATION)]:
        raise ExactError(f"{file}: there is no activation {unknown[0]!r}; give one of {known}")
    if len(names) == 1 and hidden:
        names *= hidden
    if len(names) not in (hidden, hidden + 1):
        raise ExactError(
            f"{file}: {len(names)} activations do not fit {listed(order)}; give one for all hidden layers, "
            f"or {hidden}, or {hidden + 1} to end with one"
        )
    return [*names, "none"][: len(order)]
