"""Judges a layer that has a hook, or a `forward` in place of its class's own, as the plain layer.

Its operators may each be right, and the layer still not what its class says.
"""

from collections.abc import Callable
from contextlib import ExitStack
from types import MethodType
from typing import Any

import torch

from exact.capture.arguments import Arguments, signature_of
from exact.capture.torch.aten.private import untraced
from exact.capture.torch.dispatch import Storage, is_plain, original_of, storage_of, tensors_in
from exact.capture.torch.nesting import Nesting, Visit, takes_hooks
from exact.capture.torch.nets import from_arguments
from exact.capture.torch.observer import Observer
from exact.capture.trees import mapped
from exact.errors import ExactError
from exact.nets.net import Net
from exact.rational import as_numpy
from exact.verify.check.arguments import only
from exact.verify.check.models.tally import Piece, Tally

_HOLDERS = ("module", "container", "transformer", "adaptive")
"""The files of torch.nn whose classes hold other layers, and are there to be built on."""
_STOCK = ("weight", "bias", "running_", "in_proj", "out_proj", "parametrizations")


def watch_layers(
    modules: list[Any], nesting: Nesting, observer: Observer, tally: Tally, hooks: ExitStack
) -> None:
    for module in filter(takes_hooks, modules):
        if original_of(module) is module and (_is_overridden(module) or module._forward_hooks):
            layer = _Layer(module, nesting, observer, tally)
            hooks.enter_context(module.register_forward_pre_hook(layer.entered, with_kwargs=True))
            hooks.enter_context(module.register_forward_hook(layer.computed, prepend=True))
            hooks.enter_context(module.register_forward_hook(layer.returned))


def _plain_class(module: Any) -> Any:
    """The torch.nn layer that it is one of; or else its own class, if it holds no other modules."""
    base = next(cls for cls in type(module).__mro__ if cls.__module__.startswith("torch.nn.modules."))
    if base.__module__.rpartition(".")[2] not in _HOLDERS:
        return base
    return None if any(True for _ in module.children()) else type(module)


def _is_overridden(module: Any) -> bool:
    plain = _plain_class(module)
    return plain is not None and getattr(module.forward, "__func__", None) is not plain.forward


class _Layer:
    def __init__(self, module: Any, nesting: Nesting, observer: Observer, tally: Tally) -> None:
        self.nesting, self.observer, self.tally = nesting, observer, tally
        self.plain, self.overridden = _plain_class(module), _is_overridden(module)
        self.given: Any = None
        self.own: Any = None
        """Copies of the arguments, and of the result before any hook, since hooks may work in place."""

    def entered(self, module: Any, args: Any, kwargs: Any) -> None:
        self.given = _copied((args, kwargs)) if self.plain else None

    def computed(self, module: Any, args: Any, result: Any) -> None:
        self.own = _copied(result)

    def returned(self, module: Any, args: Any, result: Any) -> None:
        given, own, self.given, self.own = self.given, self.own, None, None
        if self.observer.is_paused or not (self.overridden or _differ(own, result)):
            return
        self.observer.verify(result, read=False)
        if self.plain is torch.nn.Embedding and not _differ(own, result):
            with self.observer.paused(), untraced():
                if _is_lookup(module, given, result):
                    return
        visit = self.nesting.current
        stock = self.plain is not type(module)
        extended = self.overridden and stock and not self.observer.read.isdisjoint(_extra_state(module))
        if self.plain:  # its result is judged whole, so it does not matter how its work was done
            self.tally.clear_unchecked(visit.name)
            self.observer.read.update(map(storage_of, filter(is_plain, module.parameters())))
        try:
            with self.observer.paused():
                pieces = self._pieces(visit, given, own, result)
            with untraced():
                if extended and not all(map(self.tally.holds, pieces)):
                    raise ExactError(
                        f"uses tensors that a plain {self.plain.__name__} lacks; give a reference"
                    )
                for piece in pieces:
                    self.tally.examine(piece)
        except ExactError as error:
            self.tally.miss(visit.name, visit.kind, f"it has a hook or a forward of its own, and {error}")

    def _pieces(self, visit: Visit, given: Any, own: Any, result: Any) -> list[Piece]:
        forward: Callable[..., Any]
        if self.plain:
            forward = MethodType(self.plain.forward, visit.module)
            arguments = Arguments.of_call(forward, *given)
            note = f"It has a hook or a forward of its own, and is judged as a plain {self.plain.__name__}."
        else:
            forward, arguments = lambda own: own, Arguments({"own": tensors_in(own)}, 1)
            note = "A hook changes what it returns."
        net = Net(from_arguments(forward, arguments, batched=False).graph)
        if len(results := tensors_in(result)) != len(net.graph.outputs):
            raise ExactError("it does not return the tensors that its class does")
        with untraced():
            feed = {name: as_numpy(x) for name, x in arguments.inputs.items()}
            pairs = zip(net.graph.outputs, map(as_numpy, results), strict=True)
            return [Piece(visit.name, visit.kind, only(net, output), feed, y, note) for output, y in pairs]


def _is_lookup(module: Any, given: Any, result: Any) -> bool:
    """Whether an Embedding's subclass gave, bit for bit, one of the two things that such classes are for.

    Those are the rows at its argument times a number that it holds, as in Gemma and BART; and rows of its
    table at positions that it works out from several arguments, as in OPT. Its operators are judged as ever.
    """
    table, (args, kwargs) = module.weight, given
    if not (torch.is_tensor(result) and is_plain(result) and result.shape[-1:] == table.shape[1:]):
        return False
    parameters = signature_of(module.forward).parameters.values()
    if sum(each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD) for each in parameters) > 1:
        rows = {row.tobytes() for row in as_numpy(result).reshape(-1, table.shape[1])}
        if not rows.difference(row.tobytes() for row in as_numpy(table)):
            return True
    indices: Any = next(iter((*args, *kwargs.values())), None)
    if not torch.is_tensor(indices) or indices.dtype not in (torch.int32, torch.int64):
        return False
    numbers = [x for name, x in vars(module).items() if type(x) is float and name not in module.__constants__]
    tensors = [x.to(table.dtype) for x in (*module.parameters(), *module.buffers()) if x.numel() == 1]
    looked_up = table[indices.clamp(0, len(table) - 1)]
    return any(scale and torch.equal(looked_up * scale, result) for scale in (*numbers, *tensors))


def _extra_state(module: Any) -> list[Storage]:
    """What a subclass holds beyond any stock layer's tensors. If it reads that, it may mean to differ."""
    held = (*module.named_parameters(), *module.named_buffers())
    return [storage_of(x) for name, x in held if is_plain(x) and not name.startswith(_STOCK)]


def _copied(tree: Any) -> Any:
    with untraced():
        return mapped(lambda x: x.detach().clone(), tree, torch.Tensor)


def _differ(own: Any, result: Any) -> bool:
    def content(x: Any) -> object:
        return (x.shape, x.dtype, as_numpy(x).tobytes()) if is_plain(x) else None

    with untraced():
        return list(map(content, tensors_in(own))) != list(map(content, tensors_in(result)))
