"""Traces a NumPy function, and confirms the trace against real runs. The user's state is left as it was."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from exact.capture.arguments import Arguments
from exact.capture.confirming import are_close, redraw
from exact.capture.holders import Change
from exact.capture.inspection import Findings, inspected
from exact.capture.numpy import computing, layout
from exact.capture.numpy.array import Traced
from exact.capture.numpy.graphs import as_floats, is_same_graph
from exact.capture.numpy.stand_ins import standing_in
from exact.capture.numpy.trace import NUMBERS, Untraceable, is_traced
from exact.capture.numpy.tracer import Tracer, tracing
from exact.capture.state import State
from exact.capture.trees import Path, is_tensor, leaves, result_name
from exact.errors import ExactError, RunError
from exact.files.scripts import place_of
from exact.nets.graph import Graph, Shape
from exact.rational import Array

RULES = computing.RULES | layout.RULES
Sizes: TypeAlias = Mapping[str, Shape] | None
"""The inputs' shapes, with None or a name for each size that is left open; or None, to fix them all."""
Outcome: TypeAlias = dict[Path, Any] | RunError


def _copied(arguments: Arguments) -> Arguments:
    return arguments.with_inputs({name: x.copy() for name, x in arguments.inputs.items()})


def real_run(function: Callable[..., Any], arguments: Arguments) -> dict[Path, Any]:
    """The leaves of the result. The code may change its arguments, so it is given copies."""
    with tracing(None):
        return {path: as_floats(part) for path, part in leaves(called(function, _copied(arguments)))}


def traced(function: Callable[..., Any], arguments: Arguments, sizes: Sizes) -> tuple[Graph, dict[Path, Any]]:
    """The graph, and the example's results in the order of its outputs."""
    with standing_in(function):
        return _run(Tracer(RULES, Traced, sizes is not None), function, arguments, sizes)


def _run(
    tracer: Tracer, function: Callable[..., Any], arguments: Arguments, sizes: Sizes
) -> tuple[Graph, dict[Path, Any]]:
    draft, results, outputs = tracer.draft, {}, []
    for name, x in arguments.inputs.items():
        draft.inputs[draft.name(name)] = x.shape if sizes is None else sizes[name]
        draft.types[name] = x.dtype.name
    inputs = {name: tracer.wrap(x.copy(), name) for name, x in arguments.inputs.items()}
    try:
        with tracing(tracer):
            for path, part in leaves(called(function, arguments.with_inputs(inputs))):
                if is_traced(part) or isinstance(part, (np.ndarray, np.generic, Array, *NUMBERS)):
                    results[path] = np.array((y := tracer.lift(part))._example)
                    name = tracer.name(y)  # which adds a guard, for a selection or a view
                    step = ("Guard", name, tracer.guards) if tracer.guards else ("Identity", name)
                    outputs.append(tracer.node(*step, outputs=[draft.name(result_name(path))]))
                elif part is not None and not isinstance(part, str):
                    tracer.refuse(f"returns a {type(part).__name__}; return arrays or numbers")
    except RunError as error:
        tracer.refusal = tracer.refusal or f"{error} when it is traced; write it with NumPy's functions"
    if tracer.refusal:
        raise Untraceable(tracer.refusal)
    try:
        return draft.graph(outputs), results
    except ExactError as error:
        raise Untraceable(f"uses an array that is not of real numbers: {error}") from None


def confirmed(
    function: Callable[..., Any], arguments: Arguments, sizes: Sizes
) -> tuple[Graph, list[Path], Findings]:
    """Real runs must give what traced ones give, on these arguments and on fresh ones, and keep no state."""
    fresh, rng = _copied(arguments), np.random.default_rng(0)
    for x in fresh.inputs.values():
        redraw(x, rng)
    first, second, findings = _real_runs(function, arguments, fresh)
    if isinstance(first, RunError):
        with suppress(Untraceable):  # NumPy's functions refuse Fractions, and the trace does not
            graph, results = traced(function, arguments, sizes)
            if any(isinstance(c, Array) and c.floats is None for c in graph.constants.values()):
                return graph, list(results), findings
        raise first
    graph, results = traced(function, arguments, sizes)
    _compare(results, first)
    if not graph.guarded and not isinstance(second, RunError):
        again, results = traced(function, fresh, sizes)
        _compare(results, second)
        if not is_same_graph(graph, again):
            raise Untraceable("does something else on each call; remove its randomness or state")
    return graph, list(results), findings


def _real_runs(
    function: Callable[..., Any], arguments: Arguments, fresh: Arguments
) -> tuple[Outcome, Outcome, Findings]:
    """The first call may fill a cache. The second may only leave arrays that no call reads."""
    with standing_in(function) as before:
        with inspected() as findings:
            first = _outcome(function, arguments)
        refuse_hidden_inputs(findings, before)
        if findings.calls_type:
            raise Untraceable(
                f"{findings.type_test} tests a type, which could pick another path; remove that"
            )
        if not isinstance(first, RunError) and any(map(is_tensor, first.values())):
            raise Untraceable("returns a Tensor; return arrays or numbers")
        _changes(before)
        with standing_in(function) as between:
            second = _outcome(function, fresh)
            changes = _changes(between)
    if changes and not _is_only_written(function, arguments):
        raise Untraceable(f"keeps state in {changes[0].name}; pass the state in, and return it")
    return first, second, findings


def refuse_hidden_inputs(findings: Findings, state: State) -> None:
    """Those that no comparison of states would show."""
    if findings.random:
        raise Untraceable("draws random numbers or reads the clock; pass those in as arguments")
    if findings.calls_next and state.has_iterators:
        raise Untraceable("keeps state in an iterator; pass its values in as arguments")


def _outcome(function: Callable[..., Any], arguments: Arguments) -> Outcome:
    try:
        return real_run(function, arguments)
    except RunError as error:
        return error


def _changes(state: State) -> list[Change]:
    changes = list(state.changes())
    if any(change.random for change in changes):
        raise Untraceable("draws random numbers; pass them in as arguments")
    return changes


def _is_only_written(function: Callable[..., Any], arguments: Arguments) -> bool:
    """As a layer's `self.x = x` is. A second trace that used what the first left would add to the first."""
    first, second = (Tracer(RULES, Traced, False) for _ in range(2))
    with suppress(Untraceable), standing_in(function):
        graph = _run(first, function, arguments, None)[0]
        count = len(first.draft.nodes)
        with standing_in(function) as state:
            same = is_same_graph(graph, _run(second, function, arguments, None)[0])
            left = [part for change in state.changes() for _, part in leaves(change.new)]
        return same and count == len(first.draft.nodes) and not first.refusal and all(map(is_traced, left))
    return False


def called(function: Callable[..., Any], arguments: Arguments) -> Any:
    try:
        return arguments.passed_to(function)
    except Untraceable:
        raise
    except Exception as error:  # the user's own code runs here, and may raise anything
        raise RunError(f"{place_of(error)} raises {type(error).__name__}: {error}".lstrip()) from error


def _compare(ours: dict[Path, NDArray[Any]], real: dict[Path, Any]) -> None:
    """The kernels are the same, but a Fraction or a Layer rounds less in a real run."""
    for path, x in ours.items():
        y, share = real.get(path), 2.0 ** (-4 * x.itemsize - 4)
        if not (isinstance(y, np.ndarray) and are_close(x, y, share)):
            raise Untraceable(
                f"gives another {result_name(path)} on real arrays than when it is traced; "
                "remove any test of a type, randomness or state"
            )
