"""Checks a model layer by layer, each on the input that it really received, so that no bound has to grow."""

import os
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from numpy.typing import NDArray

from exact.capture.sources import is_module
from exact.errors import ExactError
from exact.nets.net import Net
from exact.verify.check.declaration import Declaration
from exact.verify.check.measure import measure
from exact.verify.check.records import SEVERITY, Check, LayerChecks
from exact.verify.jobs import run_jobs


@dataclass(frozen=True)
class Call:
    """One run of one layer."""

    name: str
    kind: str
    net: Net
    x: Any
    observed: NDArray[Any]
    note: str = ""


@dataclass(frozen=True)
class Skip:
    name: str
    kind: str
    why: str
    computes: bool = True
    """False only if it is known to do no arithmetic."""


def check_layers(model: Any, x: object, declaration: Declaration, scheduler: Any) -> LayerChecks:
    layers: dict[str, Check] = {}
    kinds, skipped, unchecked = {}, {}, dict[str, str]()
    for name, kind, result in run_jobs(_check, declaration, _calls(model, x), scheduler):
        kinds[name] = kind
        if isinstance(result, Skip):
            skipped[name] = result.why
            unchecked |= {name: result.why} if result.computes else {}
        elif name not in layers or SEVERITY[result.verdict] > SEVERITY[layers[name].verdict]:
            layers[name] = result
    return LayerChecks(layers, kinds, skipped, unchecked)


def _calls(model: Any, x: object) -> Iterator[Call | Skip]:
    if is_module(model):
        from exact.verify.check.modules import calls
    elif type(model).__name__ == "ModelProto" or (
        isinstance(model, str | os.PathLike) and os.fspath(model).lower().endswith(".onnx")
    ):
        from exact.verify.check.sessions import calls
    else:
        raise ExactError(
            "only a torch module or an ONNX model can be run layer by layer; give the observed output"
        )
    return calls(model, x)


def _check(declaration: Declaration, call: Call | Skip) -> tuple[str, str, Check | Skip]:
    if isinstance(call, Skip):
        return call.name, call.kind, call
    result, _ = measure(call.net, call.x, call.observed, declaration)
    return call.name, call.kind, replace(result, notes=(call.note, *result.notes)) if call.note else result
