"""Checks a model part by part, each on the values that it really received, so that no bound has to grow."""

import os
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from exact.capture.sources import is_code, is_module, is_onnx
from exact.errors import ExactError
from exact.verify.check.declaration import Declaration
from exact.verify.check.models.parts import Port
from exact.verify.check.models.tally import Tally
from exact.verify.check.records import LayerChecks

QUANTIZED = (
    "The port is quantized, so it is meant to differ by more than rounding. exact.diff (exact diff) measures "
    "what that costs, and a check of the port alone tests its kernels."
)


def check_kernels(model: Any, x: object, declaration: Declaration, scheduler: Any) -> LayerChecks:
    """Each operator of a real run."""
    tally = Tally(declaration, scheduler)
    _front_end(model, "run layer by layer; give the observed output").examine(model, x, tally)
    return tally.result("itself")


def check_port(port: Any, x: object, reference: Any, declaration: Declaration, scheduler: Any) -> LayerChecks:
    """Each part of the reference, on the values that the port had there."""
    ours = _front_end(reference, "a reference; or pass the port's output as observed")
    theirs = _front_end(port, "run as a port; or pass its values as a dict, by name")
    shared = ours.names_in(reference) if ours is theirs else set()
    tally = Tally(declaration, scheduler)
    ours.compare(reference, x, theirs.values_of(port, x, shared), tally)
    result = tally.result("reference")
    if result.first is None or not theirs.is_quantized(port):
        return result
    first = result.layers[result.first]
    return replace(
        result, layers=result.layers | {result.first: replace(first, notes=(*first.notes, QUANTIZED))}
    )


def check_dump(
    reference: Any, x: object, values: Mapping[str, Any], declaration: Declaration, scheduler: Any
) -> LayerChecks:
    tally = Tally(declaration, scheduler)
    _front_end(reference, "a reference").compare(reference, x, Port(dumped=values), tally)
    return tally.result("dump")


def is_dump(model: Any, x: object, observed: object) -> bool:
    """Whether `observed` names any part of the model other than its outputs."""
    if not (isinstance(observed, Mapping) and observed) or not (is_module(model) or _is_onnx(model)):
        return False
    return bool(_front_end(model, "").names_a_part(model, x, set(map(str, observed))))


def _is_onnx(model: object) -> bool:
    is_path = isinstance(model, str | os.PathLike) and os.fspath(model).lower().endswith(".onnx")
    return is_path or is_onnx(model)


def _front_end(model: Any, role: str) -> Any:
    if _is_onnx(model):
        from exact.verify.check.models import nodes

        return nodes
    if not is_code(model):
        raise ExactError(f"only a PyTorch module or function, or an ONNX model, can be {role}")
    from exact.verify.check.models import modules

    return modules
