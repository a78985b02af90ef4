"""The shortcuts that GPU libraries take, and the declaration that allows each.

A result on a GPU is judged by those that PyTorch's flags permit. Any other result keeps its verdict, and is
told which declaration would clear it.
"""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace

from exact.capture import cuda
from exact.errors import ExactError
from exact.floats import Floats
from exact.nets.graph import Graph
from exact.nets.operators.traits import within_images
from exact.verify.check.declaration import TF32, Declaration
from exact.verify.check.findings import Finding
from exact.verify.check.records import SEVERITY
from exact.verify.edits.accumulators import ACCUMULATOR, PARTIALS, TENSOR_CORE
from exact.verify.edits.sum_edits import inputs_cause

Measured = tuple[Floats, Finding]
POSSIBLE = "only narrow partial sums could give it, and they do not fit it"


@dataclass(frozen=True)
class Shortcut:
    option: str
    value: str
    cause: str
    flag: str
    """PyTorch's switch for it."""
    permitted: bool
    wide: bool = False
    """Whether it allows so much that it is granted only to a result that shows its cause."""


def _shortcuts(graph: Graph, floats: Floats, gpu: cuda.Gpu | None) -> Iterator[Shortcut]:
    on, format = gpu.flags if gpu else frozenset(), floats.format.name
    products = [node.operator for node in graph.nodes if node.operator.factors or node.op == "Attention"]
    flags = sorted({cuda.CONV_TF32 if own.mixes is within_images else cuda.MATMUL_TF32 for own in products})
    if products and format == "float32":
        flag = next((flag for flag in flags if flag in on), flags[0])
        yield Shortcut("format", "tf32", inputs_cause(TF32), flag, flag in on)
    if products and gpu and gpu.tensor_core and (format in cuda.NARROW_REDUCTIONS or on.intersection(flags)):
        yield Shortcut("tensor_core", gpu.tensor_core, TENSOR_CORE, "", True)
    if products and (flag := cuda.NARROW_REDUCTIONS.get(format, "")):
        yield Shortcut("accumulate", format, PARTIALS, flag, flag in on, wide=True)
        flag = cuda.NARROW_ACCUMULATOR if format == "float16" else ""
        yield Shortcut("accumulate", format, ACCUMULATOR, flag, flag in on, wide=True)


def with_shortcuts(
    graph: Graph, declaration: Declaration, first: Measured, measured: Callable[[Declaration], Measured]
) -> Measured:
    """`first` is the result under the declaration, and `measured` gives it under another."""
    floats, finding = first
    for shortcut in _shortcuts(graph, floats, declaration.gpu):
        conclusion = finding.conclusion
        shown = shortcut.cause in conclusion.causes
        permitted = shortcut.permitted and getattr(declaration, shortcut.option) is None
        if conclusion.verdict == "rounding" or not (shown or permitted):
            continue
        wider = replace(declaration, **{shortcut.option: shortcut.value})  # type: ignore[arg-type]
        if shortcut.wide:  # no tensor core accumulates in bfloat16
            wider = replace(wider, tensor_core=None)
        try:
            own, other = measured(wider)
        except ExactError:  # it does not go with what was declared
            continue
        verdict = other.conclusion.verdict
        if permitted and shortcut.wide and not shown:
            if conclusion.verdict == "wrong" != verdict:
                finding = replace(finding, conclusion=replace(conclusion, verdict="suspect", reason=POSSIBLE))
        elif permitted and SEVERITY[verdict] <= SEVERITY[conclusion.verdict]:
            ground = f"{shortcut.flag} is on" if shortcut.flag else "the result is on such a GPU"
            note = f'It is judged with {shortcut.option}="{shortcut.value}", as {ground}.'
            declaration, floats, finding = wider, own, replace(other, notes=(*other.notes, note))
        elif shown and verdict == "rounding":
            words = f"{conclusion.causes[shortcut.cause]} {_advice(shortcut)}"
            causes = {**conclusion.causes, shortcut.cause: words}
            finding = replace(finding, conclusion=replace(conclusion, causes=causes))
    if all(node.operator.kind == "elementwise" or node.operator.moves for node in graph.nodes):
        return floats, finding
    return floats, _with_narrow_sums(floats, finding, declaration, measured)


def _with_narrow_sums(
    floats: Floats, finding: Finding, declaration: Declaration, measured: Callable[[Declaration], Measured]
) -> Finding:
    """Some CPU kernels of PyTorch keep 16-bit totals in an order that no edit tries. The verdict stays."""
    conclusion, format = finding.conclusion, floats.format.name
    if conclusion.verdict != "wrong" or conclusion.causes or format not in cuda.NARROW_REDUCTIONS:
        return finding
    with suppress(ExactError):  # it does not go with what was declared
        narrow = replace(declaration, accumulate=format)
        if declaration.accumulate is None and measured(narrow)[1].conclusion.verdict == "rounding":
            advice = _advice(Shortcut("accumulate", format, ACCUMULATOR, "", False))
            note = (
                f"Sums that are kept in {format} could give it, though they could hide a fault too. {advice}"
            )
            return replace(finding, notes=(*finding.notes, note))
    return finding


def _advice(shortcut: Shortcut) -> str:
    option, value = shortcut.option, shortcut.value
    source = f"On a GPU, PyTorch does this while {shortcut.flag} is on. " if shortcut.flag else ""
    declaration = f'{option}="{value}" (--{option} {value})'
    return f"{source}If it is meant, declare {declaration}: the verdict is then rounding."
