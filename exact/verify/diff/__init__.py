"""Whether AFTER is the exact fold of BEFORE to within rounding, and where the difference comes from.

`equal` is proved. `rounding` says that every weight lies within a derived bound of the exact fold. `wrong`
says that some do not, or that the networks do not line up and are far apart; it comes with an input on which
their exact outputs differ.
"""

from collections.abc import Sequence

import numpy as np

from exact.arguments import whole_number
from exact.errors import ExactError
from exact.floats import Floats
from exact.formats import Format
from exact.nets.net import Net
from exact.verify.diff.alignment import After
from exact.verify.diff.attempts import align
from exact.verify.diff.outputs import flat_inputs, split
from exact.verify.diff.records import Diff, Split, Verdict
from exact.verify.diff.storage import formats_of, recipe_for
from exact.verify.equivalence import decide
from exact.verify.equivalence.boxes import over_box
from exact.verify.equivalence.pair import Pair

FAR = 64
"""Networks that do not line up are `wrong` if they part by this many times what rounding does to them."""


def diff(
    before: object,
    after: object,
    inputs: object = None,
    *,
    format: str | Format | None = None,
    floats: str | Floats | None = None,
    box: tuple[object, object] | None = None,
    input_shape: Sequence[int] | None = None,
    seed: int = 0,
) -> Diff:
    """Splits what a rewrite changed into algebra, weight rounding and evaluation rounding.

    The `inputs` only serve to measure the outputs, and are drawn from `seed` if not given. `format` is the
    one that the fold was done in, by default AFTER's. `floats` runs both networks; by default each runs in
    its own format. `box`, as (lower, upper), adds the largest difference of two affine networks over it.
    """
    seed = whole_number(seed, "seed")
    if box is not None and not (isinstance(box, tuple | list) and len(box) == 2):
        raise ExactError(f"box is {box!r}; give (lower, upper)")
    pair = Pair.of(before, after, input_shape, inputs).scores()
    x, over = flat_inputs(pair, inputs, seed), over_box(pair, *box) if box else None
    with np.errstate(all="ignore"):
        (declared, used), notes = formats_of(pair.b), []
        if format is not None:
            used = Format.of(format)
        elif used != declared:
            notes.append(f"Every weight of AFTER fits {used}, so it is judged as that and not as {declared}.")
        first, second = (
            Floats.of(floats or recipe_for(own)).restarted() for own in (formats_of(pair.a)[1], used)
        )
        outcome = align(pair, used)
        found = outcome if isinstance(outcome, After) else None
        repaired, parts, row = _repaired(pair, found), None, None
        try:
            parts, row = split(pair, x, repaired, (first, second))
        except ExactError as error:
            if inputs is not None:
                raise
            notes.append(f"The outputs could not be measured on the inputs that were drawn: {error}.")
        # An input that tells the networks apart saves the attempt at a proof.
        proof = decide(pair, seed=seed, search=not (found and found.clean)) if row is None else None
        witness = pair.shown(x[row]) if proof is None else proof.counterexample
        if proof is not None and witness is not None and inputs is None:
            parts, _ = split(pair, flat_inputs(pair, witness, seed), repaired, (first, second))
    if found and (moves := " and ".join(["reordered"] * found.reordered + ["rescaled"] * found.rescale)):
        notes.append(f"Neurons or branches of AFTER are {moves}; each is compared with its partner.")
    verdict, reason = _verdict(outcome, witness is not None, parts, used)
    if proof:
        verdict, reason = "equal", ""
    tensors = found.findings.results() if found and (found.clean or not proof) else ()
    return Diff(
        verdict, used, tensors, parts, witness if verdict == "wrong" else None, reason, (*notes,), over
    )


def _repaired(pair: Pair, found: After | None) -> Net | None:
    if found and found.clean:
        return pair.b
    graph = found.findings.repaired() if found else None
    return None if graph is None else Net(graph)


def _verdict(outcome: After | str, differ: bool, parts: Split | None, format: Format) -> tuple[Verdict, str]:
    if isinstance(outcome, After):
        if outcome.clean:
            return "rounding", ""
        doubt = outcome.doubt if differ else "no input was found on which that shows"
        return ("inconclusive", f"Some weights are off, but {doubt}.") if doubt else ("wrong", "")
    reason = f"The layers do not line up: {outcome}."
    if parts is None or not differ:
        return "inconclusive", f"{reason} No input was found on which the outputs differ."
    noise = parts.evaluation_rounding.largest + format.unit_roundoff * parts.largest_output
    if parts.algebra.largest > min(FAR * noise, max(4 * noise, parts.largest_output / 4)):
        return "wrong", f"{reason} The outputs differ by far more than rounding moves them."
    return "inconclusive", f"{reason} The outputs differ, but rounding cannot be ruled out."
