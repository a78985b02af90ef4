"""Whether two networks are the same function over the reals.

`proved` means that their normal forms are equal, in exact arithmetic, so that they agree wherever both are
defined; that there are such inputs; and that they take the same steps that may be undefined. `refuted` means
that an input was found on which their exact outputs differ. Small networks that this leaves open go to
`prove`. Nothing else is claimed: the rest is `unknown`.
"""

import time
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import chain

import numpy as np

from exact.arguments import checked_time_limit, whole_number
from exact.arithmetic import Value
from exact.formats import Format
from exact.nets.operators.operands import is_discrete
from exact.rational import bounds
from exact.symbolic import Proof, ProofStep
from exact.verify.equivalence.by_algebra import by_algebra
from exact.verify.equivalence.indices import Unsupported
from exact.verify.equivalence.pair import Pair
from exact.verify.equivalence.proving import Forms, normal_forms
from exact.verify.equivalence.search import Search, difference
from exact.verify.equivalence.tape import Call, Greatest, Linear

TIME_LIMIT = 120.0


def equivalent(
    a: object,
    b: object,
    *,
    input_shape: Sequence[int] | None = None,
    example: object = None,
    time_limit: float = TIME_LIMIT,
    seed: int = 0,
) -> Proof:
    """Proves that two networks are the same function, or finds an input on which they differ.

    `input_shape` is one input's, without the batch axis, for models that leave it open; or `example`, an
    input, settles the sizes. `time_limit`, in seconds, is checked between steps.
    """
    time_limit, seed = checked_time_limit(time_limit), whole_number(seed, "seed")
    return decide(Pair.of(a, b, input_shape, example), time_limit, seed)


def decide(pair: Pair, time_limit: float = TIME_LIMIT, seed: int = 0, search: bool = True) -> Proof:
    deadline = time.monotonic() + time_limit
    kind = "input" if pair.integers else "real input"
    statement = f"The two networks give the same outputs for every {kind} of shape {pair.shape_text}."
    proof = partial(Proof, name="equivalent", statement=statement)
    forms, sizes = None, [pair]
    obstacle = "their normal forms differ; they may still be equal by an identity that the form lacks"
    try:
        forms = normal_forms(pair.scores(), deadline - time_limit / 4)
    except Unsupported as why:
        obstacle = f"there is no normal form: {why}"
    if forms and forms.equal:
        obstacle = _short_of_proof(pair, forms, Search(pair, seed, deadline - time.monotonic()))
        if not obstacle:
            return proof(status="proved", steps=_steps(forms), conditions=_assumptions(pair, forms))
        sizes = [pair] if pair.integers else []  # at this size, only other integers can tell them apart
    tried = 0
    for own in chain(sizes, pair.other_sizes()) if search else ():
        finder = Search(own, seed, deadline - time.monotonic())
        if found := finder.find(forms) if own is pair else finder.spot_check():
            output = pair.a.graph.outputs[found.output]
            place = f"element {found.element} of output {output}"
            step = ProofStep(f"On the counterexample, {place} differs, in exact arithmetic.")
            x, reason = own.shown(found.x), _if_slight(pair, *found.sides)
            return proof(status="refuted", steps=(step,), counterexample=x, sides=found.sides, reason=reason)
        tried += finder.tried
    if search and (found_by_algebra := by_algebra(pair, deadline - time.monotonic(), seed)) is not None:
        return replace(
            found_by_algebra, name="equivalent", statement=statement, conditions=_assumptions(pair)
        )
    lead = f"None of {tried:,} inputs" if tried else "Nothing"
    return proof(status="unknown", reason=f"{lead} tells the networks apart, but {obstacle}.")


def _short_of_proof(pair: Pair, forms: Forms, search: Search) -> str:
    """Why equal normal forms prove too little, if they do."""
    if pair.mixes:
        return (
            f"they are proved equal only on batches of {pair.rows}, and may mix the rows of a batch; "
            "give it a fixed size"
        )
    if pair.masks:
        return f"they are proved equal for only one value of {', '.join(pair.masks)}; exact.diff tries more"
    if uneven := sorted({function for function, _ in forms.conditions[0] ^ forms.conditions[1]}):
        return f"one may be undefined where the other is not, through a {' or '.join(uneven)} step of its own"
    tests = {node.op for net in pair.nets for node in net.graph.nodes} & {"IsInf", "IsNaN"}
    if forms.conditions[0] and tests:  # a normal form takes every value to be finite
        return f"{min(tests)} may see the result of a step that is undefined"
    if forms.conditions[0] and search.common_input() is None:
        return "no input was found at which they are defined"
    return search.uneven_domains() if forms.conditions[0] else ""


def _if_slight(pair: Pair, a: Value, b: Value) -> str:
    """Says so if the outputs on a counterexample are only some roundings apart."""
    if is_discrete(a) or is_discrete(b):
        return ""
    dtypes = {getattr(x, "stored", None) for net in pair.nets for x in net.graph.constants.values()}
    formats = [Format.of("float64" if dtype is None else dtype) for dtype in dtypes]
    coarsest = min(formats, key=lambda format: format.precision, default=Format.of("float64"))
    gap, size = (np.abs(y).max() for y in (difference(a, b), bounds(a)[0].round("float64")))
    if not 0 < gap < min(64 * coarsest.unit_roundoff, 1 / 32) * size:
        return ""
    return (
        f"The exact outputs differ by only {gap:.2g} there, and reach {size:.2g}. Rounding a folded weight "
        f"or a fused scale to {coarsest} is enough for that; exact.diff tells whether rounding is all."
    )


def _steps(forms: Forms) -> tuple[ProofStep, ...]:
    sums, maxima, calls = (
        sum(len(step.atoms) for step in forms.atoms.tape if isinstance(step, kind))
        for kind in (Linear, Greatest, Call)
    )
    affine = f"Layout steps are absorbed and affine steps multiplied out, exactly: {sums:,} distinct sums."
    pools = f"ReLUs and pools are matched up to order and positive scale: {maxima:,} distinct maxima."
    rule = "max(s·a, s·b) = s·max(b, a) for s > 0", r"\max(sa, sb) = s\,\max(b, a) \quad (s > 0)"
    others = f"Other functions are matched where their operands are equal: {calls:,} distinct values."
    return (
        ProofStep(affine),
        *([ProofStep(pools, *rule)] if maxima else []),
        *([ProofStep(others)] if calls else []),
        ProofStep(f"Each of the {len(forms.a):,} outputs has the same normal form in both networks."),
    )


def _assumptions(pair: Pair, forms: Forms | None = None) -> tuple[str, ...]:
    applies = {
        "both networks are defined at the input": forms and forms.conditions[0],
        f"the input has shape {pair.shape_text}, though the networks take other sizes": pair.open,
        "each token has a row in the tables that it is looked up in": pair.integers,
        "a cast between float types changes no value": pair.casts,
    }
    return tuple(condition for condition, needed in applies.items() if needed)
