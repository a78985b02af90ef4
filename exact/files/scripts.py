"""Runs a Python file that the user names. It is a program, not data, and runs as pytest's files do."""

import os
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from exact.errors import ExactError
from exact.files.rechecking import check_named


@contextmanager
def named_function(name: str) -> Iterator[Callable[..., Any]]:
    """What `file.py:name` or `module:name` names. It can import what lies beside it until the block ends."""
    (source, _, attribute), file = name.rpartition(":"), file_of(name)
    if file and not Path(file).is_file():
        raise ExactError(f"{file}: there is no such file; give the .py file that defines {attribute}")
    check_named(Path(file) if file else name)
    with importing_from(Path(file).resolve().parent if file else Path.cwd()):
        if file:
            module = run_script(Path(file))
        elif not (package := source.partition(".")[0]) or not find_spec(package):
            raise ExactError(
                f"{source}: there is no such module; give one that can be imported, or a .py file"
            )
        else:
            with users_code(source):
                module = import_module(source)
        if not callable(found := getattr(module, attribute, None)):
            raise ExactError(f"{file or source} has no function {attribute!r}; name one that it defines")
        yield found


def file_of(name: str) -> str | None:
    source = name.rpartition(":")[0].removesuffix(":")  # pytest's file.py::name too
    return source if source.endswith(".py") else None


def run_script(path: Path) -> ModuleType:
    """The module that the file defines."""
    check_named(path)
    module = ModuleType(f"_exact_script_{path.stem}")
    module.__file__ = str(path)
    sys.modules[module.__name__] = module  # dataclasses look their module up
    with users_code(str(path)):
        exec(compile(path.read_bytes(), path, "exec"), vars(module))
    return module


@contextmanager
def importing_from(folder: Path) -> Iterator[None]:
    """The folder and the current one come first, and their modules are forgotten afterwards.

    Otherwise the code would get a module of the same name that is installed, or in another folder.
    """
    added, before = [str(folder), str(Path.cwd())], set(sys.modules)
    sys.path[:0] = added
    try:
        yield
    finally:
        new = set(sys.modules) - before
        own = {name for name in new if "." not in name and _home(sys.modules[name]) in added}
        for name in new:
            if name.partition(".")[0] in own:
                del sys.modules[name]
        for place in added:
            sys.path.remove(place)


def _home(module: ModuleType) -> str:
    """The folder in which a top-level module or package of Python files was found."""
    found = getattr(module, "__dict__", {})
    path = str(next(iter(found.get("__path__") or [found.get("__file__")])))
    return os.path.dirname(path) if "__path__" in found or path.endswith(".py") else ""


@contextmanager
def users_code(label: str) -> Iterator[None]:
    """Its errors become one line, with their place."""
    try:
        yield
    except ExactError as error:
        raise type(error)(f"{label}: {error}") from error
    except (Exception, SystemExit) as error:
        raise ExactError(
            f"{label}{place_of(error)}: {type(error).__name__}: {error}; fix the file"
        ) from error


def place_of(error: BaseException) -> str:
    """The deepest line of the traceback that is in neither NumPy, SymPy nor this package."""
    ours = Path(np.__file__).parent, Path(__file__).parents[1]
    for frame in reversed(traceback.extract_tb(error.__traceback__)):
        path = Path(frame.filename)
        if not any(map(path.is_relative_to, ours)) and "sympy" not in path.parts and frame.filename[0] != "<":
            return f" ({path.name}, line {frame.lineno})"
    return ""
