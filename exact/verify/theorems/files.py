"""Finds theorems by name or path, and runs them. A theorem file is a program, and runs as pytest's do."""

import os
from collections.abc import Generator, Iterable, Iterator
from contextlib import closing
from dataclasses import replace
from importlib.util import find_spec
from itertools import chain
from os import PathLike, fspath
from pathlib import Path

import exact
from exact.arguments import checked_time_limit
from exact.errors import ExactError
from exact.files.rechecking import rechecking
from exact.files.scripts import importing_from, run_script, users_code
from exact.symbolic import Proof, Proofs, Theorem
from exact.symbolic.declare import DECLARED
from exact.verify.theorems import clock

_GRACE = 0.5
"""Seconds for `prove` to hand back what it has, before its theorem is stopped."""


def bundled(name: str = "") -> dict[str, list[Theorem]]:
    """The theorems that come with the package, by subject. With a name, only the files that have it."""
    folder = Path(exact.__file__).parents[1] / "proofs"
    if not (folder.parent / "pyproject.toml").is_file() or not folder.is_dir():
        spec = find_spec("exact_proofs")
        if spec is None or not spec.submodule_search_locations:
            raise ExactError(
                "the bundled theorems are missing from this installation; install exact-nn again"
            )
        folder = Path(next(iter(spec.submodule_search_locations)))
    paths = [p for p in sorted(folder.glob("[!_]*.py")) if name == p.stem or name in p.read_text("utf-8")]
    with rechecking(None):  # this code is the package's own
        return {path.stem: _load(path) for path in paths}


def find(targets: Iterable[str | PathLike[str]] = ()) -> Generator[Theorem, None, None]:
    """A target is FILE, FILE::NAME, a folder, or a bundled name.

    Run each theorem before asking for the next: until then, it can import from its own folder.
    """
    if not (named := [fspath(target) for target in targets]):
        yield from chain(*bundled().values())
    for target in named:
        if target.isidentifier() or not target:
            subjects = bundled(target)
            if chosen := [t for t in chain(*subjects.values()) if t.name == target] or subjects.get(target):
                yield from chosen
                continue
            if not os.path.isdir(target):
                names = ", ".join(n for s, own in bundled().items() for n in (s, *(t.name for t in own)))
                raise ExactError(f"{target}: there is no such theorem; give a .py file, or one of: {names}")
        file, _, name = target.partition("::")
        yield from _from_path(Path(file), name)


def run_theorems(
    targets: Iterable[str | PathLike[str]] | str | PathLike[str] = (),
    time_limit: float | None = None,
    exact_constants: bool = False,
) -> Proofs:
    """Runs the targets, or all bundled theorems. `time_limit` is in seconds, for each theorem.

    With `exact_constants`, one that holds only up to rounded constants is unknown.
    """
    seconds = None if time_limit is None else checked_time_limit(time_limit)
    with closing(find([targets] if isinstance(targets, str | PathLike) else targets)) as theorems:
        proofs = [_run(theorem, seconds) for theorem in theorems]
    return Proofs(tuple(_unread(proof) if exact_constants and proof.readings else proof for proof in proofs))


def _unread(proof: Proof) -> Proof:
    listed = ", ".join(f"{reading.constant!r} as {reading.real}" for reading in proof.readings[:4])
    return proof.undecided(f"it holds only by reading {listed}, and exact constants were asked for")


def _run(theorem: Theorem, seconds: float | None) -> Proof:
    with users_code(f"theorem {theorem.name}"):
        if seconds is None:
            return theorem()
        try:
            return clock.within(seconds, theorem, _GRACE)
        except clock.OutOfTime:
            late = Proof(status="unknown", reason=clock.timeout_reason(seconds))
            return replace(late, name=theorem.name, statement=theorem.statement, expected=theorem.expected)


def _from_path(path: Path, name: str) -> Iterator[Theorem]:
    if not path.is_dir() and not (path.is_file() and path.suffix == ".py"):
        raise ExactError(f"{path}: there is no such Python file or folder; give a .py file of theorems")
    folder, paths = (path, sorted(path.glob("[!_]*.py"))) if path.is_dir() else (path.parent, [path])
    with importing_from(folder.resolve()):
        if not (found := [t for file in paths for t in _load(file) if name in ("", t.name)]):
            missing = f"no theorem {name}" if name else "no theorems"
            raise ExactError(
                f"{path}: it defines {missing}; put @exact.theorem on a function that returns a Proof"
            )
        yield from found


def _load(path: Path) -> list[Theorem]:
    declared: list[Theorem] = []
    token = DECLARED.set(declared)
    try:
        module = run_script(path)
    finally:
        DECLARED.reset(token)
    theorems = list(dict.fromkeys(value for value in vars(module).values() if isinstance(value, Theorem)))
    for lost in declared:
        if lost not in theorems and getattr(lost.function, "__module__", None) == module.__name__:
            twins = any(other.name == lost.name for other in theorems)
            cause = (
                f"two theorems are called {lost.name}" if twins else f"theorem {lost.name} would not be run"
            )
            raise ExactError(f"{path}: {cause}; give each its own name at the top level of the file")
    return theorems
