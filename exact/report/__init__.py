"""Records to terminal text, HTML, Markdown, JSON and JUnit.

The same record and provenance always give the same bytes, and a saved result renders as the original did.
"""

from importlib import import_module
from os import PathLike

from exact.arguments import checked_path
from exact.errors import ExactError
from exact.files.atomic import write_atomically
from exact.records import Record
from exact.report import saved
from exact.report.paging import page_of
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


def render(record: Record, form: str, provenance: Provenance | None = None) -> str:
    """One of: text, html, notebook, markdown, json, junit.

    Text without a provenance is the short summary for a terminal; with one, it is the whole report.
    """
    if form == "json":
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
    """Write the form that the ending names, whole or not at all."""
    write_atomically(path, render(record, form_of(path), provenance or Provenance.of(record)))


def load(path: str | PathLike[str]) -> Record:
    """The record in a saved .json result."""
    return saved.read(path)[0]


def loads(text: str) -> Record:
    """The record that `render(record, "json")` wrote."""
    return saved.loads(text, "the saved result")[0]
