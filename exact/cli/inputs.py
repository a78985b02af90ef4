"""Reads the numbers that a command runs on, typed or in files."""

import re
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from exact.errors import ExactError, located

if TYPE_CHECKING:
    from exact.nets.net import Net


def split_numbers(text: str) -> list[str]:
    """Numbers typed with commas or spaces. A blank between two commas stays, to be refused."""
    return re.split(r"\s*[,\s]\s*", text.strip())


def typed_numbers(text: str | None) -> Any:
    """Each stays text, and so exact, unless it is infinite or NaN."""
    if text is None:
        return None
    return [float(w) if re.fullmatch("[-+]?(inf|nan)", w.lower()) else w for w in split_numbers(text)]


def files_among(texts: Sequence[str | None]) -> list[str]:
    """Those that name a file, and are not numbers: no number ends in a full stop and letters."""
    return [text for text in texts if text and re.search(r"\.(?![eE][-+\d])[a-zA-Z]\w+(:.*)?$", text)]


def read_values(text: str, option: str) -> Any:
    """A number, numbers with commas between them, or a tensor's file, as an exact array."""
    from exact.files.tensors import read_tensor
    from exact.rational import array

    with located(option):
        return array(read_tensor(text) if files_among([text]) else split_numbers(text))


def read_inputs(net: "Net", paths: Sequence[str]) -> Any:
    """A file for each of the model's inputs in turn, or one archive that has them all by name."""
    from exact.files.tensors import read_tensor, tensor_names

    names = list(net.graph.inputs)
    if len(paths) == len(names):
        tensors = {name: read_tensor(path) for name, path in zip(names, paths, strict=True)}
    elif len(paths) == 1 and set(names) <= set(tensor_names(paths[0])):
        tensors = {name: read_tensor(paths[0], name) for name in names}
    else:
        raise ExactError(
            f"the model's inputs are {', '.join(names)}; give a file for each in that order, "
            "or one .npz or .safetensors that has these names"
        )
    with located(", ".join(paths)):
        return net.batch(tensors)
