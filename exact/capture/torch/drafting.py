"""A recorded program as a draft of a graph, at the sizes of its run."""

from dataclasses import dataclass, replace
from itertools import zip_longest

import torch

from exact.capture.torch.aten import Traced, lower
from exact.capture.torch.aten.private import names
from exact.capture.torch.program import GUARD, Program, Ref, Step, refs_in
from exact.capture.trees import flattened, mapped, result_name
from exact.errors import ExactError
from exact.files.drafts import Draft, Unsupported
from exact.nets.checks import refuse
from exact.nets.graph import Graph, Shape, Source
from exact.nets.net import Net
from exact.rational import as_numpy

aten = torch.ops.aten


@dataclass(frozen=True)
class Drafted:
    draft: Draft
    outputs: tuple[str, ...]
    shapes: dict[str, Shape]
    """Of the inputs, and of each value that stands for a tensor of the run."""


def drafted(program: Program, one_batch_size: bool = False) -> Drafted:
    """`one_batch_size` leaves the inputs' first axis open, under a guard that it is as in the run."""
    if not program.inputs or not program.outputs:
        raise ExactError("it takes no tensor or returns none; give a function from tensors to tensors")
    types = {name: str(ref.dtype).removeprefix("torch.") for name, ref in program.inputs.items()}
    draft = Draft({name: ref.shape for name, ref in program.inputs.items()}, types)
    found = {ref: name for name, ref in program.inputs.items()}
    for ref, tensor in program.constants.items():
        found[ref] = draft.name(program.names.get(ref, "constant"))
        draft.weights(found[ref], as_numpy(tensor))
    for name, ref in program.inputs.items() if one_batch_size else ():
        found[ref] = _at_its_batch_size(draft, name)
    guard, transposed = "", {}
    for step in program.steps:
        place = step.place
        draft.source = Source(place.file, place.line, place.offset) if place.file else None
        if step.op is GUARD:
            draft.place, condition = place.module or "guard", found[step.args[0]]
            guard = draft.add("Guard", guard or condition, condition, reads=f"a value at {place}")
        else:
            if step.op is aten.t.default:
                transposed[step.results] = step.args[0]
            results = _dense(draft, step, found, transposed) or _lowered(draft, step, found)
            found.update(zip(refs_in(step.results), results, strict=True))
    refuse(draft.unsupported, "compute those steps outside, and pass their results in")
    outputs = []
    for path, ref in program.outputs.items():
        name = found[ref]
        if guard or path or name in draft.constants or name in draft.inputs:
            draft.place = draft.name(result_name(path))
            last = ("Guard", name, guard) if guard else ("Identity", name)
            name = draft.add(*last, outputs=[draft.place])
        outputs.append(name)
    live = Graph(draft.inputs, tuple(draft.nodes), draft.constants, tuple(outputs)).pruned()
    draft.nodes, draft.constants = list(live.nodes), dict(live.constants)
    return Drafted(draft, tuple(outputs), {name: ref.shape for ref, name in found.items()})


def net_of(program: Program) -> Net:
    """With only the inputs that it reads. If there are none, it takes one integer named `nothing`."""
    found = drafted(replace(program, inputs={**program.inputs, "nothing": Ref((1,), torch.int64, True)}))
    draft = found.draft
    read = {name for node in draft.nodes for name in node.inputs}
    draft.inputs = {name: draft.inputs[name] for name in draft.inputs if name in read} or {"nothing": (1,)}
    return draft.net(found.outputs)


def _at_its_batch_size(draft: Draft, name: str) -> str:
    size, *rest = draft.inputs[name]
    draft.inputs[name], draft.place = (None, *rest), name
    same = draft.add("Equal", draft.add("Shape", name, end=1), draft.integers([size], "rows"))
    return draft.add("Guard", name, same, reads=f"the batch size, which was {size}")


def _lowered(draft: Draft, step: Step, found: dict[Ref, str]) -> list[str]:
    """The names of a step's results."""
    try:
        if isinstance(step.op, str):
            raise Unsupported(step.op)
        draft.place = step.place.module or names(step.op)[1]
        given = mapped(lambda ref: Traced(found[ref], ref.shape, ref.dtype), (step.args, step.kwargs), Ref)
        results = flattened(lower(draft, step.op, *given))
        # A result that only the kernel has, such as a workspace, gets a name that no node makes.
        pairs = zip_longest(flattened(step.results), results)
        return [y.name if y else draft.name("workspace") for ref, y in pairs if isinstance(ref, Ref)]
    except Unsupported as what:
        draft.unsupported.append((str(what), str(step.place)))
        return [draft.name("unsupported") for _ in refs_in(step.results)]


def _dense(draft: Draft, step: Step, found: dict[Ref, str], transposed: dict[Ref, Ref]) -> list[str]:
    """A product with stored weights[out, in] is a Dense layer, which holds them under their own names."""
    if step.op is aten.linear.default:
        x, weight, *bias = step.args
    elif step.op in (aten.addmm.default, aten.mm.default) and not step.kwargs and step.args[-1] in transposed:
        *bias, x, weight = *step.args[:-1], transposed[step.args[-1]]
    else:
        return []
    stored = all(found[ref] in draft.constants for ref in (weight, *bias))
    fits = len(weight.shape) == 2 and all(ref.shape == weight.shape[:1] for ref in bias)
    if not (stored and fits and weight.dtype.is_floating_point):
        return []
    draft.place = step.place.module or "linear"
    return [draft.add("Dense", *(found[ref] for ref in (x, weight, *bias)))]
