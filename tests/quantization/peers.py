"""Other libraries' quantizers. Each takes a scheme and a matrix, and gives the codes, scales and zeros."""

from fractions import Fraction

import ml_dtypes
import numpy as np
import pytest

from exact import Quantized
from exact.rational import as_numpy


def tensor(x):
    torch = pytest.importorskip("torch")
    return torch.from_numpy(x.astype(np.float32)).to(getattr(torch, x.dtype.name))


def nibbles(packed):
    packed = np.asarray(packed)
    return np.stack([packed & 15, packed >> 4], -1).reshape(*packed.shape[:-1], -1)


def sizes(scheme, x):
    return scheme.quantize(np.zeros(x.shape, np.float32)).block


def gfloat(scheme, x):
    library, formats = pytest.importorskip("gfloat"), pytest.importorskip("gfloat.formats")
    format = getattr(formats, f"format_info_{scheme.name.replace('mxfp4', 'mxfp4_e2m1')}")
    rows = x.astype(np.float64).reshape(-1, 32)
    return np.reshape(
        [library.quantize_block(format, row, library.compute_scale_amax) for row in rows], x.shape
    )


def gguf(scheme, x):
    library = pytest.importorskip("gguf")
    kind = library.GGMLQuantizationType[scheme.name.upper()]
    return library.dequantize(library.quantize(x.astype(np.float32), kind), kind)


def torchao_mx(scheme, x, mode):
    mx, torch = pytest.importorskip("torchao.prototype.mx_formats.mx_tensor"), pytest.importorskip("torch")
    name = scheme.element.name
    six = {"float6_e2m3fn": mx.DTYPE_FP6_E2M3, "float6_e3m2fn": mx.DTYPE_FP6_E3M2}
    element = six.get(name) or getattr(torch, name + "_x2" * (name == "float4_e2m1fn"))
    scales, codes = mx.to_mx(tensor(x), element, 32, mx.ScaleCalculationMode[mode])
    codes = codes.view(torch.uint8).numpy()
    return Quantized(
        (nibbles(codes) if name == "float4_e2m1fn" else codes).view(scheme.element.dtype), scales
    )


def torchao(scheme, x):
    primitives, t = pytest.importorskip("torchao.quantization.quant_primitives"), tensor(x)
    torch, block = pytest.importorskip("torch"), sizes(scheme, x)
    if scheme.name == "nvfp4":
        nvfp4 = pytest.importorskip("torchao.prototype.mx_formats.nvfp4_tensor")
        g = nvfp4.per_tensor_amax_to_scale(t.abs().max())
        scales, codes = nvfp4.nvfp4_quantize(t, 16, g)
        return Quantized(
            nibbles(codes.view(torch.uint8)).view(ml_dtypes.float4_e2m1fn), scales, global_scale=g
        )
    if scheme.name.startswith("fp8"):
        dtype = getattr(torch, scheme.element.name)
        scales = primitives._choose_scale_float8(t, list(block), dtype)
        return Quantized(primitives._quantize_affine_float8(t, scales, dtype), scales, block=block)
    mapping = primitives.MappingType["ASYMMETRIC" if scheme.scale == "range" else "SYMMETRIC"]
    ends = torch.int32, scheme.element.least, scheme.element.largest
    scales, zeros = primitives.choose_qparams_affine(t, mapping, block, *ends)
    return Quantized(primitives.quantize_affine(t, block, scales, zeros, *ends), scales, zeros, block)


def compressed_tensors(scheme, x):
    library, torch = pytest.importorskip("compressed_tensors.quantization"), pytest.importorskip("torch")
    from compressed_tensors.quantization.lifecycle.forward import quantize
    from compressed_tensors.quantization.utils import calculate_qparams, generate_gparam

    t, width, g = tensor(x), sizes(scheme, x)[1], None
    presets = {"mxfp4": "MXFP4", "mxfp8_e4m3": "MXFP8", "nvfp4": "NVFP4"}
    if scheme.name in presets:
        arguments = library.preset_name_to_scheme(presets[scheme.name], ["Linear"]).weights
    else:
        kind, bits = ("float", 8) if scheme.name == "fp8" else ("int", scheme.element.bits)
        arguments = library.QuantizationArgs(
            num_bits=bits, type=kind, symmetric=scheme.scale != "range", strategy="group", group_size=width
        )
    if scheme.name == "nvfp4":
        g = generate_gparam(t.min(), t.max())
    groups = t.reshape(len(t), -1, width)
    scales, zeros = calculate_qparams(groups.amin(-1), groups.amax(-1), arguments, g)
    zeros = zeros if scheme.scale == "range" else None
    with torch.compiler.set_stance("force_eager"):
        codes = as_numpy(quantize(t, scales, zeros, arguments, global_scale=g).float())
    factor = 1 if g is None else 1 / Fraction(g.item())
    return Quantized(codes, scales, zeros, width, global_scale=factor, element=scheme.element)


def onnxruntime(scheme, x, tool):
    library, onnx = pytest.importorskip("onnxruntime"), pytest.importorskip("onnx")
    x = x.astype(np.float32)
    if tool in ("quantize_static", "reduce_range"):
        from onnxruntime.quantization.quant_utils import quantize_data

        signed = scheme.element.signed
        dtype = onnx.TensorProto.INT8 if signed else onnx.TensorProto.UINT8
        zero, scale, codes = quantize_data(x, dtype, signed, reduce_range=tool == "reduce_range")
        return Quantized(codes, scale, zero)
    if tool == "MatMulNBits":
        from onnxruntime.capi._pybind_state import quantize_matmul_4bits

        (n, k), width = x.shape, sizes(scheme, x)[1]
        codes, scales = np.zeros((n, k // width, width // 2), np.uint8), np.zeros((n, k // width), np.float32)
        zeros, symmetric = np.zeros((n, k // width // 2), np.uint8), scheme.scale != "range"
        quantize_matmul_4bits(codes, x.T.copy(), scales, zeros, width, n, k, symmetric)
        return Quantized(nibbles(codes).reshape(n, k), scales, 8 if symmetric else nibbles(zeros))
    model = onnx.parser.parse_model(
        '<ir_version: 8, opset_import: ["": 13]> g (float[n, k] x) => (uint8[n, k] y, float s, uint8 z)'
        "{ y, s, z = DynamicQuantizeLinear(x) }"
    )
    return Quantized(*library.InferenceSession(model.SerializeToString()).run(None, {"x": x}))


def quantize(library, scheme, x):
    """A `Quantized`, or the decoded values where the library gives only those."""
    name, *mode = library.replace("-", "_").split()
    return globals()["torchao_mx" if name == "torchao" and mode else name](scheme, x, *mode)
