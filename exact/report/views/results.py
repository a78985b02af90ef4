"""Gathered results: those that need attention come first, and a long run stays a short page."""

from collections import Counter
from dataclasses import replace

from exact.report import numbers
from exact.report.page import Block, Page, Section, Table, Text
from exact.report.paging import page_of
from exact.report.results import Recheck, Results

IN_FULL = 20
"""Results past this many keep only their headline."""

_VERBS = {
    "fails": ("fails", "fail"),
    "undecided": ("is undecided", "are undecided"),
    "holds": ("holds", "hold"),
}
"""For one result and for several, the most urgent outcome first."""


def view(record: Results | Recheck) -> Page:
    if isinstance(record, Recheck):
        return _recheck(record)
    entries = sorted(record.entries, key=lambda entry: list(_VERBS).index(entry[1].outcome))
    pages = [replace(page_of(result), title=name) for name, result in entries]
    blocks: list[Block] = [folded(page) for page in pages[:IN_FULL]]
    if rest := pages[IN_FULL:]:
        blocks.append(Text(f"Headlines only for the other {len(rest):,}; saved JSON keeps them whole."))
        blocks += [replace(page, blocks=()) for page in rest]
    return Page(record.title, _headline(pages), blocks)


def _recheck(record: Recheck) -> Page:
    blocks: list[Block] = []
    if record.result is None:
        headline = "Its input files are not those that it was computed from."
    elif record.count:
        headline = f"Computed again by {record.call}, it differs in {numbers.count(record.count, 'place')}."
    else:
        headline = f"Computed again by {record.call}, it comes out the same in every value."
        if record.outcome != "holds":
            headline += " That result fails." if record.outcome == "fails" else " That result is undecided."
    if record.count:
        caption = numbers.selection("first", len(record.differences), record.count)
        blocks.append(Table(("Place", "Saved", "Found"), record.differences, caption))
    if record.count and record.versions:
        versions = ", ".join(f"{name} {number}" for name, number in record.versions.items())
        blocks.append(Text(f"It was saved under other versions, which may be the cause: {versions}."))
    if record.result is not None:
        blocks.append(folded(page_of(record.result)))
    return Page(f"Recheck of {record.file}", headline, blocks)


def folded(page: Page, title: str = "Details") -> Page:
    """A page that holds shows only its headline in a terminal. With no title, it stays open in HTML."""
    if page.outcome != "holds" or not page.blocks:
        return page
    return replace(page, blocks=[Section(title, page.blocks, detail=True)])


def _headline(pages: list[Page]) -> str:
    tally = Counter(page.outcome for page in pages)
    if not pages:
        return "There are no results: nothing was checked."
    if tally["holds"] == len(pages):
        return "The one result holds." if len(pages) == 1 else f"All {len(pages):,} results hold."
    parts = [f"{n:,} {_VERBS[outcome][n > 1]}" for outcome, n in tally.items()]
    total = numbers.count(len(pages), "result")
    return f"Of {total}, {', '.join(parts)}. Start with {pages[0].title}: {pages[0].headline}"
