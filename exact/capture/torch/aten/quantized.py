"""Products of quantized operands, and fake quantization. Their kernels work in float32."""

from typing import Any

import torch

from exact.capture.torch.aten.symbols import Table, Tensor, converted_number

rows = Table()


@rows.formula("_scaled_mm")
def scaled_mm(
    a: Tensor,
    b: Tensor,
    scale_a: Tensor,
    scale_b: Tensor,
    bias: Tensor = None,
    scale_result: Tensor = None,
    out_dtype: Any = None,
    use_fast_accum: bool = False,
) -> Any:
    """For one scale each, or one for each row of a and column of b.

    Devices differ on the layout of block scales, and on `scale_result`, so those are not read.
    """
    plain = (scale_a, (len(a), 1)), (scale_b, (1, b.shape[1]))
    if scale_result is not None or any(s.numel() != 1 and s.shape != shape for s, shape in plain):
        return NotImplemented
    y = (a.float() @ b.float()) * scale_a.float().reshape(-1, 1) * scale_b.float().reshape(1, -1)
    return (y if bias is None else y + bias.float()).to(out_dtype or a.dtype)


@rows.formula("_scaled_mm_v2")
def scaled_mm_v2(a: Tensor, b: Tensor, *given: Any, **options: Any) -> Any:
    """`torch.nn.functional.scaled_mm`. Each operand has a list of scales, of their kinds and of layouts."""
    scales_a, _, swizzles_a, scales_b, _, swizzles_b, bias, out_dtype, *rest = given
    axes = options.get("contraction_dim", rest[0] if rest else ())
    if len(scales_a) != 1 or len(scales_b) != 1 or any(swizzles_a) or any(swizzles_b) or axes:
        return NotImplemented
    return scaled_mm(a, b, scales_a[0], scales_b[0], bias, None, out_dtype)


@rows.formula("_weight_int8pack_mm")
def int8_weights(x: Tensor, codes: Tensor, scales: Tensor) -> Tensor:
    return (x @ codes.to(x.dtype).t()) * scales


def _fake(x: Tensor, scale: Any, zero: Any, least: int, largest: int) -> tuple[Tensor, Tensor]:
    """The values, and where they were not clamped."""
    codes = (x.float() / scale).round() + zero
    return ((codes.clamp(least, largest) - zero) * scale).to(x.dtype), (least <= codes) & (codes <= largest)


@rows.formula("fake_quantize_per_tensor_affine_cachemask")
def fake_per_tensor(x: Tensor, scale: float, zero: int, least: int, largest: int) -> Any:
    return _fake(x, converted_number(scale, torch.float32), zero, least, largest)


@rows.formula("_fake_quantize_per_tensor_affine_cachemask_tensor_qparams")
def fake_by_tensors(x: Tensor, scale: Tensor, zero: Tensor, on: Tensor, least: int, largest: int) -> Any:
    y, kept = _fake(x, scale.float().reshape(()), zero.int().reshape(()), least, largest)
    off = on.reshape(()) == 0
    return torch.where(off, x, y), kept | off


@rows.formula("fake_quantize_per_channel_affine_cachemask")
def fake_per_channel(x: Tensor, scale: Tensor, zero: Tensor, axis: int, least: int, largest: int) -> Any:
    if zero.is_floating_point():  # it is then added before the rounding
        return NotImplemented
    shape = [-1] + [1] * (x.ndim - 1 - axis % x.ndim)
    return _fake(x, scale.float().reshape(shape), zero.reshape(shape), least, largest)
