"""Functions that PyTorch takes apart before the dispatcher, but for which the graph has one operator.

Each entry takes the function's own arguments, and gives the ATen call that returns the same tensor.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch.nn import functional

aten = torch.ops.aten


def _linear(input: Any, weight: Any, bias: Any = None) -> Any:
    return aten.linear.default, (input, weight) if bias is None else (input, weight, bias)


def _rms_norm(input: Any, normalized_shape: Any, weight: Any = None, eps: float | None = None) -> Any:
    return aten.rms_norm.default, (input, list(normalized_shape), weight, eps)


def _instance_norm(input: Any, use_input_stats: bool, eps: float, **given: Any) -> Any:
    statistics = (None, None) if use_input_stats else (given["running_mean"], given["running_var"])
    parameters = given["weight"], given["bias"], *statistics
    return aten.instance_norm.default, (input, *parameters, use_input_stats, 0.0, eps, False)


WHOLE: dict[Any, Callable[..., Any]] = {
    torch.Tensor.__deepcopy__: lambda tensor, memo: (aten.clone.default, (tensor,)),
    functional.linear: _linear,
    functional.rms_norm: _rms_norm,
    torch.rms_norm: _rms_norm,
    functional.instance_norm: _instance_norm,
}
