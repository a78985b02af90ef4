"""What users saved must open in every later release. The files in stored/ are never remade."""

import json
import pkgutil
from dataclasses import fields
from fractions import Fraction
from importlib import import_module
from pathlib import Path

import pytest

import exact
from exact import report
from exact.records import KINDS
from exact.report import saved, views

STORED = Path(__file__).parent / "stored"


def record_fields():
    for module in pkgutil.iter_modules(views.__path__):
        import_module(f"{views.__name__}.{module.name}")
    ours = {kind: cls for kind, cls in sorted(KINDS.items()) if cls.__module__.startswith("exact.")}
    return {kind: " ".join(field.name for field in fields(cls)) for kind, cls in ours.items()}


def test_records_change_only_with_the_format_version():
    frozen = json.loads((STORED / f"fields-{saved.VERSION}.json").read_text())
    current = record_fields()
    assert {kind: current.get(kind) for kind in frozen} == frozen, "raise saved.VERSION, and add a migration"


@pytest.mark.parametrize("path", sorted(STORED.glob("result-*.json")), ids=lambda path: path.stem)
def test_results_open_whole(path):
    before, record = json.loads(path.read_bytes()), report.load(path)
    assert record.outcome == before["outcome"]
    assert json.loads(report.render(record, "json"))["record"] == before["record"]
    assert report.render(record, "markdown")


def test_a_network_and_a_recipe_open_whole():
    assert exact.load(STORED / "network-1.json").forward(["0.5", "-0.2"]).tolist() == [Fraction(3, 25)]
    recipe = exact.Floats("bfloat16", accumulate="float32", order="split:4/lanes:8", fma=True, bias="last")
    assert exact.Floats.load(STORED / "recipe-1.json") == recipe
