"""Quantized checkpoints: a weight's codes and scales become one `Quantized`, under the weight's name.

The tensors' names, config.json or the user says what a scale means. Nothing is guessed from its values.
"""

import json
import re
from dataclasses import dataclass
from functools import cached_property, partial
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from exact.errors import ExactError, listed, located
from exact.files.paths import reading, split_name
from exact.files.tensors.archives import Reader, Tensors, open_checkpoint, pick
from exact.formats.format import dtype_named
from exact.quantization import Quantized, blocks
from exact.rational import array

LAYOUTS = ("compressed-tensors", "modelopt", "deepseek")
"""In all of them a block's scale multiplies, and a byte is an E8M0 power of two."""

_PARTS = ("", "_packed", "_scale", "_scale_inv", "_scale_2", "_global_scale", "_zero_point", "_shape")
_OF_INPUTS = ("input_scale", "input_zero_point", "input_global_scale")
_ASK = "state it with --quantization, or quantization= in Python"


@dataclass
class _Declared:
    folder: Path
    layout: str = ""
    block: blocks.Block | None = None
    weights_only: bool = False

    @cached_property
    def config(self) -> dict[str, Any]:
        """What the files beside the checkpoint say: its method, and the bits and blocks of its weights."""
        if not (path := self.folder / "config.json").is_file():
            return {"method": None, "bits": set(), "blocks": []}
        try:
            with reading(path):
                own = json.loads(path.read_bytes()).get("quantization_config") or {}
            groups = [group.get("weights") or {} for group in (own.get("config_groups") or {}).values()]
            sizes = [group.get("block_structure") or group.get("group_size") for group in groups]
            return {
                "method": str(own.get("quant_method")),
                "bits": {group.get("num_bits") for group in groups},
                "blocks": [blocks.block_of(size) for size in (own.get("weight_block_size"), *sizes) if size],
            }
        except (ValueError, AttributeError, TypeError, RecursionError) as error:
            raise ExactError(f"{path} cannot be read ({error}); mend it, or move it away") from None

    @property
    def known(self) -> bool:
        modelopt = (self.folder / "hf_quant_config.json").is_file()
        return bool(self.layout) or modelopt or self.config["method"] in (*LAYOUTS, "fp8", "fbgemm_fp8")

    def block_for(self, shape: tuple[int, ...], scales: NDArray[Any]) -> blocks.Block:
        """Shapes alone settle only whole axes, and powers of two that leave no short block."""
        if scales.size == 1 or (scales.shape == shape[:1] and shape[0] != shape[-1] and not self.block):
            return "tensor" if scales.size == 1 else "channel"
        given = [self.block] if self.block else self.config["blocks"]
        sizes = {blocks.fitted(block, shape) for block in given}
        fits = [own for own in sizes if blocks.grid_of(shape, own) == scales.shape]
        if self.block or len(fits) == 1:
            return self.block or fits[0]
        if scales.ndim == len(shape) and scales.size and not fits:
            own = tuple(n // count for n, count in zip(shape, scales.shape, strict=True))
            axes = zip(own, shape, scales.shape, strict=True)
            if all(size * count == n and (count == 1 or size.bit_count() == 1) for size, n, count in axes):
                return own
        raise ExactError(f"scales of shape {scales.shape} leave the blocks open; {_ASK}, as in block=128x128")


def _declared(folder: Path, text: object) -> _Declared:
    declared = _Declared(folder)
    for word in (part.strip() for part in str(text).split(",")) if text is not None else ():
        if word in LAYOUTS:
            declared.layout = word
        elif word.startswith("block="):
            declared.block = blocks.block_of(word.removeprefix("block="))
        elif word == "weights-only":
            declared.weights_only = True
        else:
            raise ExactError(
                f"quantization has {word!r:.40}; give any of {listed(LAYOUTS)}, block=SIZES, weights-only"
            )
    return declared


def open_quantized(path: Path, quantization: object = None) -> Tensors:
    """A checkpoint with each quantized weight as one tensor. Reading that asks for what is left open."""
    tensors, declared = open_checkpoint(path), _declared(path.parent, quantization)
    merged, used = {}, set[str]()
    for name in tensors:
        if found := re.fullmatch(r"((.*\.|)weight)_scale(_inv)?", name):
            weight, prefix = found[1], found[2]
            names = {end: weight + end for end in _PARTS if weight + end in tensors}
            if len(names.keys() & {"", "_packed"}) != 1:
                continue
            inputs = [prefix + end for end in _OF_INPUTS if prefix + end in tensors]
            read = partial(_weight, tensors, names, declared, [] if declared.weights_only else inputs)
            used.update(names.values(), inputs)
        elif (found := re.fullmatch(r"(.+)([._])blocks", name)) and f"{found[1]}{found[2]}scales" in tensors:
            weight, names = found[1], {"_packed": name, "_scale": f"{found[1]}{found[2]}scales"}
            read = partial(_gpt_oss, tensors, names)
            used.update(names.values())
        else:
            if name.endswith(".weight") and name not in merged:
                plain = partial(_unscaled, tensors, name, declared)
                merged[name] = Reader(plain, partial(tensors.shape, name), tensors.home(name))
            continue
        home = tensors.home(names.get("_packed", weight))
        merged[weight] = Reader(located(f"{path}:{weight}")(read), partial(_shape, tensors, names), home)
    return tensors.regrouped(merged, used)


def read_quantized(path: str | PathLike[str], name: str | None = None, quantization: object = None) -> Any:
    """One tensor of a checkpoint, with its scales if it has any."""
    file, named = split_name(path)
    tensors = open_quantized(file, quantization)
    return tensors[pick(file, list(tensors), named if name is None else name)]


def _shape(tensors: Tensors, names: dict[str, str]) -> tuple[int, ...]:
    if "_shape" in names:
        if (sizes := tensors[names["_shape"]]).dtype.kind not in "iu":
            raise ExactError(f"{names['_shape']} is of type {sizes.dtype}; store the sizes as integers")
        return tuple(map(int, sizes.ravel()))
    shape = tensors.shape(name := names.get("_packed") or names[""])
    if name.endswith("blocks") and len(shape) > 1:
        return (*shape[:-2], 2 * shape[-2] * shape[-1])
    return (*shape[:-1], 2 * shape[-1]) if shape and names.keys() & {"_packed", "_scale_2"} else shape


def _unscaled(tensors: Tensors, name: str, declared: _Declared) -> Any:
    if isinstance(values := tensors[name], np.ndarray) and values.itemsize == 1 and declared.known:
        raise ExactError(f"{tensors.home(name)}: {name} holds codes, but its scales are missing; add them")
    return values


def _gpt_oss(tensors: Tensors, names: dict[str, str]) -> Quantized:
    packed, scales = (tensors[name] for name in names.values())
    if {packed.dtype.name, scales.dtype.name} != {"uint8"} or packed.shape != (*scales.shape, 16):
        raise ExactError("its blocks and scales are not MXFP4's bytes, 16 to a scale; use exact.Quantized")
    return Quantized(_fp4(packed).reshape(_shape(tensors, names)), _powers(scales), block=32)


def _weight(tensors: Tensors, names: dict[str, str], declared: _Declared, inputs: list[str]) -> Quantized:
    start = (names.get("") or names["_packed"].removesuffix("_packed")) + "_"
    others = [name for name in tensors if name.startswith(start) and name not in names.values()]
    if others or {"_scale", "_scale_inv"} <= names.keys() or {"_scale_2", "_global_scale"} <= names.keys():
        extras = listed(others or list(names.values()))
        raise ExactError(f"it also has {extras}, which no known layout explains; use exact.Quantized")
    if inputs:
        raise ExactError(f"{inputs[0]} quantizes its inputs too; to leave that out, {_ASK}: weights-only")
    parts = {end: tensors[name] for end, name in names.items()}
    scale_name = names.get("_scale") or names["_scale_inv"]
    codes, scales = parts["_packed" if "_packed" in parts else ""], tensors[scale_name]
    zeros, options = parts.get("_zero_point"), dict[str, Any]()
    four = codes.dtype == np.uint8 and names.keys() & {"_packed", "_scale_2"}
    if codes.dtype == np.int32 and {"_packed", "_shape"} <= names.keys():
        codes, zeros, options["element"] = _integers(codes, zeros, _shape(tensors, names), scales, declared)
    elif four and scales.dtype.name in ("uint8", "float8_e4m3fn") and codes.ndim:
        codes, options["block"] = _fp4(codes), 32 if scales.dtype == np.uint8 else 16
    elif "_packed" in names or not codes.dtype.name.startswith(("int8", "float8")):
        raise ExactError(
            f"it also has {scale_name}, but {codes.dtype} fits no known layout; use exact.Quantized"
        )
    elif ("_scale" in names or scales.dtype == np.uint8) and not declared.known:
        raise ExactError(
            f"nothing says what its scales mean; add its config.json, or {_ASK}: {listed(LAYOUTS)}"
        )
    if "_shape" in names and codes.shape != (shape := _shape(tensors, names)):
        raise ExactError(f"its codes have shape {codes.shape}, but the file says {shape}; save it again")
    if not all(parts[end].all() for end in names.keys() & {"_scale_2", "_global_scale"}):
        raise ExactError("its global scale is zero; quantize it again")
    if "_scale_2" in names:
        options["global_scale"] = parts["_scale_2"]
    elif "_global_scale" in names:  # compressed-tensors stores the reciprocal of what ModelOpt does
        options["global_scale"] = 1 / array(parts["_global_scale"])
    elif options.get("block") == 16:
        raise ExactError("it is NVFP4, but has no weight_scale_2 or weight_global_scale; use exact.Quantized")
    block = options.pop("block", None) or declared.block_for(codes.shape, scales)
    return Quantized(codes, _powers(scales), zeros, block, **options)


def _integers(
    words: NDArray[Any], zeros: Any, shape: tuple[int, ...], scales: NDArray[Any], declared: _Declared
) -> tuple[NDArray[Any], Any, str]:
    """compressed-tensors packs codes along rows and zero points along columns, each plus half the range."""
    fits = [n for n in (2, 4, 8) if len(shape) == 2 and words.shape == (shape[0], -(-shape[1] * n // 32))]
    if len(fits := [n for n in fits if n in (declared.config["bits"] or fits)]) != 1:
        raise ExactError("its codes are not settled to have 2, 4 or 8 bits; add its config.json")

    def signed(packed: NDArray[Any], count: int) -> NDArray[Any]:
        fields = blocks.unpacked(np.ascontiguousarray(packed).view(np.uint8), fits[0])[:, :count]
        return (fields - np.uint8(2 ** (fits[0] - 1))).view(np.int8)

    if zeros is not None and zeros.dtype == np.int32 and zeros.ndim == 2:
        zeros = signed(zeros.T, len(np.atleast_1d(scales))).T
    return signed(words, shape[1]), zeros, f"int{fits[0]}"


def _fp4(packed: NDArray[Any]) -> NDArray[Any]:
    return blocks.unpacked(packed, 4).view(dtype_named("float4_e2m1fn"))


def _powers(scales: NDArray[Any]) -> NDArray[Any]:
    return scales.view(dtype_named("float8_e8m0fnu")) if scales.dtype == np.uint8 else scales
