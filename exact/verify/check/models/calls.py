"""Turns each dispatched call of a PyTorch run into a piece to judge. Like calls are lowered once."""

from dataclasses import replace
from functools import lru_cache, partial
from typing import Any

import numpy as np
import torch

from exact.capture.torch import kinds
from exact.capture.torch.aten.private import Operator, names
from exact.capture.torch.dispatch import Storage, Tensor, by_name, storage_of, tensors_in
from exact.capture.torch.drafting import net_of
from exact.capture.torch.examples import tensor_of
from exact.capture.torch.nesting import Visit
from exact.capture.torch.observer import Call
from exact.capture.torch.program import Place, Program, Ref, Step, refs_in
from exact.errors import ExactError
from exact.nets.net import Net
from exact.rational import as_numpy
from exact.verify.check.models.tally import Feed, Piece, Tally

aten = torch.ops.aten
NO_INPUT = {"nothing": np.zeros(1, np.int64)}
"""A graph needs an input, though `arange` takes none."""


def examine_call(call: Call, visit: Visit, tally: Tally, stored: dict[Storage, str]) -> None:
    """`stored` has the names of the model's own tensors."""
    call = _in_order(_of_fixed_shape(call))
    operands = tensors_in((call.args, call.kwargs))
    operator = ".".join(names(call.op)[:2])
    where = f"{operator} at {call.place}" if call.place.file else operator
    signature = _Signature(call)
    step, weights = replace(signature.step, place=call.place), _weights(operands, stored)
    for i, result in enumerate(tensors_in(call.results)[: call.wanted]):
        if not result.numel():
            continue
        try:
            net, note = _lowered(signature, i), f"This is the result of {where}."
            piece = Piece(visit.name, visit.kind, net, _feed(net, operands), as_numpy(result), note)
            tally.examine(replace(piece, thorough=partial(_with_weights, step, i, weights)))
        except _Unreadable as error:
            tally.miss(visit.name, visit.kind, f"{where} cannot be read: {error}")


class _Unreadable(Exception):
    pass


class _Signature:
    """All of a call that its lowering depends on: the operator, the plain values, the shapes and dtypes."""

    def __init__(self, call: Call) -> None:
        args, kwargs, results = outline = _outline((call.args, call.kwargs, call.results))
        self.step, self._key = Step(call.op, args, kwargs, results, Place()), (call.op, repr(outline))

    def __hash__(self) -> int:
        return hash(self._key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Signature) and self._key == other._key


def _outline(value: Any) -> Any:
    """With a Ref for each tensor."""
    if isinstance(value, torch.Tensor):
        return Ref(tuple(value.shape), value.dtype, True)
    if isinstance(value, dict):
        return {key: _outline(part) for key, part in value.items()}
    if isinstance(value, tuple | list):
        return (tuple if isinstance(value, tuple) else list)(map(_outline, value))
    return value


@lru_cache(maxsize=512)
def _lowered(signature: _Signature, result: int) -> Net:
    """It holds no tensor of the run."""
    return _net(signature.step, result, {})


def _weights(operands: list[Tensor], stored: dict[Storage, str]) -> list[int]:
    """The positions of the model's own tensors, unless they are all the floats that the call takes."""
    weights = [i for i, x in enumerate(operands) if storage_of(x) in stored]
    fed = (i for i, x in enumerate(operands) if x.is_floating_point() and x.numel())
    return [] if all(i in weights for i in fed) else weights


def _with_weights(step: Step, result: int, weights: list[int], piece: Piece) -> Piece:
    """With the model's own tensors as constants, and the user's line, which the causes go by."""
    constants = {i: tensor_of(piece.x[f"x{i}"]) for i in weights if f"x{i}" in piece.x}
    try:
        net = _net(step, result, constants)
    except _Unreadable:
        return piece
    x = {name: piece.x[name] for name in net.graph.inputs if name in piece.x}
    return replace(piece, net=net, x=x or NO_INPUT)


def _net(step: Step, result: int, constants: dict[int, Tensor]) -> Net:
    """Each tensor among the arguments is an input named by its position, unless it is a constant."""
    program = Program(steps=[step], outputs={(): list(refs_in(step.results))[result]})
    for i, ref in enumerate(refs_in((step.args, step.kwargs))):
        if i in constants:
            program.constants[ref] = constants[i]
        elif 0 in ref.shape:
            program.constants[ref] = torch.empty(ref.shape, dtype=ref.dtype)
        else:
            program.inputs[f"x{i}"] = ref
    try:
        return net_of(program)
    except ExactError as error:
        raise _Unreadable(str(error).partition(";")[0]) from None


def _feed(net: Net, operands: list[Tensor]) -> Feed:
    given = {f"x{i}": x for i, x in enumerate(operands)}
    try:
        return {name: as_numpy(given[name]) for name in net.graph.inputs if name in given} or NO_INPUT
    except (ExactError, TypeError) as error:
        raise _Unreadable(str(error)) from None


def _in_order(call: Call) -> Call:
    """A top-k that need not be sorted, as one that is. Each index stays with its value."""
    options = by_name(call.op, call.args, call.kwargs) if names(call.op)[1] == "topk" else {}
    if options.get("sorted", True) or not call.args[0].ndim:
        return call
    axis, largest = options.get("dim", -1), options.get("largest", True)
    order = call.results[0].argsort(dim=axis, descending=largest)
    args, results = (call.args[0], options["k"], axis, largest), [y.gather(axis, order) for y in call.results]
    return replace(call, op=aten.topk.default, args=args, kwargs={}, results=tuple(results))


def _of_fixed_shape(call: Call) -> Call:
    """Where a mask decides the result's shape, the same call with the positions that NumPy finds in it."""

    def positions(mask: Tensor) -> Tensor:
        return torch.from_numpy(np.argwhere(as_numpy(mask)))

    def changed(op: Operator, *args: Any) -> Call:
        return replace(call, op=op, args=args, kwargs={})

    name, args = names(call.op)[1], call.args
    if name == "nonzero":
        return changed(aten.clone.default, positions(args[0]))
    if name == "masked_select":
        x, mask = torch.broadcast_tensors(*args)
        return changed(aten.index.Tensor, x.reshape(-1), [positions(mask.reshape(-1))[:, 0]])
    if name in ("index", "index_put") and any(map(kinds.is_mask, args[1])):
        indices = [
            part for index in args[1] for part in (positions(index).T if kinds.is_mask(index) else [index])
        ]
        return changed(call.op, args[0], indices, *args[2:])
    return call
