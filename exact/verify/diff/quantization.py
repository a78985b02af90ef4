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
from exact.formats import round_floats
from exact.formats.integers import Integers, element_of
from exact.nets.net import Net, in_tiles
from exact.quantization import Quantized, Scheme
from exact.quantization.quantizer import floats_of as stored_floats
from exact.quantization.quantizer import rounder
from exact.quantization.settings import CHOICES, SCHEMES
from exact.rational import Array
from exact.threads import tiles
from exact.verify.diff import quantizers
from exact.verify.diff.inputs import drawn, given
from exact.verify.diff.outputs import split
from exact.verify.diff.records import Diff, QuantizedTensor, Verdict
from exact.verify.diff.storage import real_constants, recipe_for
from exact.verify.equivalence.pair import Pair
from exact.verify.quantizers import check_quantizer, conventions, erased
from exact.verify.quantizers.trials import Trials

CLIPPED, USED = 0.01, 1 / 8
"""A stored range suits an activation if it clips no more of the values, and they reach that much of it."""
LOST = 0.5
"""Scales that lose this share of a tensor are not taken on trust."""
DECLARE = "pass calibrated=True (--calibrated)"
DYNAMIC = "DynamicQuantizeLinear takes its range from the whole batch, so each row depends on the others."


@np.errstate(all="ignore")
def compare(
    whole: Pair, fold: Callable[[Pair], Diff], scheme: Scheme | None, calibrated: bool, floats: Any, seed: int
) -> Diff | None:
    """None if AFTER quantizes nothing that BEFORE does not. `fold` compares two unquantized networks."""
    before, after, dynamic = whole.a.graph, whole.b.graph, list[str]()
    if not (rounds := quantizers.counts(before, "Round")):
        after, dynamic = quantizers.without_dynamic(after)
    partners = quantizers.originals(whole.a, after)
    same_products = quantizers.integer_products(after) <= quantizers.integer_products(before)
    saturates = all(quantizers.counts(after, op) > quantizers.counts(before, op) for op in ("Round", "Clip"))
    if not partners and same_products and not saturates:
        return None
    weights = {name: w for name, w in partners.items() if w is not None}
    steps = [] if rounds else quantizers.activations(after)
    plain = Net(quantizers.restored(before, after, weights, steps))
    pair = replace(whole, a=in_tiles(whole.a), b=_in_tiles(whole.b)).scores()
    trials = given(pair) if pair.example else drawn(pair, seed)
    recipe = Floats.of(floats or recipe_for(whole.a)).restarted()

    judged, repairs, known = [], dict[str, Quantized](), list[Scheme]()
    for name, w in weights.items():
        declared = scheme if w.ndim > 1 else None
        tensor, repair = _weight(name, w, after.constants[name], declared, calibrated, known)
        judged.append(_bias(tensor, after.constants, steps))
        repairs |= {name: repair} if tensor.status == "off" else {}
    values = plain.trace(trials[0].fed(plain, trials[1]), recipe) if steps or dynamic else {}
    judged += [
        _activation(s, values[s.output], s.input in after.constants) for s in steps if s.output in values
    ]
    for name in dynamic:
        loss = _loss(Scheme("uint8").quantize(values[name]), values[name])
        judged.append(QuantizedTensor(name, "uint8", "right", "DynamicQuantizeLinear", loss))

    obstacle = ""
    if lone := [name for name in partners if name not in weights]:
        obstacle = f"BEFORE has no tensor of the shape of {listed(lone)}"
    elif quantizers.counts(plain.graph, "Round") > rounds:
        obstacle = "AFTER has integer products, or quantizers of floats or by channel"
    elif calibrated and repairs:
        obstacle = f"the codes of {listed(list(repairs), 3)} are not the nearest, as after GPTQ or AWQ"
    rest = None if obstacle else fold(replace(whole, b=plain))
    folded = not rest and len(real_constants(plain)) < len(real_constants(whole.a)) and bool(repairs)
    ours, theirs = (quantizers.counts(graph, "Relu", "Clip") for graph in (plain.graph, before))
    if folded:
        obstacle = "AFTER seems to be folded as well as quantized; compare one step at a time"
    elif steps and not rest and ours < theirs:
        obstacle = "AFTER has fewer Relus or Clips, whose work its quantizers may be doing"
    blamed = [t for t in judged if not (folded or (calibrated and t.name in repairs))]
    verdict, reason = _verdict(blamed, rest, obstacle, calibrated)
    reason += f" If it was moved on purpose, {DECLARE}." * (bool(repairs) and verdict == "wrong")

    def scored(net: Net) -> Net:
        return replace(whole, b=_in_tiles(net)).scores().b

    repaired = scored(Net(after.with_constants(repairs))) if repairs else pair.b
    off = {tensor.name for tensor in judged if tensor.status == "off"}
    repairable = not obstacle and not (off if dynamic else off - repairs.keys())
    parts = None
    with suppress(*() if pair.example else (ExactError,)):
        base = None if rest or not repairable else scored(plain)
        parts, _ = split(*trials, repaired if repairable else None, (recipe, recipe), base)
    shown = Diff(verdict, recipe.format, (), None) if rest is None or obstacle else rest
    notes = (DYNAMIC, *shown.notes) if dynamic and whole.mixes else shown.notes
    return replace(shown, verdict=verdict, split=parts, reason=reason, notes=notes, quantized=tuple(judged))


def _in_tiles(net: Net) -> Net:
    constants = net.graph.constants.items()
    large = {name: q.tiled() for name, q in constants if isinstance(q, Quantized) and tiles(q.shape)[1:]}
    return in_tiles(Net(net.graph.with_constants(large)) if large and type(net) is Net else net)


def _verdict(
    judged: list[QuantizedTensor], rest: Diff | None, obstacle: str, calibrated: bool
) -> tuple[Verdict, str]:
    off, free = ([t for t in judged if t.status == status] for status in ("off", "calibrated"))
    if off:
        return "wrong", f"{listed([t.name for t in off], 3)}: {off[0].detail}."
    if rest is None or obstacle:
        return "inconclusive", f"The difference is measured, but not accounted for: {obstacle}."
    if not rest:
        return rest.verdict, f"Apart from quantizing, AFTER is not shown to be BEFORE's fold. {rest.reason}"
    if free and not calibrated:
        names = listed([t.name for t in free], 3)
        return "inconclusive", f"{names}: {free[0].detail}. If that is meant, {DECLARE}."
    if lost := [t.name for t in free if t.loss >= LOST]:
        return "inconclusive", f"{listed(lost, 3)}: half of it or more is lost; check its scales."
    return "quantization", ""


def _loss(values: Any, x: Any) -> float:
    errors = sizes = np.float64(0)
    for rows in tiles(x.shape):
        ours, theirs = (np.asarray(each[rows], float) for each in (values, x))
        errors = np.hypot(errors, np.linalg.norm(ours - theirs))
        sizes = np.hypot(sizes, np.linalg.norm(theirs))
    return float(np.nan_to_num(errors / sizes))


def _weight(
    name: str, w: Array, q: Quantized, declared: Scheme | None, calibrated: bool, known: list[Scheme]
) -> tuple[QuantizedTensor, Quantized]:
    """With what should stand there if it is off. `known` collects the schemes found, to try them first."""
    floats = w.floats if w.stored == np.float32 else None
    x, loss = np.atleast_1d(stored_floats(w) if floats is None else floats), _loss(q, w)
    q = q if q.ndim else cast(Quantized, q[None])

    def judged(status: Any, detail: str, scheme: Scheme) -> tuple[QuantizedTensor, Any]:
        repair = scheme.quantize(w) if status == "off" else q
        return QuantizedTensor(name, str(q.element), status, detail, loss), repair

    if scheme := declared or q.scheme:
        if not (result := check_quantizer(scheme, x, q)).differing:
            return judged("right", str(scheme), scheme)
        if calibrated and any(cause.startswith("calibrated") for cause in result.causes) and not erased(x, q):
            return judged("calibrated", f"{scheme}, with scales of its own", scheme)
        hint = f"; {result.convention} reproduces them" * bool(result.convention)
        return judged("off", result.reason + hint, scheme)
    guesses = [*known, *(kin := _guesses(q))]
    trials, usual = Trials(x, q, [], {}), Scheme(kin[0], block=q.block)
    if not (found := next(filter(trials.reproduces, guesses), None)):
        if lost := erased(x, q):  # any scheme whose scales underflow would fit
            return judged("off", f"{lost:,} of {q.size:,} weights are lost to a scale of zero", usual)
        searched = filter(None, (conventions.search(own, trials) for own in kin))
        found = next((own for own in searched if own.rounding.startswith(("nearest", "add"))), None)
    if found:
        known += [found] * (found not in known)
        return judged("right", str(found), found)
    parts = [(x, q)] if len(tiles(q.shape)) == 1 else [(x[rows], q[rows]) for rows in tiles(q.shape)]
    if far := int(np.sum([_not_nearest(*part) for part in parts], axis=0).min()):
        detail = f"{far:,} of {q.size:,} codes are not the nearest to BEFORE's weights, for their own scales"
        return judged("off", detail, usual)
    if not (q != w).any():
        return judged("right", "nothing is lost", usual)
    return judged("calibrated", "the codes are the nearest, but no known rule gives the scales", usual)


def _guesses(q: Quantized) -> list[Scheme]:
    """The named schemes with these codes and this kind of scale."""
    held = q.scales.dtype.name.replace("float8_e8m0fnu", "e8m0")
    named = [Scheme(name) for name, row in SCHEMES.items() if row["element"] == q.element.name]
    usual = held if held in CHOICES["scale_format"] and held != "e8m0" else "float32"
    family = q.element.name if isinstance(q.element, Integers) else "fp8"
    plain = Scheme(family, element=q.element, scale_format=usual)
    found = [*(own for own in named if own.scale_format == held or q.global_scale != 1), plain]
    if isinstance(q.element, Integers):  # narrow codes are often held in a wider dtype
        ends, bits = (int(q.codes.min()), int(q.codes.max())), q.element.bits
        narrow: Any = (element_of(f"{u}int{n}") for n in (2, 3, 4, 8) if n < bits for u in ("", "u"))
        fitting = [own for own in narrow if own.least <= ends[0] and ends[1] <= own.largest]
        found += [Scheme(own.name, scale_format=usual) for own in fitting[:1]]
    return list(dict.fromkeys(found))


def _not_nearest(x: Any, q: Any) -> list[int]:
    """How many codes are not the nearest, for each way to divide. One way has to serve them all."""
    zeros, offsets = (0 if part is None else q.spread(part.astype(float)) for part in (q.zeros, q.offsets))
    values, scales = x.astype(float) / float(q.global_scale) - offsets, q.spread(q.scales.astype(float))
    element, codes, steps = q.element, q.codes.astype(float), values / scales

    def count(places: Any, slack: Any = 0) -> int:
        slack = slack + 2.0**-22 * (np.abs(steps) + np.abs(zeros))  # four roundings in float32
        low, high = (
            np.clip(np.rint(end), element.least, element.largest)
            if isinstance(element, Integers)
            else round_floats(np.nan_to_num(end), element.variant(overflow="saturate")).astype(float)
            for end in (places - slack, places + slack)
        )
        return int((~((low <= codes) & (codes <= high)) & (scales != 0)).sum())

    counts = [count(steps + zeros)]
    for dtype in sorted({x.dtype.name, q.scales.dtype.name} & {"float16", "bfloat16"}):
        narrow = rounder(dtype)
        for own in narrow(steps), narrow(values * narrow(1 / scales)):
            counts += [count(own + zeros), count(narrow(own + zeros))]
        if dtype == q.scales.dtype.name:  # the codes may come from the scale before it was rounded
            gaps = np.spacing(np.abs(q.scales)).astype(float) / np.abs(q.scales.astype(float))
            counts.append(count(steps + zeros, np.abs(steps) * q.spread(gaps) / 2))
    return counts


def _bias(tensor: QuantizedTensor, constants: Any, steps: list[quantizers.Activation]) -> QuantizedTensor:
    """An int32 bias has the scale of its sum, so that it can be added to integers."""
    if (tensor.status, tensor.element) == ("calibrated", "int32"):
        own = constants[tensor.name].scales.ravel().astype(float)
        others = (q.scales.ravel().astype(float) for q in constants.values() if isinstance(q, Quantized))
        sums = (each.scale * scales for scales in others if scales.size == own.size for each in steps)
        if any(np.allclose(own, product, 2.0**-22, 0) for product in sums):
            return replace(tensor, status="right", detail="an input's scale times a weight's")
    return tensor


def _activation(each: quantizers.Activation, values: Any, stored: bool) -> QuantizedTensor:
    """`values` are those of the network without its quantizers. A range says too little of stored weights."""
    steps = np.asarray(values, float) / each.divisor
    kept = np.clip(np.rint(steps), each.low, each.high)
    loss = _loss(kept, steps)
    clipped, used = (kept != np.rint(steps)).mean(), np.abs(kept).max(initial=0) / max(-each.low, each.high)
    status: Any = "right" if clipped <= CLIPPED and used >= USED and not stored else "calibrated"
    detail = (
        f"its stored range clips {clipped:.2%} of the values on these inputs, which reach {used:.0%} of it"
    )
    if each.scale != each.divisor or each.shift:
        status, detail = "off", "it is quantized and dequantized with different scales or zero points"
    return QuantizedTensor(each.input, f"{each.high - each.low + 1:,.0f} levels", status, detail, loss)
