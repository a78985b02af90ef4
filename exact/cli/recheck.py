"""`exact show --recheck`: a saved result's call is made again, and the two results are compared as JSON.

The call is data: the name of one of exact's own commands or functions, and its arguments. The command line
that a result shows is never read, nor is a scheduler's address.
"""

import json
import os
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any

import click

from exact.cli.outputs import Finished, check_output
from exact.errors import ExactError, located
from exact.files.rechecking import rechecking
from exact.records import KINDS, Record
from exact.report import Provenance, saved
from exact.report.migrations import VERSION, migrated
from exact.report.results import Recheck

SHOWN = 10
"""Differences that a recheck lists."""

_ABSENT = object()


def recheck(path: str, code: Sequence[str], outputs: Sequence[str]) -> Recheck:
    document = saved.read_document(path)
    with saved.damage(path):
        before = saved.provenance_in(document)
    if before is None or before.call is None:
        raise ExactError(
            f"{path}: it lacks the data for a recheck, as do older results and those of Python calls on code "
            "or large arrays; put the inputs in files, and save it with a command's -o"
        )
    with saved.damage(path):
        call, inputs = before.call, Provenance.collect(before.inputs).inputs
        name = f"exact {call['command']}" if "command" in call else f"exact.{call['function']}"
        document["record"] = migrated(document["record"], document["version"])
        versions = Provenance.collect().versions
        older = {
            package: str(own) for package, own in before.versions.items() if versions.get(package) != own
        }
    for output in outputs:
        check_output(output, inputs)
    if missing := [file for file in before.inputs if file not in inputs]:
        raise ExactError(
            f"{path}: its input {missing[0]} is not here; recheck it in the folder where it was made"
        )
    result, differences = None, _differences(before.inputs, inputs, "SHA-256 of ", "")
    if inputs == before.inputs:
        with located(path), rechecking(code):
            result, after = _again(call)
        fresh = json.loads(saved.dumps(result, after))
        for each in (document, fresh):
            each["provenance"] = {key: each["provenance"][key] for key in ("inputs", "seed")}
        differences = _differences(document | {"version": VERSION}, fresh, "", "")
    first = tuple(islice(differences, SHOWN))
    return Recheck(path, name, len(first) + sum(1 for _ in differences), first, older, result)


def _again(call: dict[str, Any]) -> tuple[Record, Provenance]:
    try:
        arguments = {name: value for name, value in call["arguments"].items() if name != "scheduler"}
        for text in Provenance.texts_in(arguments):
            if os.path.exists(text) and not (os.path.isfile(text) or os.path.isdir(text)):
                raise ExactError(f"its input {text} is a stream, which cannot be read again; use a file")
        if "command" in call:
            return _command(call["command"], arguments)
        from exact.verify.repeatable import repeat

        record = repeat(call["function"], arguments)
        return record, Provenance.of(record)
    except ExactError:
        raise
    except (TypeError, ValueError, LookupError, AttributeError) as error:
        raise ExactError(f"its call cannot be made ({error!r:.200}); make the result again") from None


def _command(name: str, arguments: dict[str, Any]) -> tuple[Record, Provenance]:
    context = click.get_current_context()
    group = context.find_root().command
    command = group.get_command(context, name) if isinstance(group, click.Group) else None
    if (
        command
        and command is not context.command
        and set(arguments) <= {each.name for each in command.params}
    ):
        try:
            context.invoke(command, **arguments)
        except Finished as finished:
            return finished.record, finished.provenance
    raise ExactError(f"`exact {name}` with these options makes no result; make the result again")


def _differences(old: Any, new: Any, place: str, dot: str = ".") -> Iterator[tuple[str, str, str]]:
    """Each place where two JSON values part, with what both have there."""
    if isinstance(old, dict) and isinstance(new, dict):
        effort = KINDS.get(str(new.get("$record")), Record).effort
        for key in (key for key in old | new if key not in effort):
            yield from _differences(old.get(key, _ABSENT), new.get(key, _ABSENT), f"{place}{dot}{key}")
    elif isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        for i, pair in enumerate(zip(old, new, strict=True)):
            yield from _differences(pair[0], pair[1], f"{place}[{i}]")
    elif old != new or (repr(old) != repr(new) and f"{old!r}.0" != repr(new)):  # −0 is not 0, nor true 1
        yield place, _shown(old), _shown(new)


def _shown(value: Any) -> str:
    text = "nothing" if value is _ABSENT else json.dumps(value, ensure_ascii=False)
    return text if len(text) <= 80 else f"{text[:38]} … {text[-38:]}"
