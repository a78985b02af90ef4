"""Finds the view that shows a record."""

from dataclasses import replace
from importlib import import_module
from typing import get_type_hints

from exact.errors import ExactError
from exact.records import Record
from exact.report import fields
from exact.report.page import Page


def page_of(record: Record) -> Page:
    """What the subject's view says, if its annotation takes this kind; or else the record's fields.

    The page's outcome is the record's.
    """
    if not isinstance(record, Record):
        raise ExactError(f"{record!r:.80} is not a result; give a check, a proof or a report")
    view = import_module(f"exact.report.views.{record.subject}").view
    kinds = get_type_hints(view).get("record", Record)
    page: Page = view(record) if isinstance(record, kinds) else fields.view(record)
    return replace(page, outcome=record.outcome)
