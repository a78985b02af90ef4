"""The one way in which probing a working kernel can fail."""

from exact.errors import ExactError


class NotATreeError(ExactError):
    """No fixed tree of additions gives the kernel's answers. `exact reveal` exits with 1."""

    def __init__(self, evidence: str) -> None:
        super().__init__(
            f"the kernel is not a fixed tree of additions: {evidence}; "
            "exact.check can still judge its results"
        )
        self.evidence = evidence
