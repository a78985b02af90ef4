"""What a scheme consists of, and the named ones. Each setting is a way in which real quantizers differ."""

from dataclasses import dataclass
from typing import Any

from exact.formats import Format
from exact.formats.integers import Integers
from exact.quantization.blocks import Block

POWERS = ("floor", "even", "even-fp4", "rceil", "ceil")
"""The scale rules that give a power of two."""

CHOICES = {
    "scale": (*POWERS, "amax", "half-range", "reduced-range", "signed", "signed-low", "range"),
    "rounding": ("nearest-even", "nearest-away", "nearest-zero", "add-half", "toward-zero", "down", "up"),
    "division": ("divide", "reciprocal", "inverse"),
    "codes_from": ("stored", "unrounded"),
    "zero_point": ("after", "before"),
    "global_scale": ("none", "multiplies", "divides"),
    "log2": ("exact", "float32"),
    "working": ("float32", "float64", "float16", "bfloat16", "input"),
    "scale_working": ("working", "float32", "float64", "float16", "bfloat16", "input"),
    "scale_format": ("float32", "float64", "float16", "bfloat16", "float8_e4m3fn", "e8m0", "input"),
}


@dataclass(frozen=True)
class Settings:
    """docs/quantization.md says what each choice means."""

    element: Format | Integers
    block: Block = "tensor"
    scale: str = "amax"
    scale_format: str = "float32"
    global_scale: str = "none"
    rounding: str = "nearest-even"
    division: str = "divide"
    codes_from: str = "stored"
    zero_point: str = "after"
    log2: str = "exact"
    working: str = "float32"
    scale_working: str = "working"
    least_amax: float = 0.0
    least_scale: float = 0.0


_MX = {"block": 32, "scale": "floor", "scale_format": "e8m0", "working": "float64"}
_GGUF = {"block": 32, "scale_format": "float16", "division": "reciprocal", "codes_from": "unrounded"}

SCHEMES: dict[str, dict[str, Any]] = {
    "mxfp8_e4m3": {"element": "float8_e4m3fn", **_MX},
    "mxfp8_e5m2": {"element": "float8_e5m2", **_MX},
    "mxfp6_e2m3": {"element": "float6_e2m3fn", **_MX},
    "mxfp6_e3m2": {"element": "float6_e3m2fn", **_MX},
    "mxfp4": {"element": "float4_e2m1fn", **_MX},
    "mxint8": {"element": "int8", **_MX},
    "nvfp4": {
        "element": "float4_e2m1fn",
        "block": 16,
        "scale_format": "float8_e4m3fn",
        "global_scale": "multiplies",
    },
    "fp8": {"element": "float8_e4m3fn"},
    "fp8_e5m2": {"element": "float8_e5m2"},
    "fp8_block": {"element": "float8_e4m3fn", "block": (128, 128), "least_amax": 1e-4},
    "q8_0": {"element": "int8", "rounding": "nearest-away", **_GGUF},
    "q4_0": {"element": "uint4", "scale": "signed", "rounding": "add-half", **_GGUF},
    **{f"int{bits}": {"element": f"int{bits}"} for bits in range(2, 33)},
    **{f"uint{bits}": {"element": f"uint{bits}", "scale": "range"} for bits in range(2, 33)},
}
"""By name, the settings that differ from the defaults."""
