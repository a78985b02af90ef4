"""Whether two networks are the same function over the reals.

`proved` means that their normal forms are equal, in exact arithmetic. `refuted` means that an input was found
on which their exact outputs differ. Nothing else is claimed: the rest is `unknown`.
"""

import time
from collections.abc import Sequence

from exact.arguments import checked_time_limit, whole_number
from exact.functions import FUNCTIONS
from exact.functions.record import Span
from exact.symbolic import Proof, ProofStep
from exact.verify.equivalence.indices import Unsupported
from exact.verify.equivalence.pair import Pair
from exact.verify.equivalence.proving import Forms, normal_forms
from exact.verify.equivalence.search import Search
from exact.verify.equivalence.tape import Call, Greatest, Linear

TIME_LIMIT = 120.0


def equivalent(
    a: object,
    b: object,
    *,
    input_shape: Sequence[int] | None = None,
    time_limit: float = TIME_LIMIT,
    seed: int = 0,
) -> Proof:
    """Proves that two networks are the same function, or finds an input on which they differ.

    `input_shape` is one input's, without the batch axis, for models that leave it open. `time_limit`, in
    seconds, is checked between steps.
    """
    time_limit, seed = checked_time_limit(time_limit), whole_number(seed, "seed")
    return decide(Pair.of(a, b, input_shape), time_limit, seed)


def decide(pair: Pair, time_limit: float = TIME_LIMIT, seed: int = 0, search: bool = True) -> Proof:
    start = time.monotonic()
    shapes = " and ".join(map(str, pair.shapes.values()))
    name, statement = (
        "equivalent",
        f"The two networks give the same outputs for every real input of shape {shapes}.",
    )
    forms, obstacle = (
        None,
        "their normal forms differ; they may still be equal by an identity that the form lacks",
    )
    try:
        forms = normal_forms(pair.scores(), start + 0.75 * time_limit)
    except Unsupported as why:
        obstacle = f"there is no normal form: {why}"
    if forms and forms.equal and pair.rows == 1:
        return Proof(
            status="proved",
            name=name,
            statement=statement,
            steps=_steps(forms),
            conditions=_conditions(forms),
        )
    if forms and forms.equal:
        reason = "They are equal on batches of 2, but may mix the rows of a batch; give it a fixed size."
        return Proof(status="unknown", name=name, statement=statement, reason=reason)
    finder = Search(pair, seed, start + time_limit)
    if search and (found := finder.find(forms)):
        output = pair.a.graph.outputs[found.output]
        step = ProofStep(
            f"On the counterexample, element {found.element} of output {output} differs, in exact arithmetic."
        )
        return Proof(
            status="refuted",
            name=name,
            statement=statement,
            steps=(step,),
            counterexample=pair.shown(found.x),
            sides=found.sides,
        )
    reason = f"None of {finder.tried:,} inputs tells the networks apart, but {obstacle}."
    return Proof(status="unknown", name=name, statement=statement, reason=reason)


def _steps(forms: Forms) -> tuple[ProofStep, ...]:
    sums, maxima, others = (
        sum(len(step.atoms) for step in forms.atoms.tape if isinstance(step, kind))
        for kind in (Linear, Greatest, Call)
    )
    steps = [
        ProofStep(
            f"Layout steps are absorbed and affine steps multiplied out, exactly: {sums:,} distinct sums."
        )
    ]
    if maxima:
        steps.append(
            ProofStep(
                f"ReLUs and pools are matched up to order and positive scale: {maxima:,} distinct maxima.",
                "max(s·a, s·b) = s·max(b, a) for s > 0",
                r"\max(sa, sb) = s\,\max(b, a) \quad (s > 0)",
            )
        )
    if others:
        steps.append(
            ProofStep(
                f"Other functions are matched where their operands are equal: {others:,} distinct values."
            )
        )
    return (
        *steps,
        ProofStep(f"Each of the {len(forms.a):,} outputs has the same normal form in both networks."),
    )


def _conditions(forms: Forms) -> tuple[str, ...]:
    partial = {
        "divide",
        "power",
        *(name for name, function in FUNCTIONS.items() if function.domain != Span()),
    }
    if any(isinstance(step, Call) and step.function in partial for step in forms.atoms.tape):
        return ("both networks are defined at the input",)
    return ()
