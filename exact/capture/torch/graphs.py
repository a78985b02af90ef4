"""The graph of the user's code at some arguments, with sizes left open only where that is established."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import TypeVar

from exact.capture.arguments import Arguments
from exact.capture.torch.drafting import Drafted, drafted
from exact.capture.torch.examples import resized
from exact.capture.torch.opening import opened
from exact.capture.torch.runs import Code, Recording
from exact.errors import ExactError, RunError
from exact.files.drafts import Unsupported
from exact.nets.graph import Graph, Shape
from exact.nets.rows import along_last_axis

T = TypeVar("T")

BATCHES = ((2, 3, 7), (3, 8, 5), (5, 4, 9))
"""The batch sizes of the three runs, for each input in turn."""
GROWTH = ((0, 5, 19), (0, 11, 14), (0, 13, 7))
"""What is added to the size of each other open axis. The sizes then differ modulo every usual stride."""


def first_that_runs(run: Callable[[Arguments], T], candidates: Iterable[Arguments]) -> tuple[Arguments, T]:
    """Where none runs, the error is the first one's."""
    errors = []
    for arguments in candidates:
        try:
            return arguments, run(arguments)
        except RunError as error:
            errors.append(error.with_traceback(None))
    raise errors[0]


def graph_of(
    code: Code,
    arguments: Arguments,
    recording: Recording,
    wanted: Mapping[str, Shape] | None,
    attempt: bool = True,
) -> Graph:
    """`wanted` has each input's shape after the batch axis, with None for a size to leave open if it can be.

    Without it, or if the code runs at no other batch size, every size is fixed. Where the batch size
    may matter, or there is to be no `attempt` to show that it does not, a guard holds it to the example's.
    """
    fixed = drafted(recording.program)
    code.confirm(arguments, recording)
    if wanted is None:
        return _finished(fixed)
    if recording.program.guarded or not attempt:
        return _finished(drafted(recording.program, one_batch_size=True))
    closed = {name: tuple(x.shape[1:]) for name, x in arguments.inputs.items()}
    for shapes in (wanted, closed) if wanted != closed else (closed,):
        for samples in _samplings(closed, shapes):
            try:
                return _finished(_general(code, [resized(arguments, sample) for sample in samples]))
            except RunError:
                continue
            except (Unsupported, ExactError):
                if shapes == closed:
                    return _finished(drafted(recording.program, one_batch_size=True))
                break
    return _finished(fixed)


def on_vectors(code: Code, arguments: Arguments, recording: Recording, graph: Graph) -> Graph:
    """If every step acts along the last axis, the graph of one vector, before which any axes may be put."""
    (name, shape), *_ = graph.inputs.items()
    if len(shape) < 2 or shape[-1] is None or not along_last_axis(graph):
        return graph
    # The last axis of the example may be the code's axis 1, or the code may ask how many there are.
    x, nodes = arguments.inputs[name], drafted(recording.program).draft.nodes
    for lead in (2,), (3, 2):
        try:
            deeper = code.record(arguments.with_inputs({name: x.expand(*lead, *x.shape)}))
            if drafted(deeper.program).draft.nodes != nodes:
                return graph
        except RunError:
            continue  # the code gives those axes no meaning, so they can be a batch's
        except ExactError:
            return graph
    return replace(graph, inputs={name: shape[-1:]})


def _finished(found: Drafted) -> Graph:
    return found.draft.net(found.outputs).graph


def _samplings(sizes: Mapping[str, Shape], wanted: Mapping[str, Shape]) -> Iterator[list[dict[str, Shape]]]:
    """The inputs' shapes in three runs, to be tried in turn until the code accepts them.

    Axes that grow alike cannot be told apart in the graph. So they do that only once the code has failed
    with each on its own, and only for a pair: of three, one might still be free.
    """
    axes = [(name, axis) for name, shape in wanted.items() for axis, n in enumerate(shape) if n is None]
    apart = {axis: k for k, axis in enumerate(axes)}

    def shape(run: int, name: str, batch: int, growths: Mapping[tuple[str, int], int]) -> Shape:
        rest = list(sizes[name])
        for axis in range(len(rest)):
            if (k := growths.get((name, axis))) is not None:
                rest[axis] += GROWTH[k % 3][run] + k // 3 * run
        return BATCHES[batch % 3][run], *rest

    options = [(False, apart), (True, apart)] if len(sizes) > 1 else [(True, apart)]
    if len(axes) == 2:
        options.append((True, dict.fromkeys(axes, 0)))
    for together, growths in options:
        yield [
            {name: shape(run, name, 0 if together else i, growths) for i, name in enumerate(sizes)}
            for run in range(3)
        ]


def _general(code: Code, samples: Sequence[Arguments]) -> Drafted:
    """Raises RunError if the code fails at these sizes, and another error if it is another graph at each."""
    recordings = []
    for arguments in samples:
        try:
            recordings.append(recording := code.record(arguments, sizes=True))
        except RunError:
            # The watched sizes may be all that it minds, or it may take only some batch sizes.
            together = len({len(x) for x in arguments.inputs.values()}) == 1
            for other in samples if together else [arguments]:
                with suppress(RunError):
                    code.run(other)
                    raise Unsupported from None
            raise
        if recording.program.guarded or recording.recorder.size_uses != recordings[0].recorder.size_uses:
            raise Unsupported
    found = opened([drafted(recording.program) for recording in recordings])
    code.confirm(samples[1], recordings[1])  # the smallest in which every open axis has grown
    return found
