"""GGUF's blocks as codes and scales. The `gguf` package reads the index; its own decoding can round."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from exact.errors import ExactError, located
from exact.files.paths import damaged
from exact.formats.format import dtype_named
from exact.quantization import Quantized
from exact.quantization.blocks import unpacked

Bytes = NDArray[np.uint8]


def _half(blocks: Bytes, at: int) -> NDArray[Any]:
    return blocks[:, at : at + 2].copy().view("<f2")


def _q4_k(b: Bytes) -> dict[str, Any]:
    """Twelve bytes hold eight scales and eight minima of 6 bits. float32 holds their products with a half."""
    first, rest = b[:, 4:12].reshape(-1, 2, 4), unpacked(b[:, 12:16], 4, 4).reshape(-1, 2, 4)
    sixes = np.concatenate([first & 63, first >> 6 << 4 | rest], axis=2).astype(np.float32)
    parts = {"scales": _half(b, 0) * sixes[:, 0], "offsets": -_half(b, 2) * sixes[:, 1]}
    return {"codes": unpacked(b[:, 16:], 4, 32), "element": "uint4", **parts}


def _q6_k(b: Bytes) -> dict[str, Any]:
    codes = unpacked(b[:, :128], 4, 64) | unpacked(b[:, 128:192], 2, 32) << 4
    scales = _half(b, 208) * b[:, 192:208].view(np.int8).astype(np.float32)
    return {"codes": codes, "scales": scales, "zeros": np.uint8(32), "element": "uint6", "block": 16}


_TYPES: dict[str, Callable[[Bytes], dict[str, Any]]] = {
    "Q8_0": lambda b: {"codes": b[:, 2:].view(np.int8), "scales": _half(b, 0)},
    "Q4_0": lambda b: {
        "codes": unpacked(b[:, 2:], 4, 16),
        "scales": _half(b, 0),
        "zeros": np.uint8(8),
        "element": "uint4",
    },
    "Q4_K": _q4_k,
    "Q6_K": _q6_k,
    "MXFP4": lambda b: {
        "codes": unpacked(b[:, 1:], 4, 16).view(dtype_named("float4_e2m1fn")),
        "scales": b[:, :1].view(dtype_named("float8_e8m0fnu")),
    },
}


def index(path: Path) -> list[Any]:
    try:
        import gguf
    except ImportError:
        raise ExactError(f"{path}: this needs the gguf package; install exact-nn[gguf]") from None
    with damaged(path, "GGUF"):
        reader = gguf.GGUFReader(path)
    if reader.endianess != gguf.GGUFEndian.LITTLE:
        raise ExactError(f"{path}: it is big-endian; convert it with gguf-convert-endian")
    return list(reader.tensors)


def shape_of(tensor: Any) -> list[int]:
    return [int(size) for size in tensor.shape[::-1]]


def read(path: Path, tensor: Any) -> Any:
    from gguf import GGML_QUANT_SIZES

    kind, data = tensor.tensor_type.name, np.asarray(tensor.data)
    count, size = GGML_QUANT_SIZES[tensor.tensor_type]
    if count == 1:
        values = data.view(dtype_named("bfloat16")) if kind == "BF16" else data
        return values.reshape(shape_of(tensor)).copy()
    with located(f"{path}:{tensor.name}"), np.errstate(invalid="ignore"):
        if kind not in _TYPES or not data.size:
            raise ExactError(
                f"it is empty or of type {kind}; give a tensor of floats, or of {', '.join(_TYPES)}"
            )
        parts = {"block": 32, **_TYPES[kind](data.reshape(-1, size))}
        flat = {name: part.ravel() for name, part in parts.items() if isinstance(part, np.ndarray)}
        return Quantized(**parts | flat | {"codes": flat["codes"].reshape(shape_of(tensor))})
