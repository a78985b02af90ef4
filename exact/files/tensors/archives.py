"""Files of named tensors. Opening one reads only its index; a tensor is read when it is asked for.

Each read gives an array of its own, which no later change to the file can reach.
"""

import difflib
import json
import re
import warnings
import zipfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cache, partial
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from exact.errors import ExactError, listed
from exact.files.paths import SHARDED, TORCH, check_present, damaged, index_of, reading
from exact.files.tensors.arrays import check_npy, check_shape, numeric
from exact.formats import Format
from exact.formats.format import dtype_named

ARCHIVES = (".npz", ".safetensors", ".gguf", *TORCH)

SAFETENSORS_DTYPES = {
    "BOOL": "bool",
    **{f"{kind[0].upper()}{bits}": f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)},
    **{f"F{bits}": f"float{bits}" for bits in (16, 32, 64)},
    "BF16": "bfloat16",
    "F8_E4M3": "float8_e4m3fn",
    "F8_E5M2": "float8_e5m2",
    "F8_E4M3FNUZ": "float8_e4m3fnuz",
    "F8_E5M2FNUZ": "float8_e5m2fnuz",
    "F8_E8M0": "float8_e8m0fnu",
}


class Reader(NamedTuple):
    read: Callable[[], Any]
    """Gives a NumPy array, or a quantized tensor."""
    shape: Callable[[], Sequence[int]]
    shard: Path | None = None


Readers: TypeAlias = dict[str, Reader]


class Tensors(Mapping[str, NDArray[Any]]):
    def __init__(self, path: Path, readers: Readers, metadata: Mapping[str, Any] | None = None) -> None:
        self._path, self._readers, self.metadata = path, readers, metadata or {}
        self.aliases = {
            name: kept
            for name, kept in self.metadata.items()
            if isinstance(kept, str) and kept in readers and name not in readers
        }
        """The tensors that safetensors left out, each with the one whose memory it shared.

        They cannot be restored: the file does not say whether one was a transpose or a slice of the other.
        """

    def __getitem__(self, name: str) -> Any:
        with reading(self._path):
            return self._readers[name].read()

    def shape(self, name: str) -> tuple[int, ...]:
        """Without reading the tensor."""
        with reading(self._path):
            return tuple(self._readers[name].shape())

    def home(self, name: str) -> Path:
        """The file that holds a tensor. A checkpoint's other shards need not be present."""
        return self._readers[name].shard or self._path

    def regrouped(self, merged: Readers, parts: set[str]) -> "Tensors":
        """With tensors that stand for several of these."""
        kept = {name: reader for name, reader in self._readers.items() if name not in parts}
        return Tensors(self._path, kept | merged, self.aliases)

    def __contains__(self, name: object) -> bool:
        return name in self._readers

    def __iter__(self) -> Iterator[str]:
        return iter(self._readers)

    def __len__(self) -> int:
        return len(self._readers)


def open_tensors(path: str | PathLike[str], format: Format | None = None) -> Tensors:
    """An .npz, safetensors, GGUF or PyTorch file, or the index of a checkpoint in safetensors shards."""
    file = Path(path)
    name = file.name.lower()
    check_present(file)
    with reading(file):
        if name.endswith(".npz"):
            return Tensors(file, _npz(file, format))
        if name.endswith((".safetensors", SHARDED)):
            return _shards(file) if name.endswith(SHARDED) else _safetensors(file)
        if name.endswith(".gguf"):
            from exact.files.tensors.gguf import index, read, shape_of

            return Tensors(
                file, {t.name: Reader(partial(read, file, t), partial(shape_of, t)) for t in index(file)}
            )
        if name.endswith(TORCH):
            return Tensors(file, _torch(file))
    raise ExactError(f"{file}: not a file of named tensors; give one of {', '.join(ARCHIVES)}")


def open_checkpoint(path: Path) -> Tensors:
    """All of a model's tensors. One shard stands for its whole checkpoint, since any layer may span two."""
    check_present(path)
    if index := index_of(path):
        return _shards(index)
    if (part := re.search(r"\d-of-(\d+)\.", path.name)) and int(part[1]) > 1:
        raise ExactError(
            f"{path}: this is one shard of {int(part[1])}, and any layer may go on in another; "
            "put the checkpoint's .index.json beside it"
        )
    return open_tensors(path)


def pick(path: Path, names: Sequence[str], name: str | None, kind: str = "tensor") -> str:
    """The name asked for, or the only one there is."""
    if not names:
        raise ExactError(f"{path}: it holds no named {kind}s; check that this is the right file")
    if name is None and len(names) > 1:
        raise ExactError(f"{path}: it holds {listed(names)}; pick one, as in {path}:{names[0]}")
    if name is not None and name not in names:
        nearest = difflib.get_close_matches(name, names, 5) if len(names) > 8 else []
        raise ExactError(f"{path}: it has no {kind} {name!r}; pick one such as {listed(nearest or names)}")
    return names[0] if name is None else name


def _npz(path: Path, format: Format | None) -> Readers:
    def read(member: zipfile.ZipInfo, place: str) -> NDArray[Any]:
        with damaged(place, ".npz"), zipfile.ZipFile(path) as archive, archive.open(member) as file:
            check_npy(place, file, member.file_size)
            file.seek(0)
            return numeric(place, np.lib.format.read_array(file, allow_pickle=False), format)

    @cache
    def shape(member: zipfile.ZipInfo) -> Sequence[int]:
        with damaged(path, ".npz"), zipfile.ZipFile(path) as archive, archive.open(member) as file:
            return check_npy(path, file, member.file_size)

    with damaged(path, ".npz"), zipfile.ZipFile(path) as archive:
        members = {m.filename[:-4]: m for m in archive.infolist() if m.filename.endswith(".npy")}
    return {
        name: Reader(partial(read, m, f"{path}:{name}"), partial(shape, m)) for name, m in members.items()
    }


def _safetensors(path: Path) -> Tensors:
    """The library checks the header against the file. It cannot give NumPy fp8, so we read the data."""
    from safetensors import safe_open

    with damaged(path, "safetensors"), safe_open(path, "numpy") as checked, path.open("rb") as file:
        start = 8 + int.from_bytes(file.read(8), "little")
        header, names = json.loads(file.read(start - 8)), checked.keys()

    def read(name: str) -> NDArray[Any]:
        entry, place = header[name], f"{path}:{name}"
        check_shape(place, entry["shape"])
        first, last = entry["data_offsets"]
        data = np.fromfile(path, np.uint8, last - first, offset=start + first)
        if entry["dtype"] == "F4":  # two to a byte, the first in the low bits
            values = np.stack([data & 15, data >> 4], axis=-1).view(Format.of("float4_e2m1fn").dtype)
        elif entry["dtype"] in SAFETENSORS_DTYPES:
            values = data.view(dtype_named(SAFETENSORS_DTYPES[entry["dtype"]]))
        else:
            raise ExactError(f"{place}: its dtype {entry['dtype']} cannot be read; save it as float32")
        with damaged(place, "safetensors"):
            return numeric(place, values.reshape(entry["shape"]), None)

    readers = {name: Reader(partial(read, name), partial(header[name].get, "shape")) for name in names}
    return Tensors(path, readers, header.get("__metadata__"))


def _shards(path: Path) -> Tensors:
    with damaged(path, "safetensors index"):
        index = json.loads(path.read_bytes())
        homes = {name: path.with_name(shard) for name, shard in index["weight_map"].items()}
        metadata = dict(index.get("metadata") or {})
    shard = cache(open_tensors)

    def ask(method: Callable[[Tensors, str], Any], name: str) -> Any:
        tensors = shard(homes[name])
        return method(tensors, pick(homes[name], list(tensors), name))

    readers = {
        name: Reader(partial(ask, Tensors.__getitem__, name), cache(partial(ask, Tensors.shape, name)), home)
        for name, home in homes.items()
    }
    for home in filter(Path.is_file, sorted(set(homes.values()))):
        if home.suffix == ".safetensors":
            with suppress(ExactError):  # a damaged shard is refused when it is needed
                metadata |= shard(home).aliases
    return Tensors(path, readers, metadata)


def _torch(path: Path) -> Readers:
    """Weights only: PyTorch's restricted loader runs no code from the file. Dots join nested names."""
    try:
        import torch
    except ImportError:
        raise ExactError(f"{path}: this needs PyTorch; install torch, or save as safetensors") from None
    from pickle import UnpicklingError

    from exact.rational import as_numpy

    with damaged(path, "PyTorch"), warnings.catch_warnings(action="ignore"):
        try:
            content = torch.load(path, "cpu", weights_only=True, mmap=zipfile.is_zipfile(path))
        except (UnpicklingError, RuntimeError) as error:
            if "weights_only" not in str(error):
                raise
            raise ExactError(
                f"{path}: it is damaged or holds more than weights, and code in a file is never run; "
                "save it with torch.save(model.state_dict(), path)"
            ) from None

    def read(tensor: Any, place: str) -> NDArray[Any]:
        check_shape(place, tensor.shape)
        try:
            values = as_numpy(tensor).copy("K")
        except (ExactError, TypeError, RuntimeError) as error:
            raise ExactError(f"{place}: {error}") from None
        return numeric(place, values, None)

    readers: Readers = {}
    pending, seen = [("", content)], set()
    for name, item in pending:
        if isinstance(item, torch.Tensor):
            readers[name or "tensor"] = Reader(partial(read, item, f"{path}:{name}"), item.size)
        elif isinstance(item, dict | list | tuple) and id(item) not in seen:
            seen.add(id(item))
            entries = item.items() if isinstance(item, dict) else enumerate(item)
            pending += [(f"{name}.{key}" if name else str(key), value) for key, value in entries]
    return readers
