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
from exact.report.migrations import migrated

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


def kept(old, new):
    """Whether every saved value is still there. A record may have gained fields."""
    if isinstance(old, dict) and isinstance(new, dict):
        same_keys = "$record" in old or old.keys() == new.keys()
        return same_keys and all(key in new and kept(item, new[key]) for key, item in old.items())
    if isinstance(old, list) and isinstance(new, list):
        return len(old) == len(new) and all(map(kept, old, new))
    return old == new


@pytest.mark.parametrize("path", sorted(STORED.glob("result-*.json")), ids=lambda path: path.stem)
def test_results_open_whole(path):
    before, record = json.loads(path.read_bytes()), report.load(path)
    assert record.outcome == before["outcome"]
    assert kept(
        migrated(before["record"], before["version"]), json.loads(report.render(record, "json"))["record"]
    )
    assert report.render(record, "markdown")


def test_a_network_and_a_recipe_open_whole():
    assert exact.load(STORED / "network-1.json").forward(["0.5", "-0.2"]).tolist() == [Fraction(3, 25)]
    recipe = exact.Floats("bfloat16", accumulate="float32", order="split:4/lanes:8", fma=True, bias="last")
    assert exact.Floats.load(STORED / "recipe-1.json") == recipe


def test_a_masked_network_keeps_its_meaning_and_its_bits():
    """Both cast their input to float16 and back, which version 1 did not keep, and mask the last score."""
    old, new = (exact.load(STORED / name) for name in ("network-1-masked.json", "network-2.json"))
    x, floats = [1.001, 2, 9], exact.Floats("float32")
    assert old.forward([1.5, 2, 9]).tolist() == new.forward([1.5, 2, 9]).tolist() == [0.5, 0.5, 0]
    assert old.forward(x, floats).tolist() == [0.37777572870254517, 0.6222243309020996, 0]
    assert new.forward(x, floats).tolist() == old.forward([1 + 2**-10, 2, 9], floats).tolist()


if __name__ == "__main__":  # writes the list of fields for a format version that is not yet released
    (STORED / f"fields-{saved.VERSION}.json").write_text(json.dumps(record_fields(), indent=1) + "\n")
