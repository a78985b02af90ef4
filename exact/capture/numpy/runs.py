"""Traces a NumPy function, and confirms the trace against real runs. The user's state is left as it was."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from exact.capture.arguments import Arguments, is_same
from exact.capture.numpy import computing, layout
from exact.capture.numpy.array import ACTIVE, Tracer
from exact.capture.numpy.stand_ins import standing_in
from exact.capture.numpy.trace import NUMBERS, Untraceable, is_traced
from exact.capture.state import State
from exact.capture.trees import Path, leaves, result_name
from exact.errors import ExactError, RunError
from exact.files.scripts import place_of
from exact.functions import FUNCTIONS
from exact.nets.evaluate import evaluate
from exact.nets.graph import Graph, Shape
from exact.rational import Array, Enclosure
from exact.rational.reading import is_float
from exact.symbolic.arithmetic import Symbolic

RULES = computing.RULES | layout.RULES


def real_run(function: Callable[..., Any], arguments: Arguments) -> dict[Path, Any]:
    """The leaves of the result. The code may change its arguments, so it is given copies."""
    copies = arguments.with_inputs({name: x.copy() for name, x in arguments.inputs.items()})
    token = ACTIVE.set(None)
    try:
        with np.errstate(all="ignore"):
            return {path: _plain(part) for path, part in leaves(called(function, copies))}
    finally:
        ACTIVE.reset(token)


def traced(
    function: Callable[..., Any], arguments: Arguments, state: State, sizes: Mapping[str, Shape] | None
) -> tuple[Graph, dict[Path, Any]]:
    """The graph, and the example's results in the order of its outputs. `sizes` leaves the inputs' open."""
    tracer = Tracer(RULES, sizes is not None)
    draft, inputs = tracer.draft, {}
    for name, x in arguments.inputs.items():
        draft.inputs[draft.name(name)], draft.types[name] = (
            x.shape if sizes is None else sizes[name],
            x.dtype.name,
        )
        inputs[name] = tracer.wrap(x.copy(), name)
    results, outputs = {}, []
    with standing_in(tracer, state.functions), np.errstate(all="ignore"):
        state.save()
        token = ACTIVE.set(tracer)
        try:
            for path, part in leaves(called(function, arguments.with_inputs(inputs))):
                if is_traced(part) or isinstance(part, (np.ndarray, np.generic, Array, *NUMBERS)):
                    results[path] = np.array((y := tracer.lift(part))._example)
                    step = ("Guard", y, tracer.guards) if tracer.guards else ("Identity", y)
                    outputs.append(tracer.node(*step, outputs=[draft.name(result_name(path))]))
                elif part is not None and not isinstance(part, str):
                    tracer.refuse(f"returns a {type(part).__name__}; return arrays or numbers")
        except ExactError:
            if not tracer.obstacle:
                raise
        finally:
            ACTIVE.reset(token)
            state.restore()
    if tracer.obstacle:
        raise Untraceable(tracer.obstacle)
    try:
        return draft.graph(outputs), results
    except ExactError as error:
        raise Untraceable(f"uses an array that is not of real numbers: {error}") from None


def confirmed(
    function: Callable[..., Any], arguments: Arguments, sizes: Mapping[str, Shape] | None = None
) -> tuple[Graph, list[Path]]:
    """Real runs must give what traced ones give, on these arguments and on fresh ones, and keep no state."""
    samples, state = (arguments, _fresh(arguments)), State(function)
    real = _steady_runs(function, samples)
    graph, results = traced(function, arguments, state, sizes)
    _compare(results, real[0])
    if not graph.guarded and real[1] is not None:
        again, results = traced(function, samples[1], state, sizes)
        _compare(results, real[1])
        if not is_same_graph(graph, again):
            raise Untraceable("does something else on each call; remove its randomness or state")
    return graph, list(results)


def _steady_runs(
    function: Callable[..., Any], samples: tuple[Arguments, ...]
) -> list[dict[Path, Any] | None]:
    """None where it fails, as `np.exp` does on Fractions. The first call may fill a cache, and no other."""
    states, found = [], list[dict[Path, Any] | None]()
    with standing_in(Tracer(RULES, False), State(function).functions):  # so that no other trace changes them
        try:
            for arguments in samples:
                states.append(State(function))
                found.append(None)
                with suppress(RunError):
                    found[-1] = real_run(function, arguments)
                for change in states[-1].changes():
                    if change.random:
                        raise Untraceable("draws random numbers; pass them in as arguments")
                    if len(states) > 1:
                        raise Untraceable(f"keeps state in {change.name}; pass the state in, and return it")
        finally:
            for state in reversed(states):
                state.restore()
    return found


def called(function: Callable[..., Any], arguments: Arguments) -> Any:
    try:
        return arguments.passed_to(function)
    except Untraceable:
        raise
    except Exception as error:  # the user's own code runs here, and may raise anything
        raise RunError(f"{place_of(error)} raises {type(error).__name__}: {error}".lstrip()) from error


def _plain(x: Any) -> Any:
    """Floats for exact numbers too, which a function gives if it uses this library or Fractions."""
    if isinstance(x, Array | Enclosure):
        return x.round("float64")
    if not isinstance(x, (np.ndarray, np.generic, *NUMBERS)):
        return x
    return np.array(x, np.float64 if np.asarray(x).dtype == object else None)


def _fresh(arguments: Arguments) -> Arguments:
    """Other floats of about the same range."""
    rng, inputs = np.random.default_rng(0), {}
    for name, x in arguments.inputs.items():
        if is_float(x.dtype) and (finite := np.isfinite(x)).any():
            low, high = float(x[finite].min()), float(x[finite].max())
            low, high = (low, high) if low < high else (low / 2, high + (high == 0))
            share = rng.random(x.shape)
            inputs[name] = np.where(finite, low * (1 - share) + high * share, x).astype(x.dtype)
    return arguments.with_inputs(inputs)


def _compare(ours: dict[Path, NDArray[Any]], real: dict[Path, Any] | None) -> None:
    for path, x in ours.items() if real is not None else ():
        y = real.get(path)  # type: ignore[union-attr]
        same = isinstance(y, np.ndarray) and x.shape == y.shape
        if same and not np.array_equal(
            x, y, equal_nan=True
        ):  # a Fraction or a Layer rounds less in a real run
            x, y = x.astype(np.float64), y.astype(np.float64)
            slack = 2.0 ** (-4 * ours[path].itemsize - 4) * np.abs(y[np.isfinite(y)]).max(initial=0)
            same = np.allclose(x, y, 0, slack, equal_nan=True)
        if not same:
            raise Untraceable(
                f"gives another {result_name(path)} on real arrays than when it is traced; "
                "remove any test of a type, randomness or state"
            )


def is_same_graph(a: Graph, b: Graph, dtype: Any = np.float64) -> bool:
    """Node for node, but for names and casts between floats. Constants are compared in this dtype."""
    a, b = a.untyped().pruned(), b.untyped().pruned()
    pairs = {name: name for name in ("", *a.inputs)}

    def matches(ours: str, theirs: str) -> bool:
        if ours not in a.constants or theirs not in b.constants:
            return pairs.get(ours) == theirs
        return is_same(*(_contents(graph.constants[name], dtype) for graph, name in ((a, ours), (b, theirs))))

    for m, n in zip(a.nodes, b.nodes, strict=False):
        alike = (m.op, len(m.inputs), len(m.outputs)) == (n.op, len(n.inputs), len(n.outputs))
        casts = m.op == "Cast" and {m.outputs[0] in a.discrete, n.outputs[0] in b.discrete} == {False}
        if not (alike and (casts or m.attributes == n.attributes) and all(map(matches, m.inputs, n.inputs))):
            return False
        pairs.update(zip(m.outputs, n.outputs, strict=True))
    return len(a.nodes) == len(b.nodes) and [pairs[name] for name in a.outputs] == list(b.outputs)


@np.errstate(over="ignore")
def _contents(x: Any, dtype: Any) -> Any:
    if hasattr(x, "special"):
        return _contents(x.finite, dtype), x.special.tolist()
    floats = getattr(x, "floats", None)
    exact = floats is None or not np.isfinite(floats := floats.astype(dtype)).all()
    return x.shape, x.tolist() if exact else floats.tobytes()


class _Doubles(Symbolic):
    holds_infinities = True


def call(graph: Graph, arrays: Mapping[str, Any]) -> list[Any]:
    """A graph's outputs. On traced arrays its nodes join the trace, and on real ones it runs in float64."""
    tracer = next((x._trace for x in arrays.values() if is_traced(x)), None)
    examples = {name: np.asarray(x._example if is_traced(x) else x)[None] for name, x in arrays.items()}
    doubles = _Doubles(
        lambda x: np.asarray(_plain(x), np.float64), lambda name, x: FUNCTIONS[name].float64(x)
    )
    with np.errstate(all="ignore"):
        found = [np.array(_plain(y)[0]) for y in evaluate(graph, examples, doubles)]
    if not tracer:
        return found
    names = {"": "", **{name: tracer.name(tracer.lift(x)) for name, x in arrays.items()}}
    draft, prefix = tracer.draft, f"graph{len(tracer.draft.nodes)}"
    names |= {name: draft.name(f"{prefix}.{name}") for name in graph.names - names.keys()}
    draft.constants |= {names[name]: value for name, value in graph.constants.items()}
    draft.types |= {names[name]: graph.types[name] for name in graph.constants if name in graph.types}
    for node in graph.nodes:
        inputs, outputs = (tuple(names[name] for name in own) for own in (node.inputs, node.outputs))
        draft.nodes.append(replace(node, inputs=inputs, outputs=outputs))
    pairs = zip(found, graph.outputs, strict=True)
    return [tracer.wrap(y, tracer.converted(names[name], y.dtype)) for y, name in pairs]
