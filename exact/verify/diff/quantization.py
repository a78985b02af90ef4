"""What did quantizing cost? AFTER is right if its quantizers are, and without them it is BEFORE's fold.

A weight is right if a known scheme makes it from BEFORE's, bit for bit. No error is small enough to pass.
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any, cast

import numpy as np

from exact.errors import ExactError, listed
from exact.floats import Floats
from exact.formats import Format, round_floats
from exact.formats.integers import Integers
from exact.nets.net import Net
from exact.quantization import Quantized, Scheme
from exact.quantization.quantizer import floats_of as stored_floats
from exact.quantization.settings import CHOICES, SCHEMES
from exact.rational import Array
from exact.verify.diff import quantizers
from exact.verify.diff.inputs import drawn, given
from exact.verify.diff.outputs import split
from exact.verify.diff.records import Diff, QuantizedTensor, Verdict
from exact.verify.diff.storage import floats_of, real_constants, recipe_for
from exact.verify.equivalence.pair import Pair
from exact.verify.quantizers import check_quantizer, conventions
from exact.verify.quantizers.trials import Trials

CLIPPED, USED = 0.01, 1 / 8
"""A stored range suits an activation if it clips no more of the values, and they reach that much of it."""


@np.errstate(all="ignore")
def compare(
    whole: Pair, fold: Callable[[Pair], Diff], scheme: Scheme | None, calibrated: bool, floats: Any, seed: int
) -> Diff | None:
    """None if AFTER quantizes nothing that BEFORE does not. `fold` compares two unquantized networks."""
    before, after = whole.a.graph, whole.b.graph
    partners = quantizers.originals(whole.a, whole.b)
    if not partners and quantizers.integer_products(after) <= quantizers.integer_products(before):
        return None
    weights = {name: w for name, w in partners.items() if w is not None}
    steps = [] if quantizers.counts(before, "Round") else quantizers.activations(after)
    plain = Net(quantizers.restored(before, after, weights, steps))
    pair = whole.scores()
    trials = given(pair) if pair.example else drawn(pair, seed)
    recipe = Floats.of(floats or recipe_for(whole.a)).restarted()

    judged, repairs, known = [], dict[str, Quantized](), list[Scheme]()
    for name, w in weights.items():
        tensor, repair = _weight(name, w, after.constants[name], scheme if w.ndim > 1 else None, known)
        judged.append(_bias(tensor, after.constants, steps))
        repairs |= {name: repair} if tensor.status == "off" else {}
    values = plain.trace(trials[0].fed(plain, trials[1]), recipe) if steps else {}
    judged += [_activation(each, values[each.output]) for each in steps if each.output in values]

    opaque = ""
    if lone := [name for name in partners if name not in weights]:
        opaque = f"BEFORE has no tensor of the shape of {listed(lone)}"
    elif quantizers.counts(plain.graph, "Round") > quantizers.counts(before, "Round"):
        opaque = "AFTER has integer products, or quantizers that are dynamic, of floats or by channel"
    rest = None if opaque else fold(replace(whole, b=plain))
    folded = not rest and len(real_constants(plain)) < len(real_constants(whole.a)) and bool(repairs)
    ours, theirs = (quantizers.counts(graph, "Relu", "Clip") for graph in (plain.graph, before))
    if folded:
        opaque = "AFTER seems to be folded as well as quantized; compare one step at a time"
    elif steps and not rest and ours < theirs:
        opaque = "AFTER has fewer Relus or Clips, whose work its quantizers may be doing"
    verdict, reason = _verdict([] if folded else judged, rest, opaque, calibrated)

    def scored(net: Net) -> Net:
        return replace(whole, b=net).scores().b

    repaired = scored(Net(replace(after, constants={**after.constants, **repairs}))) if repairs else pair.b
    mended = not opaque and not any(t.status == "off" and t.name not in repairs for t in judged)
    parts = None
    with suppress(*() if pair.example else (ExactError,)):
        base = None if rest or not mended else scored(plain)
        parts, _ = split(*trials, repaired if mended else None, (recipe, recipe), base)
    shown = Diff(verdict, recipe.format, (), None) if rest is None or opaque else rest
    return replace(shown, verdict=verdict, split=parts, reason=reason, quantized=tuple(judged))


def _verdict(
    judged: list[QuantizedTensor], rest: Diff | None, opaque: str, calibrated: bool
) -> tuple[Verdict, str]:
    off, free = ([t for t in judged if t.status == status] for status in ("off", "calibrated"))
    if off:
        return "wrong", f"{listed([t.name for t in off], 3)}: {off[0].detail}."
    if rest is None or opaque:
        return "inconclusive", f"The difference is measured, but not accounted for: {opaque}."
    if not rest:
        return rest.verdict, f"Apart from quantizing, AFTER is not shown to be BEFORE's fold. {rest.reason}"
    if free and not calibrated:
        names = listed([t.name for t in free], 3)
        return "inconclusive", f"{names}: {free[0].detail}. If that is meant, declare calibrated."
    return "quantization", ""


def _weight(
    name: str, w: Array, q: Quantized, declared: Scheme | None, known: list[Scheme]
) -> tuple[QuantizedTensor, Quantized]:
    """With what should stand there if it is off. `known` collects the schemes found, to try them first."""
    x, values = np.atleast_1d(stored_floats(w)), floats_of(q).astype(float)
    q = q if q.ndim else cast(Quantized, q[None])
    loss = float(np.nan_to_num(np.linalg.norm(values - x.astype(float)) / np.linalg.norm(x.astype(float))))

    def judged(status: Any, detail: str, scheme: Scheme) -> tuple[QuantizedTensor, Any]:
        repair = scheme.quantize(w) if status == "off" else q
        return QuantizedTensor(name, str(q.element), status, detail, loss), repair

    if scheme := declared or q.scheme:
        result = check_quantizer(scheme, x, q)
        hint = f"; {result.convention} reproduces them" * bool(result.convention)
        return judged(*("off", result.reason + hint) if result.differing else ("right", str(scheme)), scheme)
    guesses = [*(own for own in known if own.element == q.element), *_guesses(q)]
    if far := int((~_nearest(x, q)).sum()):
        detail = f"{far:,} of {q.size:,} codes are not the nearest to BEFORE's weights, for their own scales"
        return judged("off", detail, Scheme(guesses[0], block=q.block))
    trials = Trials(x, q, [], {})
    found = next(filter(trials.reproduces, guesses), None)
    if found := found or next(filter(None, (conventions.search(own, trials) for own in _guesses(q))), None):
        known += [found] * (found not in known)
        return judged("right", str(found), found)
    if (q == w).all():
        return judged("right", "nothing is lost", guesses[0])
    return judged("calibrated", "the codes are the nearest, but no known rule gives the scales", guesses[0])


def _guesses(q: Quantized) -> list[Scheme]:
    """The named schemes with these codes and this kind of scale."""
    held = q.scales.dtype.name.replace("float8_e8m0fnu", "e8m0")
    named = [Scheme(name) for name, row in SCHEMES.items() if row["element"] == q.element.name]
    usual = held if held in CHOICES["scale_format"] and held != "e8m0" else "float32"
    plain = Scheme(
        q.element.name if isinstance(q.element, Integers) else "fp8", element=q.element, scale_format=usual
    )
    return list(dict.fromkeys([*(own for own in named if own.scale_format == held), plain]))


def _nearest(x: Any, q: Quantized) -> Any:
    """Where a code is the nearest, to within a few roundings of the quotient in the formats at hand."""
    wide = [Format.of(own) for own in (x.dtype, q.scales.dtype) if own.name in ("float16", "bfloat16")]
    u = max(own.unit_roundoff for own in (Format.of("float32"), *wide))
    zeros, offsets = (0 if part is None else q.spread(part.astype(float)) for part in (q.zeros, q.offsets))
    steps = (x.astype(float) / float(q.global_scale) - offsets) / q.spread(q.scales.astype(float))
    slack, element = 4 * u * (np.abs(steps) + np.abs(zeros)), q.element
    low, high = (
        np.clip(np.rint(end), element.least, element.largest)
        if isinstance(element, Integers)
        else round_floats(np.nan_to_num(end), element.variant(overflow="saturate")).astype(float)
        for end in (steps + zeros - slack, steps + zeros + slack)
    )
    return ((low <= q.codes.astype(float)) & (q.codes.astype(float) <= high)) | ~np.isfinite(steps)


def _bias(tensor: QuantizedTensor, constants: Any, steps: list[quantizers.Activation]) -> QuantizedTensor:
    """An int32 bias has the scale of its sum, so that it can be added to integers."""
    if (tensor.status, tensor.element) == ("calibrated", "int32"):
        own = constants[tensor.name].scales.ravel().astype(float)
        others = (q.scales.ravel().astype(float) for q in constants.values() if isinstance(q, Quantized))
        sums = (each.scale * scales for scales in others if scales.size == own.size for each in steps)
        if any(np.allclose(own, product, 2.0**-22, 0) for product in sums):
            return replace(tensor, status="right", detail="an input's scale times a weight's")
    return tensor


def _activation(each: quantizers.Activation, values: Any) -> QuantizedTensor:
    """`values` are those of the network without its quantizers."""
    steps = np.asarray(values, float) / each.divisor
    kept = np.clip(np.rint(steps), each.low, each.high)
    loss = float(np.nan_to_num(np.linalg.norm(kept - steps) / np.linalg.norm(steps)))
    clipped, used = (kept != np.rint(steps)).mean(), np.abs(kept).max(initial=0) / max(-each.low, each.high)
    status: Any = "right" if clipped <= CLIPPED and used >= USED else "calibrated"
    detail = (
        f"its stored range clips {clipped:.2%} of the values on these inputs, which reach {used:.0%} of it"
    )
    if each.scale != each.divisor or each.shift:
        status, detail = "off", "it is quantized and dequantized with different scales or zero points"
    return QuantizedTensor(each.input, f"{each.high - each.low + 1:,.0f} levels", status, detail, loss)
