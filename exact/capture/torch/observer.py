"""Shows each call of a real run as it happens, with its values, and says what work could not be seen.

Unlike a `Recorder` it builds no program and refuses nothing, so the code need not be a function.
"""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from exact.capture.arguments import Arguments
from exact.capture.torch import dispatch, kinds
from exact.capture.torch.aten.private import Operator, functional, names, untraced
from exact.capture.torch.dispatch import Storage, Tensor, is_plain, storage_of, tensors_in
from exact.capture.torch.program import Place
from exact.capture.torch.provenance import Provenance
from exact.capture.torch.recorder import place_of
from exact.capture.torch.state import Snapshot
from exact.capture.trees import leaves, mapped

_T = torch.Tensor
_NUMBERS = (_T.tolist, _T.item, _T.__float__)
_WITH_EXTRAS = ("_scaled_dot_product", "_norm", "_pool")
"""After the first, their results are statistics that only a backward pass needs."""
_FROM_PYTHON = "values leave PyTorch and come back, and what NumPy or Python does with them cannot be seen"


@dataclass(frozen=True)
class Call:
    """Its tensors are the run's own, and may change once it has been shown."""

    op: Operator
    """For an operator that works in place, the one that returns the same values."""
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    results: Any
    place: Place
    wanted: int
    """How many of the results, from the first, the run may use."""


class Observer(dispatch.Listener):
    def __init__(
        self, snapshot: Snapshot, called: Callable[[Call], object], missed: Callable[[str], object]
    ) -> None:
        """`missed` is told why some work cannot be seen. Both run with no mode, and may use PyTorch."""
        super().__init__()
        self._called, self._missed, self._held = called, missed, snapshot.held
        self._exits, self._provenance = _Exits(self), Provenance()
        self.exported = False
        """Whether a tensor's elements have been handed to Python."""
        self.compiled = False
        """Whether it met compiled code, which PyTorch runs uncompiled while it is observed."""
        self._stored = set(map(storage_of, filter(is_plain, self._held)))
        self.read: set[Storage] = set()
        """Those of the model's own storages that an operator has read."""

    def run(self, arguments: Arguments, function: Callable[..., Any]) -> Any:
        with untraced():
            self._provenance.trust(filter(is_plain, [*self._held, *arguments.inputs.values()]))
        with dispatch.unfused(), self.mode, self._exits:
            result = arguments.passed_to(function)
        returned = [value for _, value in leaves(result)]
        with untraced():
            self.verify(returned)
            if self.exported and any(isinstance(value, np.ndarray) for value in returned):
                self._missed("it returns a NumPy array, and what NumPy does cannot be seen")
        return result

    def verify(self, tree: Any, read: bool = True) -> None:
        """Reports the tensors that do not hold what the observed operators left in them."""
        with untraced():
            for tensor in filter(is_plain, tensors_in(tree)):
                if read and (key := storage_of(tensor)) in self._stored:
                    self.read.add(key)
                if why := self._provenance.problem(tensor, read):
                    self._missed(why)

    def _dispatched(self, op: Operator, args: Any, kwargs: dict[str, Any]) -> Any:
        (space, name, _), given = names(op), tensors_in((args, kwargs))
        if name == "lift_fresh":  # a literal, or a NumPy array
            return self._literal(args[0])
        if kinds.is_view(op) or torch.Tag.inplace_view in op.tags or name in kinds.OF_LAYOUT:
            return op(*args, **kwargs)
        if not all(map(is_plain, given)):
            return self._opaque(op, args, kwargs, "takes sparse, nested, quantised or subclassed tensors")
        if space == "quantized":
            return self._opaque(op, args, kwargs, "has packed weights that cannot be read")
        if dispatch.is_custom(op, args, kwargs):
            with self.mode, self._exits:
                results = dispatch.kernel_of(op, args, kwargs)
            self.verify([results, dispatch.targets(op, args, kwargs)], read=False)
            return results
        if torch.Tag.nondeterministic_seeded in op.tags and _draws(op, args, kwargs):
            return self._opaque(op, args, kwargs, "draws random numbers; in training mode, call .eval()")
        if dispatch.statistics(op, args, kwargs):
            return self._opaque(op, args, kwargs, "updates running statistics in training mode; call .eval()")
        with dispatch.unwatched():
            if name in kinds.EMPTY:
                return self._provenance.allocated(op(*args, **kwargs))
            if written := dispatch.targets(op, args, kwargs):
                return self._writing(op, args, kwargs, written)
            self.verify((args[kinds.filling(op, args) is not None :], kwargs))
            results = op(*args, **kwargs)
            self._show(op, args, kwargs, results)
            return results

    def _literal(self, tensor: Tensor) -> Tensor:
        with untraced():
            if is_plain(tensor) and tensor not in self._provenance:
                self._provenance.trust([tensor])
                if self.exported and tensor.numel():
                    self._missed(_FROM_PYTHON)
        return tensor

    def _opaque(self, op: Operator, args: Any, kwargs: dict[str, Any], why: str) -> Any:
        with dispatch.unwatched():
            results = op(*args, **kwargs)
        with untraced():
            self.read.update(map(storage_of, filter(is_plain, tensors_in((args, kwargs)))))
            changed = tensors_in(results) + dispatch.statistics(op, args, kwargs)
            for tensor in filter(is_plain, changed + dispatch.targets(op, args, kwargs)):
                self._provenance.written(tensor)
            self._missed(f"{'.'.join(names(op)[:2])} {why}")
        return results

    def _writing(self, op: Operator, args: Any, kwargs: dict[str, Any], written: list[Tensor]) -> Any:
        pure, options = functional(op), dispatch.without_out(op, kwargs)
        if pure is None:
            return self._opaque(op, args, kwargs, "works in place, and has no form that returns its results")
        replaces = kinds.only_replaces(op, args, kwargs)
        self.verify(written, read=False)
        self.verify((args[replaces or kinds.filling(op, args) is not None :], options))
        with untraced():
            changed, where = set(map(storage_of, written)), True
            if replaces and self._provenance.has_gaps(args[0]):
                where = kinds.replaced(op, args, kwargs)
            before = mapped(
                lambda x: x.clone() if storage_of(x) in changed else x, (args, options), torch.Tensor
            )
        results = op(*args, **kwargs)
        with untraced():
            for tensor in written:
                self._provenance.written(tensor, where)
        self._show(pure, before[0], before[1], written if results is None else results)
        return results

    def _show(self, op: Operator, args: Any, kwargs: dict[str, Any], results: Any) -> None:
        if not (made := tensors_in(results)):
            return
        name, place = names(op)[1], place_of(sys._getframe(), {})
        self.compiled = self.compiled or dispatch.is_within_compiled(sys._getframe())
        with untraced(), self.paused():
            if not all(map(is_plain, made)):
                self._missed(f"aten.{name} makes a sparse, nested or quantised tensor")
                return
            self._provenance.trust(made)
            extras = any(part in name for part in _WITH_EXTRAS) and "backward" not in name
            wanted = 1 if extras and not torch.is_grad_enabled() else len(made)
            for tensor in made[wanted:]:
                self._provenance.flag(tensor, f"it reads the statistics or indices that aten.{name} returns")
            self._called(Call(op, args, kwargs, results, place, wanted))


class _Exits(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
    """Sees elements pass to Python, which the dispatcher does not. Integers, such as counts, are let by."""

    def __init__(self, observer: Observer) -> None:
        super().__init__()
        self.observer = observer

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        leaving = function in dispatch.SHARES or (function in _NUMBERS and args[0].is_floating_point())
        if leaving and not self.observer.is_paused:
            self.observer.exported = True
            self.observer.verify(args[0], read=False)
        return function(*args, **(kwargs or {}))


def _draws(op: Operator, args: Any, kwargs: dict[str, Any]) -> bool:
    """Attention and the recurrent layers are marked as random for the dropout that they may have."""
    if "attention" not in names(op)[1] and "rnn" not in names(op)[1]:
        return True
    given = dispatch.by_name(op, args, kwargs)
    return bool(given.get("dropout_p") or (given.get("dropout") and given.get("train")))
