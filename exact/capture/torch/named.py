"""One graph for all values of named sizes, with a guard for whatever the code asked of them.

What Python computes from a size becomes steps of the program, and no step is dropped, since its shape may
have been used. PyTorch's own functions are taken to be one graph at all sizes if they are that at several.
"""

import math
import operator
import random
from collections.abc import Callable, Iterator, Sequence
from itertools import chain, combinations_with_replacement, product
from types import CodeType
from typing import Any

import torch

from exact.capture.arguments import Arguments
from exact.capture.numpy.stand_ins import MATH, standing_in
from exact.capture.torch import kinds
from exact.capture.torch.aten.private import Operator, names
from exact.capture.torch.drafting import drafted
from exact.capture.torch.examples import resized
from exact.capture.torch.opening import Samples, Sizes, opened
from exact.capture.torch.program import GUARD, Ref, refs_in
from exact.capture.torch.recorder import Recorder
from exact.capture.torch.runs import Code
from exact.capture.torch.watcher import COMPARISONS, SIZES, Size, Watcher, slice_stops
from exact.capture.trees import Path
from exact.errors import ExactError
from exact.files.drafts import Unsupported
from exact.nets.graph import Graph
from exact.symbolic.sizes import Shapes, names_in, shapes_at

aten = torch.ops.aten
_ON_INTEGERS = {name: getattr(aten, name).Tensor for name in ("add", "sub", "mul", *COMPARISONS)}
_ON_INTEGERS |= {"floordiv": aten.floor_divide.default, "mod": aten.remainder.Tensor}
_MOST_FACTORS = 4


def for_named_sizes(
    function: Callable[..., Any], example: Arguments, shapes: Shapes
) -> tuple[Graph, list[Path]]:
    """The graph and its results' places, from runs at unrelated sizes. The last are all above the first."""
    sizes, rng, samples = names_in(shapes), random.Random(0), []
    for least in (2, 3, 4, len(sizes) + 5):
        drawn = rng.sample(range(least, least + len(sizes) + 3), len(sizes))
        samples.append(resized(example, shapes_at(shapes, dict(zip(sizes, drawn, strict=True)))))
    token = MATH.set(_math)
    try:
        with standing_in(function):
            code = Code(function, samples[0])
            code.watcher = _Naming
            first, *others = recordings = [code.record(arguments, sizes=True) for arguments in samples]
    finally:
        MATH.reset(token)
    try:
        if any(other.recorder.size_uses != first.recorder.size_uses for other in others):
            raise Unsupported
        if not all(isinstance(result, torch.Tensor) for result in first.results.values()):
            raise Unsupported
        found = opened([drafted(recording.program) for recording in recordings], _Fitted)
    except Unsupported:
        raise ExactError("it takes steps that depend on a size, as a loop over an axis does") from None
    Code(function, samples[0]).confirm(samples[0], first)
    return found.draft.graph(found.outputs), list(first.program.outputs)


def _math(function: Callable[..., Any], *args: Any, **options: Any) -> Any:
    """A real number that comes from a size is a tensor, so that its steps are recorded."""
    if function is len:
        return args[0].shape[0] if isinstance(args[0], torch.Tensor) and args[0].ndim else len(*args)
    x = args[0].real() if type(args[0]) is _Named else args[0]
    follows = isinstance(x, torch.Tensor) and len(args) == 1 and hasattr(x, function.__name__)
    return getattr(x, function.__name__)() if follows else function(*args, **options)


class _Named(Size):
    """A size, and the value of the program that computes it."""

    def __init__(self, value: int, ref: Ref, watcher: "_Naming") -> None:
        super().__init__(value, watcher.recorder.size_uses)
        self.ref, self.watcher = ref, watcher

    def passed(self) -> int:
        """The guard's constant is opened just as its copies in PyTorch's steps are, and so checks them."""
        self.watcher.recorder.program.guard(self.watcher.step(aten.eq.Scalar, self.ref, self.value))
        return self.value

    def seen(self) -> int:
        super().seen()
        return self.passed()

    def real(self) -> Any:
        recorder = self.watcher.recorder
        with recorder.paused():
            tensor = torch.tensor(self.value, dtype=torch.float64)
            recorder.assign(tensor, recorder.program.converted(self.ref, torch.float64))
        return tensor

    def __neg__(self) -> Any:
        return self * -1

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **options: Any) -> Any:
        if ufunc.__name__ in ("sqrt", "log") and method == "__call__" and not options:
            return getattr(self.real(), ufunc.__name__)()
        return getattr(ufunc, method)(*(x.seen() if type(x) is _Named else x for x in inputs), **options)


def _binary(name: str, reflected: bool) -> Callable[[_Named, Any], Any]:
    function, order = getattr(operator, name), -1 if reflected else 1

    def method(size: _Named, other: Any) -> Any:
        if isinstance(other, torch.Tensor):
            return NotImplemented
        if name == "pow" and not reflected and type(other) is int and 0 < other <= _MOST_FACTORS:
            return math.prod([size] * other)
        if type(other) not in (int, float, _Named):
            return function(*(size.seen(), other)[::order])
        if type(other) is float or name not in _ON_INTEGERS:
            result = function(*(size.real(), other.real() if type(other) is _Named else other)[::order])
            return bool(result) if name in COMPARISONS else result
        watcher, program = size.watcher, size.watcher.recorder.program
        ref = other.ref if type(other) is _Named else program.filled((), other, torch.int64)
        value = function(*(size.value, getattr(other, "value", other))[::order])
        ref = watcher.step(_ON_INTEGERS[name], *(size.ref, ref)[::order])
        if name not in COMPARISONS:
            return _Named(value, ref, watcher)
        program.guard(ref if value else watcher.step(aten.logical_not.default, ref))
        return value

    return method


for _name in (*_ON_INTEGERS, "truediv", "pow"):
    setattr(_Named, f"__{_name}__", _binary(_name, False))
    setattr(_Named, f"__r{_name}__", _binary(_name, True))
for _name in ("divmod", "lshift", "rshift", "and", "or", "xor"):
    for _method in (f"__{_name}__", f"__r{_name}__"):
        setattr(_Named, _method, lambda size, other, method=_method: getattr(size.seen(), method)(int(other)))


class _Naming(Watcher):
    def __init__(self, recorder: Recorder, sizes: bool) -> None:
        super().__init__(recorder, sizes)
        self._own: set[Ref] = set()
        recorder.sizes_cut = _sizes_cut

    def step(self, op: Operator, *args: Any, shape: Sequence[int] = ()) -> Ref:
        self.recorder.locate()
        dtype = torch.bool if names(op)[1] in (*COMPARISONS, "logical_not") else torch.int64
        self._own.add(ref := self.recorder.program.add(op, *args, shape=shape, dtype=dtype, varies=True))
        return ref

    def _axes(self, ref: Ref) -> list[_Named]:
        shape = self.step(aten._shape_as_tensor.default, ref, shape=[len(ref.shape)])
        return [_Named(n, self.step(aten.select.int, shape, 0, k), self) for k, n in enumerate(ref.shape)]

    def _read(self, tensor: Any) -> Ref:
        with self.recorder.paused():
            return self.recorder.read(tensor)

    def _sized(self, function: Any, given: Any, result: Any, caller: CodeType) -> Any:
        watched = super()._sized(function, given, result, caller)
        if function not in SIZES or watched is result:
            return watched
        x, *axis = chain(given[0], given[1].values())
        axes = self._axes(self._read(x))
        return torch.Size(axes) if isinstance(result, tuple) else axes[axis[0]] if axis else math.prod(axes)

    def _slicing(self, x: Any, index: Any) -> None:
        for axis, stop in slice_stops(x.shape, index):
            if stop >= x.shape[axis]:
                self.recorder.program.add(aten.slice.Tensor, self._read(x), axis, 0, stop, shape=x.shape)

    def __exit__(self, *error: Any) -> None:
        """A guard that always passes reads each value that nothing else does."""
        super().__exit__(*error)
        program = self.recorder.program
        steps = [step for step in program.steps if step.op is not GUARD]
        read = {ref for step in program.steps for ref in refs_in((step.args, step.kwargs))} | self._own
        for results in (refs_in(step.results) for step in steps):
            if read.isdisjoint(results):
                stacked = program.add(aten.unsqueeze.default, results[0], 0, shape=(1, *results[0].shape))
                self._axes(stacked)[0].passed()


def _sizes_cut(op: Operator, args: Any, kwargs: dict[str, Any]) -> list[int]:
    """A slice, or a split into whole parts, is a node that says what it does at every size."""
    name, sizes = names(op)[1], kinds.sizes_cut(op, args, kwargs)
    even = name == "split" and sizes[0] > args[1] and not sizes[0] % args[1]
    return [] if even or name in ("slice", "split_with_sizes") else sizes


class _Fitted(Sizes):
    def _size(self, sizes: Samples) -> str:
        """The simplest formula in the axes so far. It is the same wherever these sizes occur."""
        if sizes not in self.formulas:
            self.formulas[sizes] = self._fitted(sizes)
        return self.formulas[sizes]

    def _fitted(self, sizes: Samples) -> str:
        draft, known = self.draft, super()._size
        if len(set(sizes)) == 1 or sizes in self.axes:
            return known(sizes)
        for (op, parts, values), offset in product(self._combinations(), (0, -1, 1, -2, 2)):
            top, bottom = sizes[0] - offset, values[0]
            if bottom and all((n - offset) * bottom == top * v for n, v in zip(sizes, values, strict=True)):
                name, common = known(parts[0]), math.gcd(top, bottom)
                for part in parts[1:]:
                    name = draft.add(op, name, known(part))
                for step, number in ("Mul", top // common), ("Div", bottom // common), ("Add", offset):
                    name = draft.add(step, name, draft.integers([number], "size"))
                return name
        raise Unsupported

    def _combinations(self) -> Iterator[tuple[str, Sequence[Samples], list[int]]]:
        axes = [sizes for sizes in self.axes if len(set(sizes)) > 1]
        for count in range(1, _MOST_FACTORS + 1):
            for parts in combinations_with_replacement(axes, count):
                columns = list(zip(*parts, strict=True))
                yield "Mul", parts, list(map(math.prod, columns))
                yield "Add", parts, list(map(sum, columns))
                yield from [("Sub", parts, [a - b for a, b in columns])] if count == 2 else ()
