"""The front end for PyTorch's modules and functions. They are left as they were."""

from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

import torch

from exact.capture.arguments import Arguments, with_arrays
from exact.capture.torch import dispatch
from exact.capture.torch.aten.private import untraced
from exact.capture.torch.dispatch import is_plain, storage_of, tensors_in
from exact.capture.torch.examples import as_tensors, model_tensor
from exact.capture.torch.graphs import first_that_runs
from exact.capture.torch.nesting import Nesting, Visit
from exact.capture.torch.observer import Call, Observer
from exact.capture.torch.runs import Code
from exact.capture.trees import result_name
from exact.errors import located
from exact.rational import as_numpy
from exact.verify.check.models.calls import examine_call
from exact.verify.check.models.cuts import Cutter, Tap, tensors_of
from exact.verify.check.models.layers import watch_layers
from exact.verify.check.models.parts import Port, has_nan
from exact.verify.check.models.ports import Stretches
from exact.verify.check.models.tally import Tally


def examine(model: Any, x: object, tally: Tally) -> None:
    code = _code(model, x)
    examiner = _Examiner(code, tally)
    _run(code, x, lambda arguments: code.run(arguments, examiner))
    # Compiled code and the fused transformer layers take another path while they are observed.
    fusing = [module for module in code.snapshot.modules if isinstance(module, torch.nn.MultiheadAttention)]
    if examiner.observer.compiled or code.function is not model or fusing:
        port = values_of(model, x, set())
        if [v.tobytes() for v in port.outputs.values()] != examiner.outputs or not port.outputs:
            compare(model, x, port, tally)


def names_in(model: Any) -> set[str]:
    return set(Nesting(Code(dispatch.original_of(model))).names.values())


def is_quantized(model: Any) -> bool:
    """Whether it has layers or weights of PyTorch's own quantization, or of torchao's."""
    held = (*model.modules(), *model.parameters()) if isinstance(model, torch.nn.Module) else ()
    return any(type(each).__module__.startswith(("torch.ao.nn.", "torchao.")) for each in held)


def names_a_part(model: Any, x: object, keys: set[str]) -> bool:
    modules = {dispatch.uncompiled_name(name) for name, _ in model.named_modules()}
    if not (named := {key for key in keys if key.partition("#")[0] in modules}):
        return False
    code = _code(model, x)
    return not named <= set(map(result_name, _run(code, x, code.run)))


def values_of(model: Any, x: object, names: set[str]) -> Port:
    code = _code(model, x)
    tap = Tap(code, model, names if code.function is model else set())
    _run(code, x, lambda arguments: code.run_unwatched(arguments, tap))
    dtype = getattr(model_tensor(code.snapshot), "dtype", "")
    return Port(tap.outputs, tap.values, str(dtype).removeprefix("torch."))


def compare(reference: Any, x: object, port: Port, tally: Tally) -> None:
    code = _code(reference, x)
    cutter = Cutter(code, port, tally)
    _run(code, x, lambda arguments: code.run(arguments, cutter))
    Stretches(cutter, tally).judge()


def _code(model: Any, x: object) -> Code:
    original = dispatch.original_of(model)
    return Code(original, with_arrays(Arguments.of(original, x)))


def _run(code: Code, x: object, run: Callable[[Arguments], Any]) -> Any:
    """Float inputs take the model's dtype if it fails on their own."""

    def attempt(arguments: Arguments) -> Any:
        # Nested tensors give zeros for padding, which the operators one by one do not. The run undoes this.
        for module in code.snapshot.modules:
            if isinstance(module, torch.nn.TransformerEncoder):
                module.use_nested_tensor = False
        return run(arguments)

    given = with_arrays(Arguments.of(code.function, x))
    with located(code.name), torch.no_grad():
        return first_that_runs(attempt, as_tensors(given, model_tensor(code.snapshot), adapt=True))[1]


class _Examiner:
    """Runs the code, and hands the tally each call as it happens."""

    def __init__(self, code: Code, tally: Tally) -> None:
        self.code, self.tally = code, tally
        self.stored = {storage_of(tensor): name for name, tensor in code.snapshot.tensors.items()}

    def run(self, arguments: Arguments, function: Callable[..., Any]) -> Any:
        self.tally.clear()  # of an attempt that failed
        self.nesting = Nesting(self.code)
        self.observer = observer = Observer(self.code.snapshot, self._called, self._missed)
        self.first_nan: Visit | None = None
        with ExitStack() as hooks:
            watch_layers(self.code.snapshot.modules, self.nesting, observer, self.tally, hooks)
            hooks.enter_context(self.nesting.following(left=self._left, ignored=lambda: observer.is_paused))
            result = observer.run(arguments, function)
        with untraced():
            returned = [as_numpy(tensor) for tensor in tensors_of(result).values()]
            self.outputs = [array.tobytes() for array in returned]
            if any(map(has_nan, returned)):
                visit = self.first_nan or self.nesting.root
                self.tally.miss(visit.name, visit.kind, "the NaN that the model returns is first seen here")
            self._account_for_modules()
        return result

    def _missed(self, why: str) -> None:
        self.tally.miss(self.nesting.current.name, self.nesting.current.kind, why)

    def _left(self, visit: Visit, result: Any) -> None:
        self.observer.verify(result, read=False)

    def _called(self, call: Call) -> None:
        visit = self.nesting.current
        if any(map(_has_nan, tensors_in(call.results)[: call.wanted])):
            self.first_nan = self.first_nan or visit
            for tensor in tensors_in((call.args, call.kwargs)):
                if (name := self.stored.get(storage_of(tensor))) and _has_nan(tensor):
                    self._missed(f"{name} holds NaN, so there is no exact result")
                    return
        examine_call(call, visit, self.tally, self.stored)

    def _account_for_modules(self) -> None:
        for module, name in self.nesting.names.items():
            if any(True for _ in module.children()):
                continue
            kind, weights = type(module).__name__, [storage_of(p) for p in module.parameters() if is_plain(p)]
            ran = self.nesting.counts[module]
            if ran and weights and self.observer.read.isdisjoint(weights):
                self.tally.miss(name, kind, "it ran, but no operator read any of its weights")
            self.tally.skip(name, kind, "it runs no operator" if ran else "it was not called as a module")


def _has_nan(tensor: Any) -> bool:
    """A sum is NaN if any term is, and takes no memory."""
    if not tensor.is_floating_point() or tensor.itemsize == 1:
        return tensor.is_floating_point() and bool(tensor.float().isnan().any())
    return bool(tensor.sum().isnan() and tensor.isnan().any())
