"""Several results as one, which holds only if all of them do."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from exact.errors import ExactError
from exact.records import Outcome, Record, combined


@dataclass(frozen=True, eq=False)
class Results(Record, subject="results"):
    title: str
    entries: tuple[tuple[str, Record], ...]

    @property
    def outcome(self) -> Outcome:
        return combined(record.outcome for _, record in self.entries)


@dataclass(frozen=True, eq=False)
class Recheck(Record, subject="results"):
    """A saved result beside the same computation, made again."""

    file: str
    call: str
    count: int
    differences: tuple[tuple[str, str, str], ...]
    """The first few of `count`: the place, what was saved, and what is found."""
    versions: dict[str, str]
    """Those that it was saved under, where they are not the present ones."""
    result: Record | None
    """As computed again. None if an input file has changed."""

    @property
    def outcome(self) -> Outcome:
        return "fails" if self.count or self.result is None else self.result.outcome


def gather(records: Mapping[str, Record] | Iterable[tuple[str, Record]], title: str = "Results") -> Results:
    """Named records as one report. Pairs may repeat a name."""
    entries = tuple(records.items() if isinstance(records, Mapping) else records)
    for entry in entries:
        if not (isinstance(entry, tuple) and len(entry) == 2 and isinstance(entry[1], Record)):
            raise ExactError("gather takes results by name, such as {'layer 1': exact.check(...)}")
    return Results(title, tuple((str(name), record) for name, record in entries))
