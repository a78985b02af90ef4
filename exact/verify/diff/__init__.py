"""Whether AFTER is the exact fold of BEFORE to within rounding, and where the difference comes from.

`equal` is proved. `rounding` says that every weight lies within a derived bound of the exact fold, and that
the bound could have been missed. `wrong` comes with an input on which the exact outputs are further apart
than rounding the rewritten weights puts them.
"""

import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import chain

import numpy as np

from exact.arguments import whole_number
from exact.errors import ExactError
from exact.floats import Floats
from exact.formats import Format
from exact.nets.net import Net
from exact.rational import Array
from exact.verify.diff.alignment import After
from exact.verify.diff.attempts import align
from exact.verify.diff.inputs import DRAWN, drawn, given
from exact.verify.diff.noise import Noise
from exact.verify.diff.outputs import split
from exact.verify.diff.parting import first_without_partner
from exact.verify.diff.reasons import notes_on, verdict_on
from exact.verify.diff.records import Diff
from exact.verify.diff.storage import Storage, real_constants, recipe_for
from exact.verify.equivalence import TIME_LIMIT, decide
from exact.verify.equivalence.boxes import over_box
from exact.verify.equivalence.indices import Unsupported
from exact.verify.equivalence.pair import Pair
from exact.verify.equivalence.proving import normal_forms
from exact.verify.equivalence.search import Search

Trials = tuple[Pair, Array]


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

    The outputs are measured on `inputs`, which are drawn from `seed` if not given. `format` is the one that
    the fold was done in, by default each tensor's dtype in AFTER. `floats` runs both networks; by default
    each runs in its own format. `box`, as (lower, upper), adds the largest difference of two affine networks.
    """
    seed = whole_number(seed, "seed")
    if box is not None and not (isinstance(box, tuple | list) and len(box) == 2):
        raise ExactError(f"box is {box!r}; give (lower, upper)")
    declared = None if format is None else Format.of(format)
    whole = Pair.of(before, after, input_shape, inputs)
    pair = whole.scores()
    first, second = (
        Floats.of(floats or recipe_for(*side)).restarted() for side in ((pair.a,), (pair.b, declared))
    )
    over = over_box(pair, *box) if box else None
    with np.errstate(all="ignore"):
        trials = drawn(pair, seed) if inputs is None else given(pair)
        storage = Storage(pair.a, pair.b, declared)
        outcome = align(pair, storage)
        found = outcome if isinstance(outcome, After) else None
        repaired, parts, differ, undefined = _repaired(pair, found), None, False, ""
        try:
            parts, differ = split(*trials, repaired, (first, second))
        except ExactError as error:
            if inputs is not None:
                raise
            undefined = str(error)
            if (x := Search(pair, seed, TIME_LIMIT).common_input()) is not None:
                with suppress(ExactError):
                    parts, differ = split(*(trials := (pair, x)), repaired, (first, second))
        # An input that tells the networks apart saves the attempt at a proof.
        equal = not differ and bool(decide(pair, seed=seed, search=False))
        shown = None
        if not equal:
            further = _further(pair, repaired, seed, inputs is not None, bool(found and found.earned))
            shown = _beyond_noise(
                whole, _noise(pair, found, repaired, storage), chain([trials], further), seed
            )
        if shown and inputs is None and not _among(shown, trials):
            with suppress(ExactError):
                parts, _ = split(replace(pair, rows=shown[0].rows), shown[1], repaired, (first, second))
        if found and found.earned and not (equal or shown) and found.before.demands:
            outcome = Search(pair, seed, TIME_LIMIT).uneven_domains() or outcome
        node = ""
        if not equal and (isinstance(outcome, str) or (shown and outcome.clean)):
            own, x = shown or trials
            node = first_without_partner(own, x[:1], storage.main.unit_roundoff, bool(shown))
        verdict, reason = verdict_on(outcome, equal, bool(shown), "" if parts else undefined, node)
        notes = notes_on(pair, outcome, storage, verdict, trials[0].rows)
    tensors = found.findings.results() if found and (found.clean or not equal) else ()
    witness = shown[0].shown(shown[1]) if shown else None
    return Diff(verdict, storage.main, tensors, parts, witness, reason, notes, over, first=node)


def _beyond_noise(whole: Pair, noise: Noise, trials: Iterable[Trials], seed: int) -> Trials | None:
    """One input that shows more than rounding. Labels count as they are, since other scores may give them."""
    for own, x in trials:
        pair, parts = replace(whole, rows=own.rows), [x]
        for part in parts:
            try:
                if (row := noise.exceeded(pair, part, seed)) is not None:
                    return pair, part[row : row + 1]
            except ExactError:  # the networks do not both take these, but they may take some
                parts += [part[i : i + 1] for i in range(min(len(part), DRAWN)) if len(part) > 1]
    return None


def _among(one: Trials, many: Trials) -> bool:
    return one[0].rows == many[0].rows and bool((many[1] == one[1]).all(axis=1).any())


def _repaired(pair: Pair, found: After | None) -> Net | None:
    if found and found.clean:
        return pair.b
    graph = found.findings.repaired() if found else None
    return None if graph is None else Net(graph)


def _noise(pair: Pair, found: After | None, repaired: Net | None, storage: Storage) -> Noise:
    if found and repaired and not found.clean:
        return Noise.of_repairs(repaired, pair.b, found.findings.bounds_where_off(), storage)
    folded = bool(found and found.clean) or len(real_constants(pair.a)) > len(storage.weights)
    return Noise.of_changes(pair.a, pair.b, storage, folded)


def _further(
    pair: Pair, repaired: Net | None, seed: int, own_inputs: bool, weights_hold: bool
) -> Iterator[Trials]:
    """Other inputs to try: what the comparison of weights cannot see, and what would show its findings."""
    if own_inputs:
        yield drawn(pair, seed)
    for other in pair.other_sizes():
        yield drawn(other, seed)
    if not weights_hold:
        # Against REPAIRED, only the weights that are off can tell the networks apart.
        own, forms = replace(pair, a=repaired if repaired and repaired is not pair.b else pair.a), None
        with suppress(Unsupported):
            forms = normal_forms(own, time.monotonic() + TIME_LIMIT / 2)
        if not (forms and forms.equal) and (witness := Search(own, seed, TIME_LIMIT / 2).find(forms)):
            yield pair, witness.x.reshape(1, -1)
