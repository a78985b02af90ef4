"""Keeps the results of a real run's large products, so that its replay need not compute them again.

A replay tests which values reach which operators. Given the same bits, a product would only repeat itself.
"""

from collections.abc import Hashable
from typing import Any

import torch

from exact.capture.torch import dispatch
from exact.capture.torch.aten.private import Operator, names
from exact.capture.torch.dispatch import Tensor, is_plain, tensors_in
from exact.capture.torch.memory import Layout
from exact.capture.trees import mapped

PRODUCTS = {"mm", "bmm", "addmm", "baddbmm", "convolution", "_scaled_dot_product_flash_attention_for_cpu"}
LEAST_ELEMENTS, MOST_BYTES = 2**18, 2**24
"""Calls with smaller operands are not worth keeping. Those that are kept take at most so much memory."""


class Memo:
    def __init__(self) -> None:
        self._results: dict[Hashable, Any] = {}
        self._room = MOST_BYTES

    def noting(self, op: Operator, args: Any, kwargs: dict[str, Any]) -> Any:
        """Performs a call of the real run."""
        results = op(*args, **kwargs)
        if _is_large_product(op, args, kwargs) and not dispatch.has_modes():  # a mode may change results
            size = sum(tensor.nbytes for tensor in tensors_in(results))
            if size <= self._room:
                self._room -= size
                self._results[_key(op, args, kwargs)] = mapped(torch.clone, results, torch.Tensor)
        return results

    def repeating(self, op: Operator, args: Any, kwargs: dict[str, Any]) -> Any:
        """Performs a call of the replay. A kept result is given up."""
        known = self._results and _is_large_product(op, args, kwargs)
        results = self._results.pop(_key(op, args, kwargs), None) if known else None
        return op(*args, **kwargs) if results is None else results


def _is_large_product(op: Operator, args: Any, kwargs: dict[str, Any]) -> bool:
    if names(op)[1] not in PRODUCTS or dispatch.targets(op, args, kwargs):
        return False
    operands = tensors_in((args, kwargs))
    on_host = all(is_plain(x) and x.is_cpu for x in operands)
    return on_host and sum(x.numel() for x in operands) >= LEAST_ELEMENTS


def _key(op: Operator, args: Any, kwargs: dict[str, Any]) -> Hashable:
    def content(x: Tensor) -> object:
        return Layout.of(x), x.is_neg(), dispatch.checksum(x.untyped_storage())

    return op, repr(mapped(content, (tuple(args), kwargs), torch.Tensor))
