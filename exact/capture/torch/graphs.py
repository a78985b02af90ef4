"""The graph of the user's code at some arguments, with sizes left open only where that is established."""

from collections.abc import Callable, Iterable, Mapping, Sequence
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
        for together in (False, True) if len(shapes) > 1 else (True,):
            try:
                return _finished(
                    _general(code, [resized(arguments, s) for s in _sampled(closed, shapes, together)])
                )
            except RunError:
                continue
            except (Unsupported, ExactError):
                if shapes == closed:
                    return _finished(drafted(recording.program, one_batch_size=True))
                break
    return _finished(fixed)


def on_vectors(graph: Graph) -> Graph:
    """If every step acts along the last axis, the graph of one vector, before which any axes may be put."""
    (name, shape), *_ = graph.inputs.items()
    if len(shape) > 1 and shape[-1] is not None and along_last_axis(graph):
        return replace(graph, inputs={name: shape[-1:]})
    return graph


def _finished(found: Drafted) -> Graph:
    return found.draft.net(found.outputs).graph


def _sampled(
    sizes: Mapping[str, Shape], wanted: Mapping[str, Shape], together: bool
) -> list[dict[str, Shape]]:
    """The inputs' shapes in three runs. `together` gives all inputs the same batch size."""

    def shape(run: int, i: int, name: str) -> Shape:
        axes = enumerate(zip(sizes[name], wanted[name], strict=True))
        rest = (n + GROWTH[axis % 3][run] * (want is None) for axis, (n, want) in axes)
        return BATCHES[0 if together else i % 3][run], *rest

    return [{name: shape(run, i, name) for i, name in enumerate(sizes)} for run in range(3)]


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
        if recording.program.guarded or recording.recorder.looked != recordings[0].recorder.looked:
            raise Unsupported
    found = opened([drafted(recording.program) for recording in recordings])
    code.confirm(samples[-1], recordings[-1])
    return found
