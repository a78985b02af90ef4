"""Real runs of the user's code: recorded, refused if they are no function's, and confirmed by others."""

import copy
from collections.abc import Callable, Iterator
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field, replace
from types import MethodType
from typing import Any, Protocol

import numpy as np
import torch

from exact.capture.arguments import Arguments, is_copied, is_same
from exact.capture.confirming import are_close, redraw
from exact.capture.torch import dispatch
from exact.capture.torch.aten.private import untraced
from exact.capture.torch.dispatch import Tensor, is_plain, storage_of
from exact.capture.torch.memo import Memo
from exact.capture.torch.program import GUARD, Program, Ref, refs_in
from exact.capture.torch.recorder import Recorder
from exact.capture.torch.state import Snapshot
from exact.capture.torch.watcher import Watcher, plain
from exact.capture.trees import Path, flattened, is_array, leaves, mapped, result_name
from exact.errors import ExactError, GuardError, RunError
from exact.rational import as_numpy

aten = torch.ops.aten
_VIEWS = dict.fromkeys((aten.view.default, aten._unsafe_view.default), aten.reshape.default)
"""A replay may have other strides than the run, which only these operators mind."""


@dataclass(frozen=True)
class Recording:
    program: Program
    results: dict[Path, Any]
    """Each leaf of what the code returned."""
    recorder: Recorder = field(repr=False)
    memo: Memo = field(default_factory=Memo, repr=False)


class Runner(Protocol):
    """Calls the code in its own way, as a `Recorder` or an `Observer` does."""

    def run(self, arguments: Arguments, function: Callable[..., Any]) -> Any: ...


class Code:
    """The user's function or module. No method leaves a trace on it, or on the arguments."""

    def __init__(self, function: Callable[..., Any], arguments: Arguments | None = None) -> None:
        self.function = function
        owner = function.__self__ if isinstance(function, MethodType) else function
        self.name = getattr(owner, "__name__", type(owner).__name__)
        others = arguments.with_inputs(dict.fromkeys(arguments.paths)).tree if arguments else {}
        self.snapshot = Snapshot(function, others)
        self.modes, self.watcher = dispatch.Modes(), Watcher

    def run(
        self, arguments: Arguments, runner: Runner | None = None, memo: Memo | None = None
    ) -> dict[Path, Any]:
        """The leaves of a real run's result. The code need not be a function."""
        with self.snapshot.preserved(memo):
            return _kept(self._called(copied(arguments), runner))

    def run_unwatched(self, arguments: Arguments, runner: Runner | None = None) -> dict[Path, Any]:
        """As `run`, under no mode of ours, so that compiled code and fused paths run as they do for users."""
        with self.snapshot.preserved_by_copy():
            return _kept(self._called(copied(arguments), runner, compiled=True))

    def record(self, arguments: Arguments, sizes: bool = False) -> Recording:
        """Refuses code that draws at random, keeps state or computes in Python. `sizes` watches those."""
        memo = Memo()
        with self.snapshot.preserved(memo), dispatch.unfused():
            first = self._recorded(arguments, self.snapshot, sizes=sizes)
            with untraced():
                changes = list(self.snapshot.changes())
            if first.recorder.is_random or any(change.random for change in changes):
                training = any(module.training for module in self.snapshot.modules)
                remedy = "call .eval() to leave training mode, or " * training + "pass them in as inputs"
                raise ExactError(f"it draws random numbers, so it is no function; {remedy}")
            if first.recorder.problems:
                raise ExactError(first.recorder.problems[0])
            state = [name for key, name in first.recorder.overwritten.items() if _is_read(key, first)]
            if not state and (changes or first.recorder.overwritten) and not sizes:
                state = list(self._state(arguments, first, [change.name for change in changes]))
        if state:
            raise ExactError(
                f"it keeps state in {state[0]}, so it is no function; pass the state in, and return it"
            )
        return replace(first, memo=memo)

    def confirm(self, arguments: Arguments, recording: Recording) -> None:
        """The program must give what real runs give: on these arguments, and on fresh ones."""
        self._compare(recording, arguments, recording.results)
        for integers in (True, False):
            # Fresh inputs may take another path, or lie outside the code's domain.
            with suppress(GuardError, RunError):
                self._compare(recording, _fresh(arguments, integers))
                return
        self._compare(recording, arguments)

    def repeats(self, arguments: Arguments, results: dict[Path, Any]) -> bool:
        """Whether a real run still gives these results."""
        with dispatch.unfused():
            return _first_difference(self.run(arguments), results) is None

    def _compare(
        self, recording: Recording, arguments: Arguments, results: dict[Path, Any] | None = None
    ) -> None:
        memo = recording.memo
        if results is None:
            with dispatch.unfused():
                results = self.run(arguments, memo=(memo := Memo()))
        replayed = {**recording.results, **_replayed(recording.program, arguments.inputs, memo)}
        if (path := _first_difference(replayed, results)) is not None:
            raise ExactError(
                f"a real run gives another {result_name(path)} than the operators that were recorded, so "
                "some of its work is random or is done outside PyTorch; write that with PyTorch's operators"
            )

    def _state(self, arguments: Arguments, first: Recording, changed: list[str]) -> Iterator[str]:
        """What a call leaves behind is harmless if a second call shows it to be a cache or a copy."""
        with untraced():
            between = Snapshot(self.function)
        second = self._recorded(arguments, between)
        with untraced():
            for change in between.changes():
                tensors = all(isinstance(v, torch.Tensor) and is_plain(v) for v in (change.old, change.new))
                if not tensors or _is_read(storage_of(change.old), second):
                    yield change.name
            carried = any(
                first.recorder.varies(key) and _is_read(key, second) for key in second.recorder.stored
            )
            differs = _first_difference(first.results, second.results) is not None
            if carried or differs or second.recorder.problems:
                yield from (*changed, *first.recorder.overwritten.values())
        between.restore()

    def _recorded(self, arguments: Arguments, snapshot: Snapshot, sizes: bool = False) -> Recording:
        recorder, arguments = Recorder(snapshot), copied(arguments)
        recorder.watched = self.watcher(recorder, sizes)
        for name, tensor in arguments.inputs.items():
            recorder.input(name, tensor)
        result = self._called(arguments, recorder)
        outputs = {path: value for path, value in leaves(result) if isinstance(value, torch.Tensor)}
        recorder.program.outputs = {path: recorder.read(tensor) for path, tensor in outputs.items()}
        recorder.program.prune()
        return Recording(recorder.program, _kept(result), recorder)

    def _called(self, arguments: Arguments, runner: Runner | None = None, compiled: bool = False) -> Any:
        try:
            with nullcontext() if compiled else dispatch.uncompiled():
                function = self.function
                return runner.run(arguments, function) if runner else arguments.passed_to(function)
        except ExactError:
            raise
        except Exception as error:  # the user's own code runs here, and may raise anything
            shapes = ", ".join(f"{name} of shape {tuple(x.shape)}" for name, x in arguments.inputs.items())
            shapes = shapes or "arguments with no tensor"
            cause = " ".join(str(error).split())[:200] or type(error).__name__
            raise RunError(f"it fails on {shapes} ({cause}); give the arguments as it takes them") from error


def _is_read(storage: Any, recording: Recording) -> bool:
    """Whether the results depend on what this storage held before the run."""
    return any(ref in recording.program.constants for ref in recording.recorder.stored.get(storage, ()))


def copied(arguments: Arguments) -> Arguments:
    """The code may change its arguments, so it is given copies."""
    copies = {}
    for path, value in leaves(arguments.tree):
        if isinstance(value, torch.Tensor):
            copies[path] = value.detach().clone().requires_grad_(value.requires_grad)
        elif is_copied(value):
            with suppress(TypeError):  # what cannot be copied is put back by the snapshot
                copies[path] = copy.deepcopy(value)
    return arguments.replacing(copies)


def _kept(result: Any) -> dict[Path, Any]:
    """Copies, since a result may share memory that is about to be put back."""
    return {path: v.detach().clone() if torch.is_tensor(v) else plain(v) for path, v in leaves(result)}


def _fresh(arguments: Arguments, integers: bool) -> Arguments:
    """Other inputs of about the same range. They draw on no generator of the user's."""
    rng, inputs = np.random.default_rng(0), {}
    for name, x in arguments.inputs.items():
        fresh = x.detach().to("cpu", copy=True)
        redraw(as_numpy(fresh), rng, integers)  # that array shares its memory
        inputs[name] = fresh.to(x.device).requires_grad_(x.requires_grad)
    return arguments.with_inputs(inputs)


def _replayed(program: Program, inputs: dict[str, Tensor], memo: Memo) -> dict[Path, Tensor]:
    """The program's outputs, from PyTorch's own kernels. A value is dropped after its last reader."""
    values = program.constants | {ref: inputs[name].detach().clone() for name, ref in program.inputs.items()}
    final = {ref: step for step in program.steps for ref in refs_in((step.args, step.kwargs))}
    final.update(dict.fromkeys(program.outputs.values()))  # type: ignore[arg-type]
    with torch.enable_grad(), untraced():  # or else some kernels leave out what their gradients need
        for step in program.steps:
            args, kwargs = mapped(values.__getitem__, (step.args, step.kwargs), Ref)
            if step.op is GUARD:
                if not args[0]:
                    raise GuardError(
                        f"a second run takes another path at {step.place}; make it deterministic"
                    )
                continue
            try:
                results = memo.repeating(_VIEWS.get(step.op, step.op), args, kwargs)
            except (RuntimeError, IndexError) as error:
                raise RunError(f"{step.op} fails when it is run again at {step.place} ({error})") from error
            values.update(zip(flattened(step.results), flattened(results), strict=True))
            for ref in refs_in((step.args, step.kwargs)):
                if final[ref] is step:
                    values.pop(ref, None)
    return {path: values[ref] for path, ref in program.outputs.items()}


def _first_difference(ours: dict[Path, Any], theirs: dict[Path, Any]) -> Path | None:
    if odd := ours.keys() ^ theirs.keys():
        return odd.pop()
    return next((path for path in ours if not _agree(ours[path], theirs[path])), None)


def _agree(a: Any, b: Any) -> bool:
    if isinstance(a, np.ndarray):
        return bool(np.array_equal(a, b))
    if type(a) is type(b) and not is_array(a):
        return is_same(a, b) or not isinstance(a, int | float | str)
    if not (isinstance(a, torch.Tensor) and isinstance(b, torch.Tensor)):
        return False
    if (a.shape, a.dtype) != (b.shape, b.dtype):
        return False
    if not a.is_floating_point():
        return bool(torch.equal(a, b))
    # The kernels are the same, but other strides may have them add in another order.
    return are_close(as_numpy(a), as_numpy(b), torch.finfo(a.dtype).eps ** 0.75)
