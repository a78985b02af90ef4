"""Tensors from and to files, without loss.

A binary file gives a NumPy array in the file's own dtype. Text gives an exact array of the written values.
Where a file could be read in two ways, it is refused with the line and the remedy.
"""

from os import PathLike
from pathlib import Path
from typing import Any

from exact.errors import ExactError
from exact.files.paths import check_present, reading, split_name
from exact.files.tensors.archives import ARCHIVES, open_tensors, pick
from exact.files.tensors.arrays import read_npy, read_pb
from exact.files.tensors.writing import write_tensor
from exact.formats import Format

__all__ = ["is_text", "open_tensors", "read_tensor", "tensor_names", "write_tensor"]

TEXT = (".csv", ".tsv", ".txt", ".dat", ".json", ".jsonl")


def read_tensor(path: str | PathLike[str], name: str | None = None, format: Any = None) -> Any:
    """One tensor. `name`, or a path like "file.npz:name", picks among several, or picks a CSV's column.

    `format` is for files that do not state their own: text is rounded to it once, and may then hold
    inf, nan and -0; the raw bytes that `numpy.save` writes for an 8-bit float are read as it.
    """
    file, named = split_name(path)
    name, ending = name if name is not None else named, _ending(file)
    stated = None if format is None else Format.of(format)
    check_present(file)
    with reading(file):
        if ending in TEXT:
            from exact.files.tensors.texts import read_text

            return read_text(file, ending, name, stated)
        if ending in ARCHIVES:
            tensors = open_tensors(file, stated)
            return tensors[pick(file, list(tensors), name)]
        if ending not in (".npy", ".pb"):
            known = ", ".join((".npy", ".npz", ".safetensors", ".gguf", ".pt", ".pb", *TEXT))
            raise ExactError(f"{file}: the ending is not that of a tensor file; save it as one of {known}")
        if name is not None:
            raise ExactError(f"{file}: it holds one tensor, with no name; leave out {name!r}")
        return read_npy(file, stated) if ending == ".npy" else read_pb(file)


def is_text(path: str | PathLike[str]) -> bool:
    """Whether the file holds written values, and so says nothing of their format."""
    return _ending(split_name(path)[0]) in TEXT


def tensor_names(path: str | PathLike[str]) -> list[str]:
    """The names in an .npz, safetensors or PyTorch file. Other files have none."""
    file = split_name(path)[0]
    return list(open_tensors(file)) if _ending(file) in ARCHIVES else []


def _ending(path: Path) -> str:
    """Text may be gzipped, and a file with no ending, such as a pipe, is a table of text."""
    name = path.name.lower()
    inner = Path(name.removesuffix(".gz")).suffix or ".txt"
    return inner if inner in TEXT else path.suffix.lower()
