"""A proof: the verdict, then the counterexample or what stopped it, then the steps and the floats."""

import math
from collections import Counter
from collections.abc import Mapping
from dataclasses import replace

from exact.report import numbers
from exact.report.page import Block, Facts, Formula, Page, Section, Text
from exact.symbolic import FloatGap, Proof, Proofs, ProofStep, Reading


def view(record: Proof | Proofs) -> Page:
    if isinstance(record, Proof):
        return _page(record)
    if len(record.proofs) == 1:
        return _page(record.proofs[0])
    pages = [_page(proof) for proof in sorted(record.proofs, key=lambda proof: proof.outcome == "holds")]
    return Page("Theorems", _tally(record), [_folded(page) for page in pages])


def _tally(record: Proofs) -> str:
    tally = Counter(_verdict(proof).lower() for proof in record.proofs)
    text = f"Of {numbers.count(len(record.proofs), 'theorem')}: "
    text += "; ".join(f"{n:,} {verdict}" for verdict, n in tally.items()) + "."
    troubled = [proof.name for proof in record.proofs if proof.outcome != "holds"]
    return text + (f" Look at {', '.join(troubled[:5])}." if troubled else "")


def _folded(page: Page) -> Page:
    if page.outcome != "holds":
        return page
    blocks = [replace(b, detail=True) if isinstance(b, Section) else b for b in page.blocks]
    return replace(page, blocks=blocks)


def _verdict(proof: Proof) -> str:
    verdict = "Proved up to rounded constants" if proof.status == "rounding" else proof.status.capitalize()
    if proof.expected == "proved" or proof.status == "unknown":
        return verdict
    return f"{verdict}, but expected to be false" if proof else "Refuted, as expected"


def _page(proof: Proof) -> Page:
    quoted = proof.statement if proof else f"“{proof.statement}”"
    headline = f"{_verdict(proof)}: {quoted}" if proof.statement else f"{_verdict(proof)}."
    if proof.reason:
        headline += f" {proof.reason[0].upper()}{proof.reason[1:].removesuffix('.')}."
    assumed = "; ".join(proof.conditions) or "real numbers, and no step rounds" * (proof.status == "proved")
    facts = [("Assuming", assumed)] if assumed else []
    facts += _readings(proof.readings)
    facts += [("Entry", proof.place)] if proof.place not in ("", "result") else []
    facts += [("Residual", proof.residual)] if proof.residual else []
    if proof.floats:
        facts.append((f"In {proof.floats.promoted or proof.floats.format}", _float_gap(proof.floats)))
    blocks: list[Block] = [Facts(facts)] if facts else []
    if (found := proof.counterexample) is not None:
        given = found if isinstance(found, Mapping) else {"input": found}
        values = [(name, numbers.listing(value)) for name, value in given.items()]
        values += zip(("Left side", "Right side"), map(numbers.listing, proof.sides), strict=False)
        blocks.append(Section("Counterexample", [Facts(values)]))
    if proof.steps:
        blocks.append(Section("Steps", [_step(i, step) for i, step in enumerate(proof.steps, 1)]))
    if proof.floats and proof.floats.gap:
        blocks.append(_floats(proof.floats))
    return Page(proof.name or "Proof", headline, blocks, proof.outcome)


def _readings(readings: tuple[Reading, ...]) -> list[tuple[str, str]]:
    facts = []
    for i, own in enumerate(readings):
        text = f"as {own.real}, which is {own.ulps:.2g} {own.format} ulps away"
        twins = [other.constant for other in readings[:i] if other.real == own.real]
        same = f"; it differs from {twins[0]!r}, which is read as the same number" if twins else ""
        facts.append((f"Reading {own.constant!r}", text + same))
    return facts


def _step(number: int, step: ProofStep) -> Block:
    reason = f"{number}. {step.reason}"
    return Formula(reason, step.text, step.latex) if step.text else Text(reason)


def _float_gap(found: FloatGap) -> str:
    tried = f"on {numbers.count(found.trials, 'input')}"
    tried += f" (of {found.format}, which the code promotes)" if found.promoted else ""
    if not found.gap:
        return f"both sides gave the same values {tried}"
    widest = (
        f"a relative {numbers.measure(found.gap)}" if math.isfinite(found.gap) else "an overflow or a NaN"
    )
    return f"the sides differ by up to {widest} {tried}; by {numbers.measure(found.typical)} on a typical one"


def _floats(found: FloatGap) -> Section:
    text = "The proof is about real numbers. The widest gap that a search found, which is no bound:"
    values = [(name, numbers.listing(value)) for name, value in found.inputs.items()]
    values += [("Entry", found.place)] if found.place != "result" else []
    values += [
        ("Left side", repr(found.left)),
        ("Right side", repr(found.right)),
        ("Real value", f"≈{found.exact!r}"),
    ]
    return Section("In floats", [Text(text), Facts(values)])
