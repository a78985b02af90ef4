"""Whether AFTER is the exact fold of BEFORE to within rounding, and where the difference comes from.

`equal` is proved. `rounding` says that every weight lies within a derived bound of the exact fold, and that
the bound could have been missed. `wrong` comes with an input on which the exact outputs are further apart
than rounding the rewritten weights puts them.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import chain

import numpy as np

from exact.arguments import whole_number
from exact.capture.sources import with_other_inputs
from exact.errors import ExactError, RunError
from exact.floats import Floats
from exact.formats import Format
from exact.nets.net import Net, in_tiles
from exact.quantization import Scheme
from exact.verify.diff import quantization
from exact.verify.diff.alignment import After
from exact.verify.diff.attempts import align
from exact.verify.diff.counterexamples import SLIGHT, beyond_noise, further_trials, off_the_path
from exact.verify.diff.first_difference import first_without_partner
from exact.verify.diff.inputs import Trials, drawn, given
from exact.verify.diff.noise import Noise
from exact.verify.diff.outputs import split
from exact.verify.diff.reasons import ELSEWHERE, notes_on, verdict_on
from exact.verify.diff.records import Diff
from exact.verify.diff.storage import Storage, real_constants, recipe_for
from exact.verify.equivalence import TIME_LIMIT, decide
from exact.verify.equivalence.boxes import over_box
from exact.verify.equivalence.pair import Pair
from exact.verify.equivalence.search import Search
from exact.verify.repeatable import repeatable


@repeatable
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
    scheme: str | Scheme | None = None,
    calibrated: bool = False,
) -> Diff:
    """Splits what a rewrite changed into algebra, weight rounding and evaluation rounding.

    The outputs are measured on `inputs`, which are drawn from `seed` if not given. `format` is the one that
    the fold was done in, by default each tensor's dtype in AFTER. `floats` runs both networks; by default
    each runs in its own format. `box`, as (lower, upper), adds the largest difference of two affine networks.
    If AFTER is quantized, its weights are held to `scheme`, or else to any known one; `calibrated` accepts
    scales that follow no rule.
    """
    seed = whole_number(seed, "seed")
    if box is not None and not (isinstance(box, tuple | list) and len(box) == 2):
        raise ExactError(f"box is {box!r}; give (lower, upper)")
    declared = None if format is None else Format.of(format)
    pair = Pair.of(before, after, input_shape, inputs)
    own = None if scheme is None else Scheme(scheme)
    over = over_box(pair.scores(), *box) if box else None
    fold = partial(_compare, declared=declared, floats=floats, seed=seed)

    def compare(pair: Pair) -> Diff:
        if (found := quantization.compare(pair, fold, own, calibrated, floats, seed)) is not None:
            return found
        if own or calibrated:
            raise ExactError("AFTER has no quantized weights of its own; leave out scheme and calibrated")
        return fold(pair)

    result = replace(compare(pair), box=over)
    if result.verdict == "wrong" or inputs is None:
        return result
    with np.errstate(all="ignore"), suppress(RunError):  # the code may refuse those values
        if (values := off_the_path(pair, seed)) is not None:
            elsewhere = with_other_inputs([before, after], inputs, values)
            other = compare(Pair.of(before, after, input_shape, elsewhere))
            if other.verdict == "wrong" or (result and not other):
                return replace(other, notes=(ELSEWHERE, *other.notes))
    return result


def _compare(whole: Pair, declared: Format | None, floats: str | Floats | None, seed: int) -> Diff:
    whole = replace(whole, a=in_tiles(whole.a), b=in_tiles(whole.b))
    pair = whole.scores()
    first = Floats.of(floats or recipe_for(pair.a)).restarted()
    second = Floats.of(floats or recipe_for(pair.b, declared)).restarted()
    with np.errstate(all="ignore"):
        trials = given(pair) if pair.example else drawn(pair, seed)
        storage = Storage(pair.a, pair.b, declared)
        outcome = align(pair, storage)
        found = outcome if isinstance(outcome, After) else None
        noise, repaired = _noise(pair, found, storage)
        parts, differ, undefined = None, False, ""
        try:
            parts, differ = split(*trials, repaired, (first, second))
        except ExactError as error:
            if pair.example:
                raise
            undefined = str(error)
            if (x := Search(pair, seed, TIME_LIMIT).common_input()) is not None:
                with suppress(ExactError):
                    parts, differ = split(*(trials := (pair, x)), repaired, (first, second))
        # An input that tells the networks apart saves the attempt at a proof.
        equal = not differ and bool(decide(pair, seed=seed, search=False))
        shown = None
        if not equal:
            more = further_trials(pair, repaired, seed, bool(found and found.earned), storage.narrow)
            shown = beyond_noise(whole, noise, chain([trials], more), seed)
        if shown and not pair.example and not _among(shown, trials):
            with suppress(ExactError):
                parts, _ = split(replace(pair, rows=shown[0].rows), shown[1], repaired, (first, second))
        near = max(64 * storage.main.unit_roundoff, SLIGHT)  # values that are so near pass for the same
        if found and found.earned and not (equal or shown) and found.before.conditions:
            outcome = Search(pair, seed, TIME_LIMIT).uneven_domains(near) or outcome
        node = ""
        if not equal and (isinstance(outcome, str) or (shown and outcome.clean)):
            own, x = shown or trials
            node = first_without_partner(own, x[:1], near, bool(shown))
        verdict, reason = verdict_on(outcome, equal, bool(shown), "" if parts else undefined, node)
        notes = notes_on(pair, outcome, storage, verdict, trials[0].rows)
    tensors = found.findings.results() if found and (found.clean or not equal) else ()
    witness = shown[0].shown(shown[1]) if shown else None
    return Diff(verdict, storage.main, tensors, parts, witness, reason, notes, first=node)


def _among(one: Trials, many: Trials) -> bool:
    return one[0].rows == many[0].rows and bool((many[1] == one[1]).all(axis=1).any())


def _noise(pair: Pair, found: After | None, storage: Storage) -> tuple[Noise, Net | None]:
    """With REPAIRED, if there is one."""
    clean = bool(found and found.clean)
    if found and not clean and (off := found.findings.repairs()):
        noise = Noise.of_repairs(off, storage)
        return noise, Net(pair.b.graph.with_constants(noise.repairs))
    folded = clean or len(real_constants(pair.a)) > len(storage.weights)
    return Noise.of_changes(pair.a, pair.b, storage, folded), pair.b if clean else None
