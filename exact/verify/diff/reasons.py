"""The verdict, and the sentences that go with it."""

from exact.verify.diff.alignment import After
from exact.verify.diff.attempts import align
from exact.verify.diff.quantizers import is_quantized
from exact.verify.diff.records import Verdict
from exact.verify.diff.storage import Storage
from exact.verify.equivalence.pair import Pair

FAR = "The outputs differ by more than rounding the weights moves them."
ELSEWHERE = "This is on drawn inputs, for which the code takes another path than for the ones given."
NEAR = "no input was found on which the outputs differ by more than rounding"


def verdict_on(
    outcome: After | str, equal: bool, far: bool, undefined: str, node: str
) -> tuple[Verdict, str]:
    """`far` says that an input shows more than rounding. `undefined` says why no output could be measured."""
    if equal:
        return "equal", ""
    if undefined and not far:
        return "inconclusive", f"No input was found on which both networks give outputs: {undefined}."
    place = f"The first node of AFTER whose value has no partner in BEFORE is {node}. " * bool(node)
    if isinstance(outcome, str):
        reason = f"{place}The layers do not line up: {outcome}."
        return ("wrong", f"{reason} {FAR}") if far else ("inconclusive", f"{reason} But {NEAR}.")
    if far:
        return "wrong", place + FAR if outcome.clean else ""
    if outcome.earned:
        return "rounding", ""
    if outcome.clean:
        return "inconclusive", f"No weight is outside its bound, but {outcome.unearned}."
    return "inconclusive", f"Some weights are off, but {outcome.doubt or NEAR}."


def notes_on(
    pair: Pair, outcome: After | str, storage: Storage, verdict: Verdict, rows: int
) -> tuple[str, ...]:
    """`rows` is the size of the batch on which the outputs were measured."""
    notes, found = [], outcome if isinstance(outcome, After) else None
    if found and (moves := " and ".join(["reordered"] * found.reordered + ["rescaled"] * found.rescale)):
        notes.append(f"Neurons or branches of AFTER are {moves}; each is compared with its partner.")
    if verdict in ("wrong", "inconclusive"):
        if is_quantized(pair.a) and not is_quantized(pair.b):
            notes.append("BEFORE is quantized and AFTER is not. If AFTER is the original, give it first.")
        if found and (narrow := storage.narrower(found.findings.blamed)):
            lenient = align(pair, Storage(pair.a, pair.b, narrow))
            if isinstance(lenient, After) and lenient.earned:
                notes.append(
                    f"The tensors that are off hold only {narrow} values, and are within {narrow} rounding. "
                    f'If that was meant, declare it with format="{narrow}" (--format {narrow}).'
                )
        return tuple(notes)
    if found and found.before.atoms.ranked:
        notes.append("The networks rank values to choose a route. Weights off the two compared are equal.")
    if pair.guarded:
        notes.append("Python read a value or the batch size; weights are compared on the path that it took.")
    if pair.casts:
        notes.append("Casts between float types inside the networks count as evaluation rounding.")
    if pair.open:
        notes.append(f"This is for inputs of shape {pair.shape_text}; they may differ at other sizes.")
    if pair.mixes:
        tried = ", ".join(map(str, sorted({rows, *(other.rows for other in pair.other_sizes())})))
        notes.append(
            f"The networks may mix the rows of a batch, so this is for batches of {pair.rows}. "
            f"Their outputs were also compared on batches of {tried}, where both take them."
        )
    if verdict == "rounding" and pair.masks:
        notes.append(f"Only some values of {', '.join(pair.masks)} were tried.")
    return tuple(notes)
