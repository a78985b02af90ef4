"""Every record, and every record within one, prints and shows in a notebook."""

import dataclasses
import pkgutil
import typing
from fractions import Fraction
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest

import exact
from exact import report
from exact.records import KINDS, Record
from exact.report import views
from exact.verify.network.records import Element, Gap

for module in pkgutil.iter_modules(views.__path__):
    import_module(f"{views.__name__}.{module.name}")
OURS = {kind: cls for kind, cls in KINDS.items() if cls.__module__.startswith("exact.")}


def within(value):
    if isinstance(value, Record):
        yield value
        value = [getattr(value, field.name) for field in dataclasses.fields(value)]
    if isinstance(value, dict | list | tuple):
        for item in value.values() if isinstance(value, dict) else value:
            yield from within(item)


@pytest.fixture(scope="module")
def samples():
    """One real record of each kind that the stored results hold."""
    paths = sorted((Path(__file__).parents[1] / "stored").glob("result-*.json"))
    return {type(record): record for record in within([*map(report.load, paths)])}


def has_own_view(cls):
    view = import_module(f"{views.__name__}.{cls.subject}").view
    return issubclass(cls, typing.get_type_hints(view)["record"])


def test_each_stored_record_and_part_shows(samples):
    assert len(samples) > 30
    for record in samples.values():
        assert str(record) and "<" in record._repr_html_()
        assert report.render(record, "markdown") and report.render(record, "json")


def test_a_view_does_not_claim_every_record():
    """A part falls to the list of its fields only if its subject's view names the kinds that it shows."""
    for subject in {cls.subject for cls in OURS.values()}:
        assert (
            typing.get_type_hints(import_module(f"{views.__name__}.{subject}").view)["record"] is not Record
        )


FIELDS = [
    None,
    Fraction(1, 3**20_000),
    np.arange(10**6).reshape(1000, -1),
    np.float32([]),
    np.array(["cat", "dog"]),
    exact.array("1/3"),
    exact.Floats("float32"),
    {"a": (1.5, True, Gap(0.5, "y", (0,), 1))},
]


@pytest.mark.parametrize("kind", [kind for kind, cls in OURS.items() if not has_own_view(cls)])
def test_every_kind_of_part_shows_whatever_its_fields_hold(kind):
    fields = dataclasses.fields(OURS[kind])
    for value in FIELDS:
        record = object.__new__(OURS[kind])
        vars(record).update({field.name: value for field in fields})
        text = report.render(record, "text")
        assert all(field.name in text for field in fields) and len(text) < 200 * (len(fields) + 1)


def test_a_part_shows_its_values_as_text():
    y = exact.Net([exact.Layer([[1]]), "sigmoid"]).forward([1])[0]
    element = Element("<b>y</b>", (3, 4), 0.75, y, 1.5, 2.0)
    assert "(3, 4)" in str(element) and "≈0.7310585786300048" in str(element)
    assert "&lt;b&gt;y" in element._repr_html_()
