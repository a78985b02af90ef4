"""`check`: reads its arguments, and hands them to the measurement of one network or of a whole model."""

import os
from dataclasses import replace
from typing import Any, cast, overload

from exact.capture.cuda import gpu_of
from exact.capture.sources import is_code, with_inputs
from exact.capture.trees import is_array
from exact.errors import ExactError
from exact.quantization import Scheme
from exact.quantization.settings import SCHEMES
from exact.verify.check import arguments, models, summary
from exact.verify.check.declaration import Declaration
from exact.verify.check.measure import measure
from exact.verify.check.quick import quickly
from exact.verify.check.records import SEVERITY, Check, LayerChecks
from exact.verify.quantizers import check_quantizer
from exact.verify.quantizers.records import QuantizerCheck
from exact.verify.repeatable import repeatable


@overload
def check(net: Scheme, x: object, observed: Any, format: object = None, **options: Any) -> QuantizerCheck: ...
@overload
def check(net: object, x: object, *, format: object = None, **options: Any) -> LayerChecks: ...
@overload
def check(net: object, x: object, observed: Any, format: object = None, **options: Any) -> Check: ...
@repeatable  # type: ignore[misc]
def check(
    net: object,
    x: object,
    observed: object = ...,
    format: object = None,
    *,
    accumulate: object = None,
    tensor_core: str | None = None,
    intermediates: object = None,
    reference: object = None,
    other: object = None,
    atol: float | None = None,
    rtol: float | None = None,
    scheduler: Any = None,
    calibrated: str | None = None,
) -> Check | LayerChecks | QuantizerCheck:
    """Is `observed` what an honest float kernel could give for this network on `x`?

    `net` is a function, with `x` its arguments, or any network. With no `observed`, a model is
    run, and each of its operators is checked on the values that it really received. With a `reference`,
    `net` is a port of that, and the result says where they part. So it does if `observed` is a dict of
    values that a port had, by the names of `net`'s modules or nodes.

    `format` defaults to `observed`'s dtype, and may be a whole recipe. `accumulate` defaults to float32 for
    narrower formats. `intermediates` says that the kernel is fused, and rounds to nothing narrower than
    that before its result. `other` is a second result to judge and compare, and `atol` and `rtol` a
    tolerance to assess. `scheduler` spreads layers over Dask.

    If `net` is a `Scheme`, `observed` is what a quantizer made of `x`, with any `calibrated` scales.
    """
    _refuse_misplaced(net, x, observed)
    if isinstance(net, Scheme):
        if any(o is not None for o in (accumulate, tensor_core, intermediates, reference, other, atol, rtol)):
            raise ExactError("a quantizer is checked bit for bit; its only options are format and calibrated")
        return check_quantizer(net, x, observed, format, calibrated)
    if calibrated is not None:
        raise ExactError("calibrated applies to a quantizer; give an exact.Scheme, or leave it out")
    declaration = Declaration(
        format, accumulate, tensor_core, intermediates=intermediates, gpu=gpu_of(observed, x)
    )
    if observed is None:
        raise ExactError(
            "observed is None, as when a kernel returns nothing; give the observed output. "
            "To run a model and check each layer, leave it out: exact.check(model, x)"
        )
    dumped = observed is not ... and models.is_dump(net, x, observed)
    if reference is not None and observed is not ...:
        raise ExactError("with a reference, the port is run for its values; leave out observed")
    if observed is ... or dumped:
        if other is not None or atol is not None or rtol is not None:
            raise ExactError("other, atol and rtol apply to one output; give that as observed")
        if dumped:
            return models.check_dump(net, x, cast(Any, observed), declaration, scheduler)
        recorded = replace(declaration, recorded=True)
        if reference is not None:
            return models.check_port(net, x, reference, recorded, scheduler)
        return models.check_kernels(net, x, recorded, scheduler)
    if scheduler is not None:
        raise ExactError("a scheduler spreads the layers of a model; leave out either it or observed")
    (model, x), given = with_inputs(net, x), arguments.tolerance(atol, rtol)
    inputs = arguments.inputs_of(x, len(model.graph.inputs))
    others = {} if other is None else arguments.by_output(model, other, "other")
    own = arguments.by_output(model, observed, "observed")
    if stray := [name for name in others if name not in own]:
        raise ExactError(f"other has {', '.join(stray)}, which observed lacks; give both the same outputs")
    if len(model.graph.outputs) == 1 and not others and given is None:
        ((name, values),) = own.items()
        if passed := quickly(arguments.only(model, name), inputs, values, declaration):
            return passed
    results = []
    for name, values in own.items():
        part = arguments.only(model, name)
        result, seen = measure(part, inputs, values, declaration, given)
        if name in others:
            second, also = measure(part, inputs, others[name], declaration, given, "other")
            near, far = summary.distances(part, inputs, seen, also) if seen.size else (None, None)
            result = replace(result, distance=near, other=replace(second, distance=far))
        named = (f"This is the output {name}, whose verdict is the gravest of those given.",)
        results.append(
            replace(result, notes=result.notes + named) if len(model.graph.outputs) > 1 else result
        )
    return max(results, key=_gravity)


def _refuse_misplaced(net: object, x: object, observed: object) -> None:
    if is_array(net):
        raise ExactError(
            "the first argument is an array; give the reference itself, as in check(reference, args, output)"
        )
    if isinstance(net, str) and net in SCHEMES and not os.path.exists(net):
        raise ExactError(f'{net} is no file; to check a quantizer, give exact.Scheme("{net}")')
    for name, value in ("x", x), ("observed", observed):
        if is_code(value):
            raise ExactError(
                f"{name} is a function or a model; give check(reference, args, kernel(*args)), "
                "or check(kernel, args, reference=reference)"
            )


def _gravity(result: Check) -> tuple[int, bool]:
    """Of equal verdicts, one on real numbers has the most to show."""
    severity = max(SEVERITY[each.verdict] for each in (result, result.other) if each is not None)
    return severity, not result.discrete and 0 not in result.shape
