"""Results are frozen records: plain data that `exact.report` saves, loads and renders."""

from collections.abc import Iterable
from importlib import import_module
from os import PathLike
from typing import Any, ClassVar, Literal, TypeAlias

Outcome: TypeAlias = Literal["holds", "fails", "undecided"]

KINDS: dict[str, type["Record"]] = {}
"""The record classes imported so far, by the kind that names them in a saved result."""


class Record:
    """Base of every result and of its parts. Subclasses are frozen dataclasses.

    A field holds None, a bool, int, float, str or Fraction, a NumPy array, an exact array or enclosure,
    a recipe, an order, a format, another record, or a tuple or str-keyed dict of these.
    """

    subject: ClassVar[str]
    """Names the module in `exact.report.views` that shows this record."""
    effort: ClassVar[tuple[str, ...]] = ()
    """Fields that tell how the work went, and vary from run to run. A recheck does not compare them."""

    def __init_subclass__(cls, subject: str) -> None:
        cls.subject = subject
        KINDS[f"{subject}.{cls.__name__}"] = cls

    @property
    def outcome(self) -> Outcome:
        """What the exit code and JUnit say. A record that only measures always holds."""
        return "holds"

    def __bool__(self) -> bool:
        """Whether it holds, so that `assert exact.check(...)` can fail."""
        return self.outcome == "holds"

    def save(self, path: str | PathLike[str]) -> None:
        """Write the form that the ending names: .html, .md, .json, .xml (JUnit) or .txt."""
        _report().save(self, path)

    def __str__(self) -> str:
        return str(_report().render(self, "text"))

    def _repr_html_(self) -> str:
        return str(_report().render(self, "notebook"))


def combined(outcomes: Iterable[Outcome]) -> Outcome:
    """The outcome of a whole: it fails if any part does, and holds only if there are some and all do."""
    found = set(outcomes)
    return "fails" if "fails" in found else "holds" if found == {"holds"} else "undecided"


def _report() -> Any:
    """The one call that goes up the floors, made only when a user asks a record to show itself."""
    return import_module("exact.report")
