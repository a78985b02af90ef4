"""Tells whether a tensor holds what dispatched operators left there, by a checksum of each storage.

Work that bypasses the dispatcher shows as memory that nothing made, that nothing wrote, or that has changed.
"""

from collections.abc import Iterable
from typing import Any

import torch

from exact.capture.torch.dispatch import Storage, Tensor, checksum, storage_of

_KERNEL = "as by a Triton, C++ or NumPy kernel"
FOREIGN = (
    f"it uses a tensor that the model does not hold and that was made outside PyTorch's operators, {_KERNEL}"
)
CHANGED = f"a tensor was written outside PyTorch's operators, {_KERNEL}"
UNWRITTEN = "it reads an empty tensor that no PyTorch operator has filled"


class Provenance:
    def __init__(self) -> None:
        self._sums: dict[Storage, int] = {}
        self._room = 0
        self._unwritten: dict[Storage, Tensor] = {}
        """For a storage that was allocated empty: True at each byte that no operator has written."""
        self._flags: dict[Storage, str] = {}

    def __contains__(self, tensor: Tensor) -> bool:
        return storage_of(tensor) in self._sums

    def trust(self, tensors: Iterable[Tensor]) -> None:
        """Their storages are right as they stand."""
        for key, tensor in {storage_of(tensor): tensor for tensor in tensors}.items():
            self._sums[key] = checksum(tensor)
        if len(self._sums) > self._room:  # the keys of freed storages keep the heap from closing up
            self._sums = {key: value for key, value in self._sums.items() if not key.expired()}
            self._room = len(self._sums) + len(self._sums) // 16 + 2

    def flag(self, tensor: Tensor, why: str) -> None:
        """That is a problem only if the tensor is read."""
        self._flags[storage_of(tensor)] = why

    def allocated(self, tensor: Tensor) -> None:
        self.trust([tensor])
        self._unwritten = {key: mask for key, mask in self._unwritten.items() if not key.expired()}
        self._unwritten[storage_of(tensor)] = torch.ones(tensor.untyped_storage().nbytes(), dtype=torch.bool)

    def has_gaps(self, tensor: Tensor) -> bool:
        return storage_of(tensor) in self._unwritten and bool(self._gaps(tensor).any())

    def written(self, tensor: Tensor, where: Any = True) -> None:
        """An operator has written the tensor's elements, or those under a mask."""
        self.trust([tensor])
        if self.has_gaps(tensor):
            self._gaps(tensor).masked_fill_(torch.as_tensor(where).cpu()[..., None], False)

    def problem(self, tensor: Tensor, read: bool = True) -> str | None:
        """Why the tensor is not accounted for. It is said once, and the storage is then taken as it is."""
        if not tensor.numel():
            return None
        key, now = storage_of(tensor), checksum(tensor)
        why = FOREIGN if key not in self._sums else CHANGED if self._sums[key] != now else None
        if why is None and read:
            why = UNWRITTEN if self.has_gaps(tensor) else self._flags.pop(key, None)
        if why:
            self._sums[key] = now
            self._unwritten.pop(key, None)
        return why

    def _gaps(self, tensor: Tensor) -> Tensor:
        """A view of the mask, with the tensor's axes and one more over each element's bytes."""
        key, size = storage_of(tensor), tensor.itemsize
        if (grown := tensor.untyped_storage().nbytes() - len(self._unwritten[key])) > 0:
            self._unwritten[key] = torch.cat([self._unwritten[key], torch.ones(grown, dtype=torch.bool)])
        strides = [step * size for step in tensor.stride()]
        return self._unwritten[key].as_strided(
            [*tensor.shape, size], [*strides, 1], tensor.storage_offset() * size
        )
