"""How a command ends: the summary, the files that `-o` names, and the exit code.

A bad `-o` is refused before the work starts, and no output ever replaces an input.
"""

import functools
import os
import shlex
import shutil
import sys
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn, TypeAlias

import click

from exact.cli.options import Command
from exact.errors import ExactError
from exact.files.parts import with_parts
from exact.files.rechecking import is_rechecking

if TYPE_CHECKING:
    from exact.records import Record
    from exact.report import Provenance

File: TypeAlias = str | os.PathLike[str]

EXIT_CODES = {"holds": 0, "fails": 1, "undecided": 3}


class Finished(Exception):
    """How a command hands its result to a recheck."""

    def __init__(self, record: "Record", provenance: "Provenance") -> None:
        self.record, self.provenance = record, provenance


def outputs_with(*endings: str) -> Callable[[Command], Command]:
    """The repeatable `-o FILE`, as `outputs`. The command itself writes files with these endings."""

    def decorate(function: Command) -> Command:
        @functools.wraps(function)
        def checked(**options: Any) -> Any:
            others = [value for name, value in options.items() if name != "outputs"]
            given = [item for value in others for item in (value if isinstance(value, tuple) else [value])]
            for path in options["outputs"]:
                _check_ending(path, endings)
                check_output(path, [item for item in given if isinstance(item, str | Path)])
            return function(**options)

        forms = ", ".join([".html, .md, .json, .xml (JUnit), .txt", *endings])
        help = f"Save in the form that the ending names: {forms}. Can be repeated."
        return click.option("-o", "--output", "outputs", multiple=True, metavar="FILE", help=help)(checked)

    return decorate


output_option = outputs_with()


def split_outputs(outputs: Sequence[str], endings: tuple[str, ...]) -> tuple[list[str], list[str]]:
    """The files that the command itself writes, and the reports."""
    own = [path for path in outputs if path.lower().endswith(endings)]
    return own, [path for path in outputs if path not in own]


def say_saved(path: File) -> None:
    if not is_rechecking():
        click.echo(f"Saved {click.format_filename(path)}", err=True)


def check_output(path: File, inputs: Iterable[File] = ()) -> None:
    """Refuses a file that could not be written, or that is one of the inputs under any name."""
    if is_rechecking():
        return
    target = os.path.realpath(path)
    folder = os.path.dirname(target)
    if os.path.exists(target) and not os.path.isfile(target):
        raise ExactError(f"{path}: this is not a plain file; name a file to write")
    if not os.path.isdir(folder):
        raise ExactError(f"{path}: there is no folder {Path(path).parent}; make it first")
    if not os.access(folder, os.W_OK | os.X_OK):
        raise ExactError(f"{path}: its folder cannot be written; choose another")
    for source in (part for name in inputs if os.path.exists(target) for part in with_parts(name)):
        if os.path.exists(source) and os.path.samefile(source, target):
            raise ExactError(f"{path}: this would overwrite the input {source}; choose another name")


def _check_ending(path: str, further: Sequence[str]) -> None:
    from exact.report import form_of

    try:
        if not path.lower().endswith(tuple(further)):
            form_of(path)
    except ExactError as error:
        raise ExactError(", or ".join([str(error), *further])) from None


def finish(
    record: "Record", outputs: Sequence[File], inputs: Iterable[File | None] = (), seed: int | None = None
) -> NoReturn:
    """Print the summary, save each output with its provenance, and exit by the record's outcome."""
    from exact.report import ENDINGS, Provenance

    context = click.get_current_context()
    arguments = {name: value for name, value in sorted(context.params.items()) if name != "scheduler"}
    recipes = Provenance.texts_in({name: arguments.get(name) for name in ("floats", "format")})
    sources = [*filter(None, inputs), *(recipe for recipe in recipes if recipe.lower().endswith(".json"))]
    for path in outputs:
        check_output(path, sources)
    if not outputs and not is_rechecking():
        deliver(record, outputs, None)
    # An exported model is part of the result, and the name of a report is not.
    exports = [path for path in arguments.get("outputs", ()) if Path(path).suffix.lower() not in ENDINGS]
    call = {"command": context.command.name, "arguments": arguments | {"outputs": (*exports, "result.json")}}
    files = (part for source in sources for part in with_parts(source, arguments.get("layer")))
    provenance = Provenance.collect(files, seed, _command(), call)
    if is_rechecking():
        raise Finished(record, provenance)
    deliver(record, outputs, provenance)


def deliver(
    record: "Record", outputs: Sequence[File], provenance: "Provenance | None", details: bool = False
) -> NoReturn:
    from exact.report import page_of, save, text

    width = shutil.get_terminal_size().columns if sys.stdout.isatty() else text.WIDTH
    page = page_of(record)
    summary = text.render(page, provenance if details else None, min(max(width, 40), 120)).rstrip("\n")
    encoding = sys.stdout.encoding or "utf-8"
    try:
        click.echo(summary.encode(encoding, "backslashreplace").decode(encoding))
    finally:  # a closed pipe, as after `| head`, must not lose the files
        for path in outputs:
            save(record, path, provenance)
            say_saved(path)
    sys.exit(EXIT_CODES[record.outcome])


def _command() -> str:
    """The command as typed, less its `-o` options, so that a report's bytes do not depend on its own name."""
    words = iter(click.get_current_context().meta.get("exact.arguments", sys.argv[1:]))
    kept = ["exact"]
    for word in words:
        if word == "--":
            kept += [word, *words]
        elif word in ("-o", "--output"):
            next(words, None)
        elif not word.startswith(("-o", "--output=")):
            kept.append(word)
    return shlex.join(kept)
