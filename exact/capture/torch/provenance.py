"""Tells whether a tensor holds what dispatched operators left there, by a checksum of each storage.

Work that bypasses the dispatcher shows as memory that nothing made, that nothing wrote, or that has changed.
"""

from collections.abc import Iterable
from typing import Any
from weakref import WeakKeyDictionary

import torch

from exact.capture.torch.aten.private import untraced
from exact.capture.torch.dispatch import Tensor, checksum, is_plain

_KERNEL = "as by a Triton, C++ or NumPy kernel"
FOREIGN = (
    f"it uses a tensor that the model does not hold and that was made outside PyTorch's operators, {_KERNEL}"
)
CHANGED = f"a tensor was written outside PyTorch's operators, {_KERNEL}"
UNWRITTEN = "it reads an empty tensor that no PyTorch operator has filled"


class Provenance:
    def __init__(self) -> None:
        self._sums = WeakKeyDictionary[Any, int]()
        self._unwritten = WeakKeyDictionary[Any, Tensor]()
        """For a storage that was allocated empty: True at each byte that no operator has written."""
        self._flags = WeakKeyDictionary[Any, str]()

    def __contains__(self, tensor: Tensor) -> bool:
        return tensor.untyped_storage() in self._sums

    def trust(self, tensors: Iterable[Tensor]) -> None:
        """Their storages are right as they stand."""
        for storage in {tensor.untyped_storage() for tensor in tensors}:
            self._sums[storage] = checksum(storage)

    def flag(self, tensor: Tensor, why: str) -> None:
        """That is a problem only if the tensor is read."""
        self._flags[tensor.untyped_storage()] = why

    def allocated(self, tensor: Tensor) -> Tensor:
        with untraced():
            if is_plain(tensor):
                self.trust([tensor])
                storage = tensor.untyped_storage()
                self._unwritten[storage] = torch.ones(storage.nbytes(), dtype=torch.bool)
        return tensor

    def has_gaps(self, tensor: Tensor) -> bool:
        return tensor.untyped_storage() in self._unwritten and bool(self._gaps(tensor).any())

    def written(self, tensor: Tensor, where: Any = True) -> None:
        """An operator has written the tensor's elements, or those under a mask."""
        self.trust([tensor])
        if self.has_gaps(tensor):
            self._gaps(tensor).masked_fill_(torch.as_tensor(where).cpu()[..., None], False)

    def problem(self, tensor: Tensor, read: bool = True) -> str | None:
        """Why the tensor is not accounted for. It is said once, and the storage is then taken as it is."""
        if not tensor.numel():
            return None
        now = checksum(key := tensor.untyped_storage())
        why = FOREIGN if key not in self._sums else CHANGED if self._sums[key] != now else None
        if why is None and read:
            why = UNWRITTEN if self.has_gaps(tensor) else self._flags.pop(key, None)
        if why:
            self._sums[key] = now
            self._unwritten.pop(key, None)
        return why

    def _gaps(self, tensor: Tensor) -> Tensor:
        """A view of the mask, with the tensor's axes and one more over each element's bytes."""
        key, size = tensor.untyped_storage(), tensor.itemsize
        if (grown := key.nbytes() - len(self._unwritten[key])) > 0:
            self._unwritten[key] = torch.cat([self._unwritten[key], torch.ones(grown, dtype=torch.bool)])
        strides = [step * size for step in tensor.stride()]
        start = tensor.storage_offset() * size
        return self._unwritten[key].as_strided([*tensor.shape, size], [*strides, 1], start)
