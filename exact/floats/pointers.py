"""Raw pointers for kernels. Unlike array views they cost nothing to make, pass or index.

The caller keeps the array alive and stays within it.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numba import types

from exact.compiled import instruction


def _address(context: Any, array: Any) -> Any:
    def emit(target: Any, code: Any, signature: Any, args: Any) -> Any:
        return target.make_array(array)(target, code, args[0]).data

    return types.CPointer(array.dtype)(array), emit


def _at(context: Any, pointer: Any, offset: Any) -> Any:
    return pointer(pointer, types.int64), lambda _, code, __, args: code.gep(
        args[0], [args[1]], inbounds=True
    )


def _words(context: Any, pointer: Any) -> Any:
    """The same memory as 32-bit unsigned integers."""
    result = types.CPointer(types.uint32)
    return result(pointer), lambda target, code, _, args: code.bitcast(args[0], target.get_value_type(result))


@dataclass
class _Several:
    """Uncompiled, the pointers that all the turns of an `each` loop make. They index a row each."""

    array: Any
    offsets: Any

    def __getitem__(self, i: Any) -> Any:
        return self.array[self.offsets[:, None] + i]

    def __setitem__(self, i: Any, values: Any) -> None:
        self.array[self.offsets[:, None] + i] = values


address = instruction(_address, lambda array: array.reshape(-1))
at = instruction(_at, lambda array, i: _Several(array, i) if isinstance(i, np.ndarray) else array[i:])
words = instruction(_words, lambda pointer: pointer.view("u4"))
