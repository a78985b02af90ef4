"""The normalisations. The statistics that PyTorch also returns are separate nodes, dropped if unread."""

from collections.abc import Sequence
from typing import Any

import torch

from exact.capture.torch.aten.symbols import Call, Sizes, Table, Tensor, symbol, widened

rows = Table()


def _working_type(x: Tensor, *parameters: Tensor) -> torch.dtype:
    """A narrow input may come with float32 parameters."""
    return next((p.dtype for p in parameters if p is not None), x.dtype)


def _statistics(x: Tensor, axes: Sizes, epsilon: float, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
    """The mean, and the reciprocal of the deviation."""
    variance, mean = torch.var_mean(widened(x), axes, correction=0, keepdim=True)
    return mean.to(dtype), torch.rsqrt(variance + epsilon).to(dtype)


def _normalised(
    call: Call, op: str, x: Tensor, dtype: torch.dtype, *parameters: Tensor, **options: Any
) -> Tensor:
    if not x.numel():
        return x
    return symbol(call.node(op, x.to(dtype), *parameters, **options), x.shape, dtype).to(x.dtype)


def _affine(weight: Tensor, bias: Tensor, shape: Sizes, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
    weight = torch.ones(shape, dtype=dtype) if weight is None else weight
    return weight, torch.zeros(shape, dtype=dtype) if bias is None else bias


@rows.direct("native_layer_norm")
def layer_norm(call: Call, x: Tensor, shape: Sizes, weight: Tensor, bias: Tensor, epsilon: float) -> Any:
    dtype = _working_type(x, weight, bias)
    weight, _ = _affine(weight, bias, shape, dtype)
    y = _normalised(call, "LayerNormalization", x, dtype, weight, bias, axis=-len(shape), epsilon=epsilon)
    return y, *_statistics(x, list(range(-len(shape), 0)), epsilon, dtype)


@rows.direct("rms_norm")
def rms_norm(call: Call, x: Tensor, shape: Sizes, weight: Tensor = None, epsilon: float | None = None) -> Any:
    epsilon = torch.finfo(widened(x).dtype).eps if epsilon is None else epsilon
    weight, _ = _affine(weight, None, shape, x.dtype)
    return _normalised(call, "RMSNormalization", x, x.dtype, weight, axis=-len(shape), epsilon=epsilon)


@rows.direct("instance_norm")
def instance_norm(call: Call, x: Tensor, *args: Any) -> Any:
    *parameters, own_statistics, momentum, epsilon, _ = args
    if not own_statistics:
        return torch.native_batch_norm(x, *parameters, False, momentum, epsilon)[0]
    affine = _affine(parameters[0], parameters[1], x.shape[1:2], x.dtype)
    return _normalised(call, "InstanceNormalization", x, x.dtype, *affine, epsilon=epsilon)


@rows.direct("native_group_norm")
def group_norm(
    call: Call, x: Tensor, weight: Tensor, bias: Tensor, count: int, channels: int, area: int, groups: int,
    epsilon: float,
) -> Any:  # fmt: skip
    dtype = _working_type(x, weight, bias)
    affine = _affine(weight, bias, [channels], dtype)
    y = _normalised(call, "GroupNormalization", x, dtype, *affine, num_groups=groups, epsilon=epsilon)
    grouped = x.reshape(count, groups, channels // groups * area)
    return y, *(statistic.squeeze(2) for statistic in _statistics(grouped, [2], epsilon, dtype))


@rows.direct("native_batch_norm")
def batch_norm(
    call: Call, x: Tensor, weight: Tensor, bias: Tensor, mean: Tensor, variance: Tensor,
    training: bool, momentum: float, epsilon: float,
) -> Any:  # fmt: skip
    """In training the kernel also updates the running statistics in place, which is not lowered."""
    dtype = _working_type(x, weight, bias, mean, variance)
    affine = _affine(weight, bias, x.shape[1:2], dtype)
    saved = [torch.zeros(0, dtype=dtype)] * 2
    if training and dtype.itemsize < 4:
        return _narrow_batch_norm(x, *affine, epsilon)
    if training:
        saved = [s.flatten() for s in _statistics(x, [0, *range(2, x.ndim)], epsilon, dtype)]
        variance, mean = _affine(None, None, x.shape[1:2], dtype)
    options = {"epsilon": epsilon, **({"training_mode": 1} if training else {})}
    return _normalised(call, "BatchNormalization", x, dtype, *affine, mean, variance, **options), *saved


def _narrow_batch_norm(x: Tensor, weight: Tensor, bias: Tensor, epsilon: float) -> Any:
    """The kernel stores its statistics in the narrow type, and goes on from those."""
    axes = [0, *range(2, x.ndim)]
    mean = x.mean(axes, True)
    centred = x - mean
    gain = ((centred * centred).mean(axes, True) + epsilon).rsqrt()
    y = centred * gain * weight.reshape(mean.shape) + bias.reshape(mean.shape)
    return y, mean.flatten(), gain.flatten()


@rows.formula("_native_batch_norm_legit_no_training")
def batch_norm_inference(*args: Any) -> Any:
    return torch.native_batch_norm(*args[:5], False, *args[5:])


@rows.formula("_native_batch_norm_legit.no_stats")
def batch_norm_untracked(*args: Any) -> Any:
    return torch.native_batch_norm(*args[:3], None, None, *args[3:])


def _standardised_back(grad: Tensor, unit: Tensor, gain: Tensor, axes: Sizes) -> Tensor:
    """The gradient for x, given that for unit = (x − mean)·gain."""
    return (grad - grad.mean(axes, True) - unit * (grad * unit).mean(axes, True)) * gain


def _asked(found: Sequence[Tensor], wanted: Sequence[bool], x: Tensor, weight: Tensor) -> Any:
    dtypes = (x.dtype, *[_working_type(x, weight)] * 2)
    return tuple(
        y.to(dtype) if asked else None for y, dtype, asked in zip(found, dtypes, wanted, strict=True)
    )


@rows.formula("native_batch_norm_backward", "batch_norm_backward")
def batch_norm_back(
    grad: Tensor, x: Tensor, weight: Tensor, running_mean: Tensor, running_variance: Tensor, mean: Tensor,
    gain: Tensor, training: bool, epsilon: float, wanted: Sequence[bool], reserve: Tensor = None,
) -> Any:  # fmt: skip
    if not training:
        mean, gain = running_mean, (widened(running_variance) + epsilon).rsqrt()
    axes, by_channel = [0, *range(2, x.ndim)], [-1, *[1] * (x.ndim - 2)]
    grad, gain = widened(grad), gain.reshape(by_channel)
    unit = (widened(x) - mean.reshape(by_channel)) * gain
    d_x = _standardised_back(grad, unit, gain, axes) if training else grad * gain
    d_x = d_x if weight is None else d_x * weight.reshape(by_channel)
    return _asked((d_x, (grad * unit).sum(axes), grad.sum(axes)), wanted, x, weight)


@rows.formula("native_group_norm_backward")
def group_norm_back(
    grad: Tensor, x: Tensor, mean: Tensor, gain: Tensor, weight: Tensor, count: int, channels: int, area: int,
    groups: int, wanted: Sequence[bool],
) -> Any:  # fmt: skip
    shape = (count, groups, channels // groups, area)
    grad, gain = widened(grad).reshape(shape), gain[..., None, None]
    unit = (widened(x).reshape(shape) - mean[..., None, None]) * gain
    d_unit = grad if weight is None else grad * weight.reshape(groups, -1, 1)
    d_x = _standardised_back(d_unit, unit, gain, [2, 3]).reshape(x.shape)
    return _asked((d_x, *(terms.sum([0, 3]).flatten() for terms in (grad * unit, grad))), wanted, x, weight)
