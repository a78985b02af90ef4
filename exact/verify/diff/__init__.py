"""Whether AFTER is the exact fold of BEFORE to within rounding, and where the difference comes from.

`equal` is proved. `rounding` says that every weight lies within a derived bound of the exact fold. `wrong` says
that some do not, or that the networks do not line up and are far apart; it comes with an input on which their
exact outputs differ.
"""

from collections.abc import Sequence

import numpy as np

from exact.errors import ExactError
from exact.floats import Floats
from exact.formats import Format
from exact.nets.net import Net
from exact.verify.diff.alignment import After
from exact.verify.diff.attempts import align
from exact.verify.diff.outputs import flat_inputs, split
from exact.verify.diff.records import Diff, Split, Verdict
from exact.verify.diff.storage import formats_of, recipe_for
from exact.verify.equivalence import check_seed, decide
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
    """Splits the difference between a network and its rewrite into algebra, weight rounding and evaluation rounding.

    Each is a Net, a Layer, a torch module or the path of a model. The weights are compared whatever the
    `inputs`, which only serve to measure the outputs and are drawn from `seed` if not given. `format` is the one
    that the fold was done in, by default AFTER's. `floats` runs both networks; by default each runs in its own
    format. `box`, as (lower, upper), adds the largest difference of two affine networks over it.
    """
    check_seed(seed)
    if box is not None and not (isinstance(box, tuple | list) and len(box) == 2):
        raise ExactError(f"box is {box!r}; give (lower, upper)")
    whole = Pair.of(before, after, input_shape, inputs)
    pair = whole.scores()
    x, over = flat_inputs(pair, inputs, seed), over_box(pair, *box) if box else None
    with np.errstate(all="ignore"):
        (declared, used), notes = formats_of(pair.b), []
        if format is not None:
            used = Format.of(format)
        elif used != declared:
            notes.append(
                f"Every weight of AFTER fits {used}, so it is judged as {used} rather than as {declared}."
            )
        own = formats_of(pair.a)[1], used
        recipes = [recipe_for(each) if floats is None else Floats.of(floats) for each in own]
        outcome = align(pair, used)
        found, obstacle = (None, outcome) if isinstance(outcome, str) else (outcome, "")
        graph = found.findings.repaired() if found else None
        repaired = pair.b if found and found.clean else graph and Net(graph)
        try:
            parts, row = split(pair, x, repaired, (recipes[0], recipes[1]))
        except ExactError as error:
            if inputs is not None or found is None:
                raise
            parts, row = None, None
            notes.append(f"The outputs were not measured, since on the inputs drawn {error}.")
    if found and (moves := ["reordered"] * found.reordered + ["rescaled"] * found.rescale):
        notes.append(f"AFTER's neurons are {' and '.join(moves)}; each is compared with its partner.")
    # An input that tells the networks apart saves the attempt at a proof.
    proof = decide(pair, seed=seed) if row is None else None
    witness = pair.shown(x[row]) if proof is None else proof.counterexample
    verdict, reason = _verdict(found, obstacle, bool(proof), witness is not None, parts, used)
    tensors = found.findings.results() if found and (found.clean or verdict != "equal") else ()
    return Diff(
        verdict, used, tensors, parts, witness if verdict == "wrong" else None, reason, tuple(notes), over
    )


def _verdict(
    found: After | None, obstacle: str, proved: bool, differ: bool, parts: Split | None, format: Format
) -> tuple[Verdict, str]:
    if proved:
        return "equal", ""
    if found is not None and found.clean:
        return "rounding", ""
    if found is not None:
        if differ:
            return "wrong", ""
        return "inconclusive", "Some weights are off, but no input was found on which that shows."
    reason = f"The layers do not line up: {obstacle}."
    if parts is None or not differ:
        return "inconclusive", f"{reason} No input was found on which the outputs differ."
    noise = parts.evaluation_rounding.largest + format.unit_roundoff * parts.largest_output
    if parts.algebra.largest > min(FAR * noise, max(4 * noise, parts.largest_output / 4)):
        return "wrong", f"{reason} The outputs differ by far more than rounding moves them."
    return "inconclusive", f"{reason} The outputs differ, but by little enough that it may be rounding."
