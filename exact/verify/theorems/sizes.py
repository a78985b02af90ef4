"""The proof for all sizes: each argument is one matrix symbol, and every difference must expand to zero."""

from collections.abc import Mapping
from functools import partial
from typing import TypeAlias

from exact.errors import ExactError
from exact.symbolic import ProofStep
from exact.symbolic.matrices import Matrix
from exact.symbolic.sizes import Size, Sizes
from exact.verify.theorems.claim import Claim

Case: TypeAlias = Mapping[str, str | int]
"""Sizes that are taken to equal another size, or a number."""

MOST_CASES = 256


class Open(Exception):
    """The proof did not close in this case."""

    def __init__(self, reason: str, case: Case) -> None:
        super().__init__(reason)
        self.case = case


def for_all_sizes(claim: Claim) -> tuple[ProofStep, ...]:
    """The steps of a proof, or `Open`.

    Any actual sizes either answer no to every question that a run asked, and follow that run, or answer
    yes to one, and belong to a narrower case, which is run as well.
    """
    cases: list[dict[str, str | int]] = [{name: name for name in claim.sizes}]
    shown: dict[str, tuple[Matrix, Matrix]] = {}
    for case in cases:
        run = Sizes()
        sized = claim.at({name: Size(run, n) if isinstance(n, str) else n for name, n in case.items()})
        try:
            results = sized.results(run, partial(_variables, run, sized), partial(_result, run))
        except ExactError as obstacle:
            raise Open(str(obstacle), case) from None
        for name, (left, right) in results.items():
            if not (difference := left - right).is_zero():
                raise Open(f"as matrices, the sides of {name} differ by {difference.expanded()}", case)
        shown = shown or results
        for name, value in sorted(run.denied, key=str):
            narrower = {key: value if n == name else n for key, n in case.items()}
            cases += [narrower] if narrower not in cases else []
        if len(cases) > MOST_CASES:
            raise Open(f"the functions tell apart over {MOST_CASES} cases of their sizes", {})
    listed = ", ".join(
        f"{n} ({'×'.join(map(str, shape))})" if shape else n for n, shape in claim.shapes.items()
    )
    steps = [
        ProofStep(f"Take {listed} as matrix symbols, for any sizes {', '.join(claim.sizes)} of 1 or more.")
    ]
    for name, (left, right) in shown.items():
        if left.expression == right.expression:
            steps.append(ProofStep.of(f"Both sides give the same {name}:", left.expression))
            continue
        steps.append(ProofStep.of(f"The left side's {name}:", left.expression))
        steps.append(ProofStep.of(f"The right side's {name}:", right.expression))
        steps.append(ProofStep.of("Products distribute and associate, so both expand to:", left.expanded()))
    if len(cases) > 1:
        steps.append(
            ProofStep(
                f"The code compares sizes, so this is redone in all {len(cases)} cases that it tells apart."
            )
        )
    return tuple(steps)


def _variables(run: Sizes, claim: Claim) -> dict[str, Matrix]:
    return {name: Matrix.variable(run, name, shape) for name, shape in claim.shapes.items()}


def _result(run: Sizes, value: object) -> Matrix:
    return Matrix.variable(run, "_", ()).lift(value)
