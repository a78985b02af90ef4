"""Records to terminal text, HTML, Markdown, JSON and JUnit.

The same record and provenance always give the same bytes, and a saved result renders as the original did.
"""

from dataclasses import replace
from importlib import import_module
from os import PathLike
from typing import get_type_hints

from exact.arguments import checked_path
from exact.errors import ExactError
from exact.files.atomic import write_atomically
from exact.records import Record
from exact.report import fields
from exact.report.page import Page
from exact.report.provenance import Provenance
from exact.report.results import gather

__all__ = ["ENDINGS", "Provenance", "form_of", "gather", "load", "loads", "page_of", "render", "save"]

ENDINGS = {
    ".html": "html",
    ".htm": "html",
    ".md": "markdown",
    ".json": "json",
    ".xml": "junit",
    ".txt": "text",
}


def page_of(record: Record) -> Page:
    """What the subject's view says, if its annotation takes this kind; or else the record's fields.

    The page's outcome is the record's.
    """
    if not isinstance(record, Record):
        raise ExactError(f"a {type(record).__name__} is not a result; give a check, a proof or a report")
    view = import_module(f"exact.report.views.{record.subject}").view
    kinds = get_type_hints(view).get("record", Record)
    page: Page = view(record) if isinstance(record, kinds) else fields.view(record)
    return replace(page, outcome=record.outcome)


def render(record: Record, form: str, provenance: Provenance | None = None) -> str:
    """One of: text, html, notebook, markdown, json, junit.

    Text without a provenance is the short summary for a terminal; with one, it is the whole report.
    """
    if form == "json":
        from exact.report import saved

        return saved.dumps(record, provenance)
    if form == "notebook":
        from exact.report import html

        return html.fragment(page_of(record), provenance)
    if form not in ENDINGS.values():
        raise ExactError(f"there is no form {form!r}; give text, html, notebook, markdown, json or junit")
    return str(import_module(f"exact.report.{form}").render(page_of(record), provenance))


def form_of(path: str | PathLike[str]) -> str:
    if (form := ENDINGS.get(checked_path(path).suffix.lower())) is None:
        raise ExactError(f"{path}: the ending picks the form; use .html, .md, .json, .xml (JUnit) or .txt")
    return form


def save(record: Record, path: str | PathLike[str], provenance: Provenance | None = None) -> None:
    """Write the form that the ending names, whole or not at all. The default provenance lists versions."""
    write_atomically(path, render(record, form_of(path), provenance or Provenance.collect()))


def load(path: str | PathLike[str]) -> Record:
    """The record in a saved .json result."""
    from exact.report import saved

    return saved.read(path)[0]


def loads(text: str) -> Record:
    """The record that `render(record, "json")` wrote."""
    from exact.report import saved

    return saved.loads(text, "the saved result")[0]
