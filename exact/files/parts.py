"""The further files that a model's path stands for."""

import os
from pathlib import Path

from exact.files.paths import SHARDED, index_of, reading, split_name


def with_parts(path: str | os.PathLike[str], layer: str | None = None) -> list[Path]:
    """The file, and those that hold its weights: ONNX external data, or the shards with these layers."""
    file = split_name(path)[0]
    name = file.name.lower() if os.path.isfile(file) else ""
    with reading(file):
        if name.endswith(".onnx"):
            from exact.files.onnx.read import external_files

            return [file, *external_files(file)]
        if name.endswith(SHARDED) or (name and index_of(file)):
            from exact.files.state_dict import shards

            return list(dict.fromkeys([file, index_of(file) or file, *shards(file, layer)]))
    return [file]
