"""Each library's quantizers as options of a scheme. The tests hold every row to its library, bit for bit."""

from typing import NamedTuple


class Convention(NamedTuple):
    library: str
    schemes: str
    """A pattern for the names of the schemes that it applies to."""
    options: str = ""


_TORCH = "scale_working=input,scale_format=input"
_AFFINE = "working=input,scale_format=input"

LIBRARIES = (
    Convention("gfloat", "mx.*"),
    Convention("torchao FLOOR", "mxfp.*"),
    Convention("torchao EVEN", "mxfp.*", "scale=even"),
    Convention("torchao CEIL", "mxfp.*", "scale=ceil"),
    Convention("torchao RCEIL", "mxfp.*", "scale=rceil,log2=float32,working=float32"),
    Convention("compressed-tensors", "mxfp4|mxfp8_e4m3", "scale=even-fp4"),
    Convention("gguf", "mxfp4", "rounding=nearest-zero,log2=float32"),
    Convention("gguf", "q[48]_0"),
    Convention("torchao", "nvfp4", "division=reciprocal,least_scale=0.015625"),
    Convention("compressed-tensors", "nvfp4", "global_scale=divides,scale_working=input"),
    Convention("torchao", "fp8(_e5m2)?", _TORCH),
    Convention("compressed-tensors", "fp8", _AFFINE),
    Convention("torchao", "int[2-8]", f"scale=half-range,division=reciprocal,{_AFFINE}"),
    Convention("torchao", "u?int[2-8]", f"scale=range,division=reciprocal,{_AFFINE}"),
    Convention("compressed-tensors", "int[2-8]", f"scale=half-range,{_AFFINE}"),
    Convention("compressed-tensors", "int[2-8]", f"scale=range,zero_point=before,{_AFFINE}"),
    Convention("onnxruntime quantize_static", "int8"),
    Convention("onnxruntime quantize_static", "uint8", "scale_working=float64"),
    Convention("onnxruntime reduce_range", "int8", "scale=reduced-range"),
    Convention("onnxruntime reduce_range", "uint7", "scale_working=float64"),
    Convention("onnxruntime DynamicQuantizeLinear", "uint8"),
    Convention(
        "onnxruntime MatMulNBits",
        "uint4",
        "scale=signed-low,division=reciprocal,rounding=nearest-away,zero_point=before",
    ),
    Convention(
        "onnxruntime MatMulNBits", "uint4", "division=reciprocal,rounding=nearest-away,zero_point=before"
    ),
)
