"""`check`: picks the measurement that suits the network, and turns what it finds into a record."""

import math
from contextlib import suppress
from dataclasses import replace
from typing import Any, overload

import numpy as np
from numpy.typing import NDArray

from exact.capture.sources import as_net
from exact.errors import ExactError
from exact.floats import Floats
from exact.formats import Format
from exact.nets.net import Net
from exact.nets.shapes import BLANKS
from exact.rational import array, bounds, rationals
from exact.threads import spans
from exact.verify.bounds.interval import Doubles, doubles
from exact.verify.check import arguments, containers
from exact.verify.check.declaration import Declaration, is_fp8
from exact.verify.check.findings import Finding, rms, same, spacing
from exact.verify.check.imitation import Reference
from exact.verify.check.layer import try_layer
from exact.verify.check.network import try_network
from exact.verify.check.products import sole_product
from exact.verify.check.records import SEVERITY, Check, Distance, Element, LayerChecks, Tolerance
from exact.verify.ulps import ulps

MAP_SIZE = 32


@overload
def check(net: object, x: object, *, format: object = None, **options: Any) -> LayerChecks: ...
@overload
def check(net: object, x: object, observed: Any, format: object = None, **options: Any) -> Check: ...
def check(  # type: ignore[misc]
    net: object,
    x: object,
    observed: object = ...,
    format: object = None,
    *,
    accumulate: object = None,
    tensor_core: str | None = None,
    other: object = None,
    atol: float | None = None,
    rtol: float | None = None,
    scheduler: Any = None,
) -> Check | LayerChecks:
    """Is `observed` what an honest float kernel could give for this network on `x`?

    `net` is a Layer, a Net, a torch module or an ONNX model. With no `observed`, a module or an ONNX model
    is run, and each of its layers is checked on the input that it really received.

    `format` defaults to `observed`'s dtype, and may be a whole recipe. `accumulate` defaults to float32 for
    narrower formats. `other` is a second result to judge and compare, and `atol` and `rtol` a tolerance to
    assess. `scheduler` spreads layers over Dask.
    """
    declaration = Declaration(format, accumulate, tensor_core)
    if observed is None:
        raise ExactError(
            "observed is None, as when a kernel returns nothing; give the observed output. "
            "To run a model and check each layer, leave it out: exact.check(model, x)"
        )
    if observed is ...:
        if other is not None or atol is not None or rtol is not None:
            raise ExactError("other, atol and rtol apply to one output; give observed too")
        from exact.verify.check.layerwise import check_layers

        return check_layers(net, x, replace(declaration, recorded=True), scheduler)
    if scheduler is not None:
        raise ExactError("a scheduler spreads the layers of a model; leave out either it or observed")
    model, given = as_net(net, x), arguments.tolerance(atol, rtol)
    inputs = arguments.inputs_of(x, len(model.graph.inputs))
    others = {} if other is None else arguments.by_output(model, other, "other")
    results = []
    for name, values in arguments.by_output(model, observed, "observed").items():
        part = arguments.only(model, name)
        result, seen = measure(part, inputs, values, declaration, given)
        if name in others:
            second, also = measure(part, inputs, others[name], declaration, given, "other")
            near, far = _distances(part, inputs, seen, also)
            result = replace(result, distance=near, other=replace(second, distance=far))
        named = (f"This is the output {name}, whose verdict is the gravest of those given.",)
        results.append(
            replace(result, notes=result.notes + named) if len(model.graph.outputs) > 1 else result
        )
    return max(
        results, key=lambda result: max(SEVERITY[r.verdict] for r in (result, result.other) if r is not None)
    )


def measure(
    net: Net,
    x: object,
    observed: object,
    declaration: Declaration,
    given: tuple[float, float] | None = None,
    name: str = "observed",
) -> tuple[Check, NDArray[Any]]:
    """The record for a network with one output, and the observed values as flat floats."""
    values, floats = declaration.read(net, x, observed, name)
    if not values.size:
        raise ExactError(f"{name} is empty, so there is nothing to check; give at least one output")
    _match_shapes(net, x, values, name)
    flat = values.reshape(-1)
    with np.errstate(all="ignore"):
        finding = _measurement(net, x, flat, floats)
        if finding.conclusion.verdict != "rounding" and declaration.may_saturate(floats):
            floats, finding = _saturated(net, x, flat, floats) or (floats, finding)
        if finding.conclusion.verdict in ("suspect", "wrong"):
            conclusion = containers.printed(flat, finding, floats.output)
            finding = replace(finding, conclusion=conclusion) if conclusion else finding
        if finding.conclusion.verdict in ("suspect", "wrong"):
            finding = _with_narrower(net, x, flat, floats, finding)
        return _record(finding, values, floats, given), flat


def _measurement(net: Net, x: object, observed: NDArray[Any], floats: Floats) -> Finding:
    node = sole_product(net)
    finite = not isinstance(x, np.ndarray) or bool(np.isfinite(x).all())
    return (
        try_layer(net, node, x, observed, floats)
        if node and finite
        else try_network(net, x, observed, floats)
    )


def _match_shapes(net: Net, x: object, values: NDArray[Any], name: str) -> None:
    wanted = tuple(net.forward(x, BLANKS).shape)
    if [n for n in wanted if n != 1] != [n for n in values.shape if n != 1] and values.shape != (
        math.prod(wanted),
    ):
        raise ExactError(f"{name} has shape {values.shape} but the network gives {wanted}; match them")


def _saturated(net: Net, x: object, observed: NDArray[Any], floats: Floats) -> tuple[Floats, Finding] | None:
    """The result under a cast that stops at the largest value, if that is rounding."""
    clamping = replace(floats, output=floats.output.variant(overflow="saturate"))
    finding = _measurement(net, x, observed, clamping)
    if finding.conclusion.verdict != "rounding":
        return None
    causes = {"saturating cast": f"Results past ±{floats.output.largest:g} are clamped to that."}
    conclusion = replace(finding.conclusion, causes=causes | finding.conclusion.causes)
    return clamping, replace(finding, conclusion=conclusion)


def _with_narrower(net: Net, x: object, observed: NDArray[Any], floats: Floats, finding: Finding) -> Finding:
    """Names a narrower format in which the result would be rounding. The verdict stays as it is."""
    for home in containers.narrower_homes(observed, floats.output)[:2]:
        recipe = Floats(home, "float32")
        narrow = _measurement(net, x, observed, recipe).conclusion
        if narrow.verdict != "rounding" or "flush to zero" in narrow.causes:  # flushing allows much
            continue
        option = recipe if is_fp8(home) else home
        words = (
            f"Every value fits {home}, and as {home} the verdict would be rounding. "
            f'If the result is meant to be {home}, declare format="{option}" (--format {option}).'
        )
        if not containers.is_widened(observed, home):
            return replace(finding, notes=(*finding.notes, words))
        causes = {f"{home} result": words, **finding.conclusion.causes}
        return replace(finding, conclusion=replace(finding.conclusion, causes=causes))
    return finding


def _record(
    finding: Finding,
    observed: NDArray[Any],
    floats: Floats,
    given: tuple[float, float] | None,
) -> Check:
    worst, conclusion, flat = finding.worst, finding.conclusion, observed.reshape(-1)
    value, reference = (
        doubles(flat[worst.place : worst.place + 1]),
        finding.reference[worst.place : worst.place + 1],
    )
    error = float(((value - reference) / spacing(reference, floats.output))[0])
    if worst.exact is not None:
        exact = worst.exact if hasattr(worst.exact, "arrange") else array(worst.exact)
        with suppress(ExactError):  # if an enclosure cannot be refined, the float64 figure stands
            error = float(ulps(value.reshape(()), exact, floats.output))
    unit = (worst.size or math.nan) * floats.output.unit_roundoff
    scaled = abs(error) * float(spacing(reference, floats.output)[0]) / unit if unit > 0 else None
    index = tuple(int(i) for i in np.unravel_index(worst.place, observed.shape))
    element = Element(
        index, float(value[0]), worst.exact, error, worst.bound, worst.reach, scaled, worst.stored
    )

    rtol = 2 * floats.output.unit_roundoff * (1 if floats.cast_mode.startswith("nearest") else 2)
    justified = _assess(
        flat, finding.reference, _rounded_up(finding.atol + floats.output.smallest), _rounded_up(rtol)
    )
    container = Format.of(observed.dtype) if observed.itemsize > floats.output.dtype.itemsize else None
    return Check(
        conclusion.verdict,
        conclusion.reason,
        floats,
        observed.shape,
        element,
        conclusion.causes,
        conclusion.recipe,
        justified,
        finding.ulps,
        _map(finding.scores, observed.shape),
        container,
        finding.notes,
        given and _assess(flat, finding.reference, *given),
    )


def _rounded_up(value: float) -> float:
    """To two digits."""
    return float(f"{value * 1.05:.2g}")


def _assess(observed: NDArray[Any], reference: Doubles, atol: float, rtol: float) -> Tolerance:
    def close(span: slice) -> bool:
        seen, exact = doubles(observed[span]), reference[span]
        near = np.abs(seen - exact) <= atol + rtol * np.abs(exact)
        return bool(near.all() or (near | same(seen, exact)).all())

    largest = max(reference.max(), -reference.min())
    return Tolerance(
        atol, rtol, all(map(close, spans(len(observed), 2**14))), bool(largest <= atol + rtol * largest)
    )


def _map(scores: NDArray[Any], shape: tuple[int, ...]) -> Doubles:
    """The greatest score in each cell of a coarse grid, with the last axis across."""
    grid = scores.reshape(-1, shape[-1] if shape else 1)
    rows = np.array([grid[span].max(0) for span in spans(len(grid), -(-len(grid) // MAP_SIZE))])
    starts = [span.start for span in spans(grid.shape[1], -(-grid.shape[1] // MAP_SIZE))]
    return np.minimum(np.maximum.reduceat(rows, starts, 1), 1e30).astype(np.float64)


def _distances(net: Net, x: object, first: NDArray[Any], second: NDArray[Any]) -> tuple[Distance, Distance]:
    results = [doubles(first), doubles(second)]
    with np.errstate(all="ignore"):
        reference, rest = net.forward(x, Reference()).ravel(), np.zeros(())
        if (
            min(first.itemsize, second.itemsize) == 8 and np.isfinite(reference).all()
        ):  # float64 cannot measure itself
            exact = bounds(net.forward(x))[0].reshape(-1)
            reference = doubles(exact.round("float64"))
            rest = rationals.add(exact, array(-reference)).round("float64")
        a, b = (np.where(same(r, reference), np.abs(rest), np.abs(r - reference - rest)) for r in results)
        a, b = (np.nan_to_num(errors, nan=np.inf, posinf=np.inf) for errors in (a, b))
        return Distance(float(a.max()), float(rms(a)), int((a < b).sum())), Distance(
            float(b.max()), float(rms(b)), int((b < a).sum())
        )
