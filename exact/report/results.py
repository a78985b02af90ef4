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


def gather(records: Mapping[str, Record] | Iterable[tuple[str, Record]], title: str = "Results") -> Results:
    """Named records as one report. Pairs may repeat a name."""
    entries = tuple(records.items() if isinstance(records, Mapping) else records)
    for entry in entries:
        if not (isinstance(entry, tuple) and len(entry) == 2 and isinstance(entry[1], Record)):
            raise ExactError("gather takes results by name, such as {'layer 1': exact.check(...)}")
    return Results(title, tuple((str(name), record) for name, record in entries))
