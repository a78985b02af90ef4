"""Records what PyTorch's dispatcher is asked to do, as a functional program."""

import os
import sys
from collections import defaultdict
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any

import numpy as np
import torch

from exact.capture.arguments import Arguments
from exact.capture.torch import dispatch, kinds
from exact.capture.torch.aten.private import Operator, functional, names
from exact.capture.torch.dispatch import Storage, Tensor, is_plain, storage_of, tensors_in
from exact.capture.torch.memory import Layout, Memory
from exact.capture.torch.program import Place, Program, Ref, Step, refs_in
from exact.capture.torch.state import Snapshot
from exact.capture.trees import flattened, mapped
from exact.errors import ExactError

aten = torch.ops.aten

_LIBRARIES = tuple(
    os.path.dirname(path) + os.sep for path in (torch.__file__, __file__, os.path.dirname(__file__))
)
_MANY_WRITES = 8


class Recorder(dispatch.Listener):
    def __init__(self, snapshot: Snapshot) -> None:
        super().__init__()
        self.program, self.modules = Program(), snapshot.names
        self.watched: AbstractContextManager[Any] = nullcontext()
        """Entered again around the kernel of a custom operator."""
        self.depth = 0
        """How many of PyTorch's Python functions are under way. With none, the caller is not Python."""
        self.problems: list[str] = []
        """Why the program is not the code's function."""
        self.keeps_ties = False
        """Whether a sort of integers keeps the order that this run gave, for a program of this run alone."""
        self.is_random = False
        """Whether an operator was given a random generator."""
        self.size_uses: list[object] = []
        """The sizes that may have decided what was done next."""
        self.sizes_cut = kinds.sizes_cut
        self.stored: dict[Storage, list[Ref]] = {}
        """The constants that were read from each storage that is older than the run."""
        self.overwritten: dict[Storage, str] = {}
        """Those of these storages that the run wrote to, with their names."""
        self._memory = defaultdict[Storage, Memory](partial(Memory, self.program))
        self._names = {(storage_of(t), Layout.of(t)): name for name, t in reversed(snapshot.tensors.items())}

    def input(self, name: str, tensor: Tensor) -> None:
        self.program.inputs[name] = ref = Ref(tuple(tensor.shape), tensor.dtype, True)
        self.assign(tensor, ref)

    def read(self, tensor: Tensor) -> Ref:
        """The value that a tensor has now."""
        key, layout = _located(tensor)
        if not layout.count:
            return self.program.filled(layout.shape, 0, layout.dtype)
        memory = self._memory[key]
        if not memory.pieces and layout not in memory.known:
            memory.known[layout] = self.program.constant(tensor.detach(), self._names.get((key, layout)))
            self.stored.setdefault(key, []).append(memory.known[layout])
        if memory.stale:
            self.size_uses.append(object())
        if memory.shared and not memory.varies and not memory.has_gaps(layout):
            with self.paused():
                return self.program.constant(tensor.detach().clone())
        return memory.read(layout)

    def assign(self, tensor: Tensor, ref: Ref) -> None:
        """Notes that a tensor holds this value."""
        key, layout = _located(tensor)
        if layout.count:
            memory = self._memory[key]
            memory.write(layout, ref)
            if memory.shown and ref.varies:
                self.problems.append(
                    f"values that depend on the inputs are written where NumPy can read them (at "
                    f"{self.program.place}), so what is done with them cannot be seen; write to a clone"
                )

    def show(self, tensor: Tensor) -> None:
        """Notes that the code has a NumPy array of this tensor's memory."""
        key = storage_of(tensor)
        if memory := self._memory.get(key):
            memory.shown, memory.shared = True, key not in self.stored

    def pair(self, original: Tensor, result: Tensor) -> None:
        """For a function such as `reshape`, which copies at some sizes and not at others."""
        a, b = (self._memory.get(storage_of(t)) if is_plain(t) else None for t in (original, result))
        if a and b and a is not b:
            a.possible_aliases.append(b)
            b.possible_aliases.append(a)

    def pin(self, tensor: Tensor, how: str, truth: bool = False) -> None:
        """For values that Python has seen: a guard that the tensor has them, or only their `truth`."""
        program, ref = self.program, self.read(tensor)
        if truth and ref.varies:
            ref, tensor = program.converted(ref, torch.bool), tensor != 0
        if ref.varies and (tensor.is_floating_point() or tensor.is_complex()):
            self.problems.append(
                f"{how} hands Python a real number that depends on the inputs (at {program.place}), so what "
                "is done with it cannot be seen; keep it a tensor"
            )
        elif ref.varies:
            self._guard(ref, program.constant(tensor.detach().clone()))
        elif ref not in program.names:
            self.size_uses.append(object())  # it may have been computed from a size

    def varies(self, storage: Storage) -> bool:
        return storage in self._memory and self._memory[storage].varies

    def locate(self) -> None:
        self.program.place = place_of(sys._getframe(), self.modules)

    def run(self, arguments: Arguments, function: Callable[..., Any]) -> Any:
        with self.mode, self.watched:
            return arguments.passed_to(function)

    def _dispatched(self, op: Operator, args: Any, kwargs: dict[str, Any]) -> Any:
        if dispatch.is_custom(op, args, kwargs):
            with self.mode, self.watched:
                return dispatch.kernel_of(op, args, kwargs)
        with dispatch.unwatched():
            self.locate()
            self.is_random |= isinstance(kwargs.get("generator"), torch.Generator)
            self.size_uses += self.sizes_cut(op, args, kwargs)
            seed = torch.get_rng_state() if torch.Tag.nondeterministic_seeded in op.tags else None
            try:
                return self._performed(op, args, kwargs)
            except (RuntimeError, IndexError):  # the code may catch it, and so learn of an index's value
                for tensor in () if op.is_view else tensors_in((args, kwargs)):
                    if not tensor.is_floating_point():
                        self.pin(tensor, names(op)[1])
                raise
            finally:  # the code may put the generator back
                self.is_random |= seed is not None and not torch.equal(seed, torch.get_rng_state())

    def _performed(self, op: Operator, args: Any, kwargs: dict[str, Any]) -> Any:
        if written := dispatch.targets(op, args, kwargs):
            return self._writing(op, args, kwargs, written)
        for tensor in (statistics := dispatch.statistics(op, args, kwargs)):
            self._before_write(tensor, kept=True)
        results = op(*args, **kwargs)
        if torch.Tag.inplace_view not in op.tags and names(op)[1] not in kinds.OF_LAYOUT:
            self._returning(op, args, kwargs, results)
        for tensor in statistics:
            self.assign(tensor, self._unknown(op, args, tensor))
        return results

    def _returning(self, op: Operator, args: Any, kwargs: dict[str, Any], results: Any) -> None:
        name, made = names(op)[1], tensors_in(results)
        if name == "lift_fresh":  # a literal, or a NumPy array
            self.assign(results, self.program.constant(results.clone()))
            if results.numel() and not results.untyped_storage().resizable():
                self._memory[storage_of(results)].shared = True
        elif name in kinds.EMPTY:
            self._allocate(results, f"{name} at {self.program.place}")
        elif (filling := kinds.filling(op, args)) is not None:
            self.assign(results, self._filled(results, filling))
        elif kinds.is_view(op):
            self._viewing(op, args, kwargs, results)
        elif name == "_to_copy" and _truncates(args[0], results) and not self.read(args[0]).varies:
            # A table of integers, such as T5's buckets, is the one that PyTorch's floats gave.
            self.assign(results, self.program.constant(results.clone()))
            self.size_uses.append(object())
        elif made:
            for tensor, ref in zip(made, self._step(op, args, kwargs, results), strict=True):
                self.assign(tensor, ref)
        elif op is aten.equal.default:
            if args[0].shape == args[1].shape:
                self._guard(self.read(args[0]), self.read(args[1]), results)
        elif op is aten.allclose.default:
            close = self._appended(aten.isclose.default, args, kwargs, torch.isclose(*args, **kwargs))[0]
            self._guard(close, self.program.filled((), True, torch.bool), results)
        elif name == "_linalg_check_errors" or any(leaf is not None for leaf in flattened(results)):
            for tensor in tensors_in((args, kwargs)):
                self.pin(tensor, "item" if name == "_local_scalar_dense" else name)

    def _viewing(self, op: Operator, args: Any, kwargs: dict[str, Any], results: Any) -> None:
        """A view that is not noted here is worked out from its layout when it is read."""
        key, layout = _located(args[0])
        memory = self._memory.get(key)
        if names(op)[1] in kinds.BY_POSITION or not layout.count or (memory and memory.has_gaps(layout)):
            return
        if (
            op is aten.select.int
            and memory
            and len(memory.pieces) > _MANY_WRITES
            and layout not in memory.known
        ):
            return  # a loop that fills a tensor row by row would gather all of it for each row
        refs = self._step(op, args, kwargs, results)
        for tensor, ref in zip(tensors_in(results), refs, strict=True):
            if tensor.numel():
                self._memory[key].known.setdefault(Layout.of(tensor), ref)

    def _step(self, op: Operator, args: Any, kwargs: dict[str, Any], results: Any) -> list[Ref]:
        """The value of each tensor among the results."""
        if self.keeps_ties and names(op)[1] == "sort" and not args[0].is_floating_point():
            return [self.program.constant(tensor.clone()) for tensor in results]
        if kinds.has_dynamic_shape(op, args):
            return self._of_pinned_shape(op, args, kwargs, results)
        return self._appended(op, args, kwargs, results)

    def _appended(self, op: Operator, args: Any, kwargs: dict[str, Any], results: Any) -> list[Ref]:
        args, kwargs = mapped(self.read, (args, kwargs), torch.Tensor)
        varies = any(ref.varies for ref in refs_in((args, kwargs)))
        if varies and not self.depth and not op.is_view:
            self.size_uses.append(object())  # TorchScript, say, whose use of sizes cannot be seen
        refs = mapped(lambda y: Ref(tuple(y.shape), y.dtype, varies), results, torch.Tensor)
        self.program.steps.append(Step(op, tuple(args), kwargs, refs, self.program.place))
        return refs_in(refs)

    def _of_pinned_shape(self, op: Operator, args: Any, kwargs: dict[str, Any], results: Any) -> list[Ref]:
        """The same results at a fixed shape, under guards on the values that decided the shape."""
        program, name = self.program, names(op)[1]
        if name == "masked_select":
            shape = torch.broadcast_shapes(args[0].shape, args[1].shape)
            name, args = "index", (program.expanded(self.read(args[0]), shape), [args[1].expand(shape)])
        if name == "index":
            indices: list[Any] = []
            for index in args[1]:
                if kinds.is_mask(index):
                    self.pin(index, name)
                indices += map(program.constant, index.nonzero().T) if kinds.is_mask(index) else [index]
            return self._appended(aten.index.Tensor, (args[0], indices), {}, results)
        if name == "nonzero":
            self.pin(args[0], name, truth=True)
        else:
            for tensor in tensors_in((args, kwargs)):
                self.pin(tensor, name)
        return [program.constant(tensor.clone()) for tensor in tensors_in(results)]

    def _writing(self, op: Operator, args: Any, kwargs: dict[str, Any], written: list[Tensor]) -> Any:
        pure, options = functional(op), dispatch.without_out(op, kwargs)
        for tensor in written:
            self._before_write(tensor)
        key, layout = _located(written[0])
        if kinds.only_replaces(op, args, kwargs) and self._memory[key].has_gaps(layout):
            return self._scattering(op, args, kwargs)
        within_itself = op is aten.copy_.default and storage_of(args[1]) == key
        if within_itself and self._memory[key].moved(layout, Layout.of(args[1])):
            return op(*args, **kwargs)
        refs = []
        if (filling := kinds.filling(op, args)) is not None:
            refs = [self._filled(written[0], filling)]
        elif pure is not None and torch.Tag.nondeterministic_seeded not in op.tags:
            # The functional operator is run too, for the dtypes of its results.
            refs = self._step(pure, args, options, pure(*args, **options))
        if len(refs) != len(written):
            refs = [self._unknown(op, (args, options), tensor) for tensor in written]
        results = op(*args, **kwargs)
        for tensor, ref in zip(written, refs, strict=True):
            self.assign(tensor, self.program.converted(ref, tensor.dtype))
        for tensor in tensors_in(results):
            if not any(tensor is own for own in written):  # it returns more than it writes
                self.assign(tensor, self._unknown(op, (args, options), tensor))
        return results

    def _unknown(self, op: Operator, arguments: Any, like: Tensor) -> Ref:
        """A value that the operator writes in a way that no step expresses."""
        given = list(map(self.read, tensors_in(arguments)))
        return self.program.add(".".join(names(op)[:2]), given, shape=like.shape, dtype=like.dtype)

    def _scattering(self, op: Operator, args: Any, kwargs: dict[str, Any]) -> Any:
        """Into memory that is not all initialised."""
        key, layout = _located(args[0])
        memory, pure = self._memory[key], functional(op)
        assert pure is not None
        (ref,) = self._step(pure, (memory.read(layout, despite_gaps=True), *args[1:]), kwargs, args[0])
        memory.write(layout, ref, initialises=False)
        memory.initialise(layout, kinds.replaced(op, args, kwargs).cpu().numpy())
        return op(*args, **kwargs)

    def _filled(self, target: Tensor, value: Any) -> Ref:
        program = self.program
        if not isinstance(value, torch.Tensor):
            return program.filled(target.shape, value, target.dtype)
        return program.expanded(program.converted(self.read(value), target.dtype), target.shape)

    def _allocate(self, tensor: Tensor, origin: str) -> None:
        key, layout = _located(tensor)
        self._memory[key] = memory = Memory(self.program, origin)
        if layout.count:
            memory.write(layout, self.program.filled(layout.shape, 0, layout.dtype))
            memory.unwritten = np.ones(layout.end, bool)

    def _before_write(self, tensor: Tensor, kept: bool = False) -> None:
        """Memory that is older than the run is copied first. `kept` says that its contents matter."""
        key, layout = _located(tensor)
        memory = self._memory[key]
        if memory.pieces or not layout.count:
            return
        whole = tensor.detach().as_strided([tensor.untyped_storage().nbytes() // tensor.itemsize], [1], 0)
        memory.write(Layout.of(whole), self.read(whole))
        for ref in self.stored[key]:
            self.program.constants[ref] = self.program.constants[ref].clone()
        self.overwritten[key] = name = self._names.get((key, layout), "a tensor from outside")
        if kept:
            self.problems.append(
                f"it keeps state: in training mode each call updates {name}; call .eval() first"
            )

    def _guard(self, a: Ref, b: Ref, equal: bool = True) -> None:
        if a.varies or b.varies:
            add = self.program.add
            each = add(aten.eq.Tensor, a, b, shape=a.shape, dtype=torch.bool)
            every = add(aten.all.default, each, shape=())
            self.program.guard(every if equal else add(aten.logical_not.default, every, shape=()))
        else:
            self.size_uses.append(object())


def place_of(frame: Any, modules: dict[int, str]) -> Place:
    """The innermost of these modules, and the innermost line that is not PyTorch's own."""
    module, file, line, offset = None if modules else "", "", 0, 0
    while frame is not None and (module is None or not file):
        code = frame.f_code
        if code is Arguments.passed_to.__code__:
            break
        if code is dispatch.MODULE_CALL and module is None:
            module = modules.get(id(frame.f_locals["self"]))
        elif not file and not code.co_filename.startswith(_LIBRARIES):
            file, line, offset = os.path.basename(code.co_filename), frame.f_lineno, frame.f_lasti
        frame = frame.f_back
    return Place(module or "", file, line, offset)


def _truncates(source: Tensor, copy: Tensor) -> bool:
    return bool(source.is_floating_point() and not copy.is_floating_point())


def _located(tensor: Tensor) -> tuple[Storage, Layout]:
    if not is_plain(tensor):
        if tensor.is_meta or torch.nn.parameter.is_lazy(tensor):
            raise ExactError("a tensor holds no values; load the weights, or run the module once")
        raise ExactError("a tensor is sparse, nested, quantised or of a subclass; give plain tensors")
    return storage_of(tensor), Layout.of(tensor)
