"""Brings a saved record of an older format version up to the current one, as JSON and before it is built.

A field that a later version added needs no entry here if its default is right for the older results.
"""

from collections.abc import Callable
from typing import Any, TypeAlias

Fields: TypeAlias = dict[str, Any]
"""One record as it was saved, with its kind under "$record"."""


def _renamed(kind: str) -> Callable[[Fields], Fields]:
    return lambda fields: {**fields, "$record": kind}


def _with_tallies(errors: Fields) -> Fields:
    """A count of 0 flips may mean that there were no rows of scores, so it says nothing."""
    fields = dict(errors)
    tally = {"$record": "network.Tally", "total": fields["mapped"][0], "failed": fields.pop("flipped")}
    return {**fields, "tallies": {"decision": tally} if tally["failed"] else {}}


def _by_argmax(comparison: Fields) -> Fields:
    decide = "argmax" if any(errors["tallies"] for errors in comparison["recipes"]) else None
    return {**comparison, "demands": {"$record": "network.Demands", "decide": decide}}


_TO_NEXT_VERSION: dict[int, dict[str, Callable[[Fields], Fields]]] = {
    1: {
        "hopfield.Comparison": _renamed("hopfield.RoundedUpdate"),
        "hopfield.Step": _renamed("hopfield.Transition"),
        "proof.Step": _renamed("proof.ProofStep"),
        "reveal.Comparison": _renamed("reveal.RecipeComparison"),
    },
    2: {"network.Errors": _with_tallies, "network.Comparison": _by_argmax},
}

VERSION = len(_TO_NEXT_VERSION) + 1


def migrated(value: Any, version: int) -> Any:
    if version == VERSION:
        return value
    if isinstance(value, list):
        return [migrated(item, version) for item in value]
    if not isinstance(value, dict):
        return value
    fields = {key: migrated(item, version) for key, item in value.items()}
    for older in range(version, VERSION):
        kind = fields.get("$record")
        if isinstance(kind, str) and (change := _TO_NEXT_VERSION[older].get(kind)):
            fields = change(fields)
    return fields
