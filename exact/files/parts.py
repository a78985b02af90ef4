"""The further files that a model's path stands for."""

import os
from pathlib import Path

from exact.files.paths import SHARDED, TORCH, index_of, reading, split_name


def with_parts(path: str | os.PathLike[str], layer: str | None = None) -> list[Path]:
    """The file, and those that its weights are read from.

    They are ONNX external data; or the shards with these layers, and what says how they are quantized.
    """
    file = split_name(path)[0]
    name = file.name.lower() if os.path.isfile(file) else ""
    parts = [file]
    with reading(file):
        if name.endswith(".onnx"):
            from exact.files.onnx.read import external_files

            parts += external_files(file)
        if name.endswith(SHARDED) or (name and index_of(file)):
            from exact.files.state_dict import shards

            parts += [index_of(file) or file, *shards(file, layer)]
        if name.endswith((".npz", ".safetensors", ".gguf", SHARDED, *TORCH)):
            parts += _quantization_configs(file.parent)
    return list(dict.fromkeys(parts))


def _quantization_configs(folder: Path) -> list[Path]:
    """A config.json that does not speak of quantization changes nothing, and may be anyone's."""
    config, modelopt = folder / "config.json", folder / "hf_quant_config.json"
    speaks = config.is_file() and b"quantization_config" in config.read_bytes()
    return [config] * speaks + [modelopt] * modelopt.is_file()
