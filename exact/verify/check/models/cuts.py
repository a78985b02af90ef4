"""Cuts a PyTorch reference at the values of a port.

The reference is run once, and recorded. Wherever the port has a value for what enters or leaves a module,
hooks put that in place of the reference's own, so that a fault shows in one part only.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from exact.capture.arguments import Arguments
from exact.capture.torch import dispatch
from exact.capture.torch.aten.private import untraced
from exact.capture.torch.dispatch import Tensor, is_plain
from exact.capture.torch.examples import tensor_of
from exact.capture.torch.nesting import Nesting, Visit
from exact.capture.torch.program import Ref
from exact.capture.torch.recorder import Recorder
from exact.capture.torch.runs import Code
from exact.capture.torch.watcher import Watcher
from exact.capture.trees import Path, replaced, result_name
from exact.errors import ExactError
from exact.nets.graph import fresh
from exact.rational import as_numpy
from exact.rational.reading import is_float
from exact.verify.check.models import parts
from exact.verify.check.models.parts import Port, described, shaped
from exact.verify.check.models.tally import Tally


def tensors_of(tree: Any) -> dict[Path, Any]:
    """Those within tuples, lists and dicts. A cache is each implementation's own affair."""
    if isinstance(tree, Mapping | tuple | list):
        items = tree.items() if isinstance(tree, Mapping) else enumerate(tree)
        return {(key, *path): x for key, item in items for path, x in tensors_of(item).items()}
    return {(): tree} if isinstance(tree, np.ndarray) or (torch.is_tensor(tree) and is_plain(tree)) else {}


def main_input(args: Any, kwargs: Any) -> dict[Path, Tensor]:
    """The first float tensor. Masks and the like come later, and each implementation has its own form."""
    found = (entry for entry in tensors_of((args, kwargs)).items() if torch.is_tensor(entry[1]))
    return dict([entry for entry in found if entry[1].is_floating_point() and len(entry[0]) == 2][:1])


@dataclass(frozen=True)
class Cut:
    visit: Visit
    """The module whose code gives the value."""
    note: str
    ours: Ref
    """What the reference makes of the earlier cuts."""
    theirs: NDArray[Any]
    is_unlike: bool
    """Whether the two differ by a quarter of their size."""


class Cutter:
    """Runs the reference."""

    def __init__(self, code: Code, port: Port, tally: Tally) -> None:
        self.code, self.port, self.tally = code, port, tally

    def run(self, arguments: Arguments, function: Callable[..., Any]) -> Any:
        self.nesting, self.recorder = Nesting(self.code), Recorder(self.code.snapshot)
        self.recorder.watched, self.recorder.keeps_ties = Watcher(self.recorder, False), True
        self.cuts: dict[Ref, Cut] = {}
        """By the value that the rest of the reference reads."""
        self.values: dict[Ref, NDArray[Any]] = {}
        self.results: dict[Visit, list[Ref]] = {}
        """The cuts that each module returned, inner modules first."""
        self.used: set[str] = set()
        for name, tensor in arguments.inputs.items():
            self.recorder.input(name, tensor)
            self.values[self.recorder.program.inputs[name]] = _kept(tensor)
        with dispatch.unfused(), self.nesting.following(self._entered, self._left):
            result = self.recorder.run(arguments, function)
        self._returned(tensors_of(result))
        root, known = self.nesting.root, [*self.nesting.names.values()][1:]
        parts.refuse_unknown(self.port.dumped.keys() - self.used, known, "output, or module that ran, named")
        if self.recorder.problems:
            self.tally.miss(root.name, root.kind, f"in the reference, {self.recorder.problems[0]}")
        return result

    def _entered(self, visit: Visit, args: Any, kwargs: Any) -> Any:
        theirs = self.port.inner.get((visit.key, "input"), {})
        pairs = zip(main_input(args, kwargs).items(), theirs.values(), strict=False)
        note, owner = f"This is what it passes to {visit.name}.", visit.parent or visit
        new = {path: self._cut(owner, note, x, value, False) for (path, x), value in pairs}
        return replaced((args, kwargs), new) if new else None

    def _left(self, visit: Visit, result: Any) -> Any:
        ours, theirs = tensors_of(result), self.port.inner.get((visit.key, "output"), {})
        if visit.name in self.port.dumped:
            self.used.add(visit.name)
            dumped = tensors_of(self.port.dumped[visit.name]) or {(): self.port.dumped[visit.name]}
            theirs = {path: parts.array_of(x, visit.name) for path, x in dumped.items()}
        # One may return a tensor where the other returns a tuple that starts with it.
        pairs = {path: theirs[path] for path in ours if path in theirs}
        pairs = pairs or dict(zip(list(ours)[:1], theirs.values(), strict=False))
        if visit.name in self.port.dumped:
            _require_all(visit.name, pairs, len(theirs), ours)
        new = {
            path: self._cut(visit, f"This is the result of {visit.name}.", ours[path], value, True)
            for path, value in pairs.items()
        }
        return replaced(result, new) if new else None

    def _returned(self, tensors: dict[Path, Any]) -> None:
        root, port = self.nesting.root, self.port
        ours = {result_name(path): x for path, x in tensors.items() if torch.is_tensor(x)}
        pairs = port.paired(ours)
        self.used.update(pairs)
        for name, value in pairs.items():
            if port.dumped:
                _require_all(name, {name: value}, 1, ours)
            if _like(value, ours[name]) is None:
                why = f"its {name} is {described(value)}, and the reference's is {described(ours[name])}"
                self.tally.miss(root.name, root.kind, why)
            self._cut(root, f"This is the model's {name}.", ours[name], value, True)
        port.note_left_out(ours, self.tally)

    def _cut(self, visit: Visit, note: str, tensor: Tensor, value: NDArray[Any], leaving: bool) -> Tensor:
        """The tensor that the reference is to go on with."""
        with untraced():
            if not torch.is_tensor(tensor) or (theirs := _like(value, tensor)) is None or not theirs.size:
                return tensor
            ours = self.recorder.read(tensor)
            known = self.values.get(ours)
            if known is not None and known.dtype == theirs.dtype and known.tobytes() == theirs.tobytes():
                new, ref = tensor, ours
            else:
                new = torch.empty_like(tensor).copy_(tensor_of(theirs))
                self.recorder.input(name := fresh(f"cut{len(self.cuts)}", self.recorder.program.inputs), new)
                ref = self.recorder.program.inputs[name]
                unlike = bool(4 * (new.double() - tensor.double()).norm() > tensor.double().norm())
                self.cuts[ref], self.values[ref] = Cut(visit, note, ours, theirs, unlike), theirs
            if leaving and ref in self.cuts:
                self.results.setdefault(visit, []).append(ref)
            elif new is not tensor:  # its other readers, such as a residual connection, get the port's too
                self.recorder.assign(tensor, ref)
        return new


def _like(value: NDArray[Any], tensor: Tensor) -> NDArray[Any] | None:
    return shaped(value, tuple(tensor.shape)) if is_float(value.dtype) == tensor.is_floating_point() else None


def _require_all(name: str, pairs: Mapping[Any, NDArray[Any]], given: int, ours: Mapping[Any, Any]) -> None:
    if len(pairs) != given:
        raise ExactError(f"{name} is not nested as that module's result is; give its first tensor alone")
    for path, value in pairs.items():
        if _like(value, ours[path]) is None:
            raise ExactError(
                f"{name} is {described(value)}, and the model has {described(ours[path])} there; match them"
            )


def _kept(tensor: Tensor) -> NDArray[Any]:
    with untraced():
        return np.array(as_numpy(tensor))


class Tap:
    """Runs a port, and keeps what enters and leaves those of its modules that have one of these names."""

    def __init__(self, code: Code, model: Any, names: set[str]) -> None:
        """`model` is the code as it was given, which may be compiled."""
        self.code, self.model, self.names = code, model, names
        self.values: dict[tuple[Any, str], dict[Path, NDArray[Any]]] = {}
        self.outputs: dict[str, NDArray[Any]] = {}

    def run(self, arguments: Arguments, function: Callable[..., Any]) -> Any:
        def keep(visit: Visit, side: str, tensors: dict[Path, Any]) -> None:
            self.values[visit.key, side] = {path: _kept(x) for path, x in tensors.items()}

        nesting, compiled = Nesting(self.code), dispatch.compiled_modules(self.code.snapshot.modules)
        # A hook within compiled code would change what is compiled.
        nesting.names = {
            m: name for m, name in nesting.names.items() if name in self.names and m not in compiled
        }
        self.values.clear()
        with nesting.following(
            lambda visit, args, kwargs: keep(visit, "input", main_input(args, kwargs)),
            lambda visit, result: keep(visit, "output", tensors_of(result)),
            torch.compiler.is_compiling,
        ):
            result = arguments.passed_to(self.model)
        self.outputs = {result_name(path): _kept(x) for path, x in tensors_of(result).items()}
        return result
