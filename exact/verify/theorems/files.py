"""Finds theorems by name or path, and runs them. A theorem file is a program, and runs as pytest's do."""

import ast
import os
import sys
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cache
from importlib.util import find_spec
from os import PathLike, fspath
from pathlib import Path
from types import ModuleType

import exact
from exact.errors import ExactError
from exact.symbolic import Proof, Proofs, Theorem
from exact.verify.theorems import clock
from exact.verify.theorems.claim import place_of

_GRACE = 0.5
"""Seconds for `prove` to hand back what it has, before its theorem is stopped."""


def bundled() -> dict[str, list[Theorem]]:
    """The theorems that come with the package, by subject."""
    folder = Path(exact.__file__).parents[1] / "proofs"
    if not (folder.parent / "pyproject.toml").is_file() or not folder.is_dir():
        spec = find_spec("exact_proofs")
        if spec is None or not spec.submodule_search_locations:
            raise ExactError(
                "the bundled theorems are missing from this installation; install exact-nn again"
            )
        folder = Path(next(iter(spec.submodule_search_locations)))
    return {path.stem: _load(path) for path in sorted(folder.glob("[!_]*.py"))}


def find(targets: Iterable[str | PathLike[str]] = ()) -> list[tuple[Path, Theorem]]:
    """Each theorem with its folder. A target is FILE, FILE::NAME, a folder, or a bundled name."""
    found = []
    known = cache(lambda: [(subject, t) for subject, theorems in bundled().items() for t in theorems])
    named: list[str | None] = [fspath(target) for target in targets]
    for target in named or [None]:
        file, _, name = (target or "").partition("::")
        if target is None or target.isidentifier() or not target:
            chosen = [t for _, t in known() if t.name == target] or [
                t for s, t in known() if target in (s, None)
            ]
            found += [(Path(t.function.__code__.co_filename).parent, t) for t in chosen]
            if chosen:
                continue
            if not os.path.isdir(file):
                names = ", ".join(dict.fromkeys(n for subject, t in known() for n in (subject, t.name)))
                raise ExactError(f"{target}: there is no such theorem; give a .py file, or one of: {names}")
        found += _from_path(Path(file), name)
    return found


def run_theorems(
    targets: Iterable[str | PathLike[str]] | str | PathLike[str] = (), time_limit: float | None = None
) -> Proofs:
    """Runs the targets, or all bundled theorems. `time_limit` is in seconds, for each theorem."""
    seconds = None if time_limit is None else clock.checked(time_limit)
    targets = [targets] if isinstance(targets, str | PathLike) else list(targets)
    return Proofs(tuple(_run(folder, theorem, seconds) for folder, theorem in find(targets)))


def _run(folder: Path, theorem: Theorem, seconds: float | None) -> Proof:
    with _users_code(folder, f"theorem {theorem.name}"):
        if seconds is None:
            return theorem()
        try:
            return clock.within(seconds, theorem, _GRACE)
        except clock.OutOfTime:
            late = Proof(status="unknown", reason=clock.late(seconds))
            return replace(late, name=theorem.name, statement=theorem.statement, expected=theorem.expected)


def _from_path(path: Path, name: str) -> list[tuple[Path, Theorem]]:
    if not path.is_dir() and not (path.is_file() and path.suffix == ".py"):
        raise ExactError(f"{path}: there is no such Python file or folder; give a .py file of theorems")
    paths = sorted(path.glob("[!_]*.py")) if path.is_dir() else [path]
    found = [(file.parent, t) for file in paths for t in _load(file) if name in ("", t.name)]
    if not found:
        missing = f"no theorem {name}" if name else "no theorems"
        raise ExactError(
            f"{path}: it defines {missing}; put @exact.theorem on a function that returns a Proof"
        )
    return found


def _load(path: Path) -> list[Theorem]:
    module = ModuleType(f"_exact_theorems_{path.stem}")
    module.__file__ = str(path)
    sys.modules[module.__name__] = module  # dataclasses look their module up
    with _users_code(path.parent, str(path)):
        tree = ast.parse(path.read_bytes(), str(path))
        exec(compile(tree, path, "exec"), vars(module))
    theorems = {name: value for name, value in vars(module).items() if isinstance(value, Theorem)}
    defined = Counter(node.name for node in tree.body if isinstance(node, ast.FunctionDef))
    if twice := [name for name in theorems if defined[name] > 1]:  # the first would be skipped in silence
        raise ExactError(f"{path}: two theorems are called {twice[0]}; rename one")
    return list(dict.fromkeys(theorems.values()))


@contextmanager
def _users_code(folder: Path, label: str) -> Iterator[None]:
    """It can import from its own folder and the current one. Its errors become one line, with their place."""
    added = [str(place) for place in (folder.resolve(), Path.cwd())]
    sys.path += added
    try:
        yield
    except ExactError as error:
        raise type(error)(f"{label}: {error}") from error
    except (Exception, SystemExit) as error:
        raise ExactError(
            f"{label}{place_of(error)}: {type(error).__name__}: {error}; fix the file"
        ) from error
    finally:
        for place in added:
            del sys.path[len(sys.path) - 1 - sys.path[::-1].index(place)]
