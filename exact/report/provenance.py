"""What it takes to get a result again. It holds no time, host or user, so that reports are repeatable."""

import hashlib
import os
import platform
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from os import PathLike
from pathlib import Path
from typing import Any

from exact import __version__
from exact.files.parts import with_parts
from exact.files.paths import reading, split_name
from exact.report.page import Block, Code, Facts, Page, Section, Text

_PACKAGES = ("numpy", "ml_dtypes", "numba", "python-flint", "sympy", "onnx", "onnxruntime", "torch")


@dataclass(frozen=True)
class Provenance:
    command: str
    seed: int | None
    inputs: dict[str, str]
    """The SHA-256 of each file that was read, by the path that the user gave."""
    versions: dict[str, str]
    call: dict[str, Any] | None = field(default=None, compare=False)
    """For a recheck: the name of a "command" or a "function", and its "arguments". Only JSON keeps it."""

    @classmethod
    def of(cls, record: object) -> "Provenance":
        """For a result that was made in Python."""
        call = getattr(record, "_call", None)
        texts = cls.texts_in(call["arguments"] if call else {})
        return cls.collect((part for text in texts for part in with_parts(text)), call=call)

    @staticmethod
    def texts_in(arguments: Mapping[str, Any]) -> list[str]:
        """The arguments that could be paths."""
        values = (given for key, given in arguments.items() if key != "name")
        lists = (given if isinstance(given, tuple) else (given,) for given in values)
        return [item for items in lists for item in items if isinstance(item, str)]

    @classmethod
    def collect(
        cls,
        inputs: Iterable[str | PathLike[str]] = (),
        seed: int | None = None,
        command: str = "",
        call: dict[str, Any] | None = None,
    ) -> "Provenance":
        from importlib.metadata import PackageNotFoundError, version

        paths = dict.fromkeys(split_name(path)[0] for path in inputs)
        hashes = {path.as_posix(): _sha256(path) for path in paths if os.path.isfile(path)}
        versions = {"exact-nn": __version__, "Python": platform.python_version()}
        for name in _PACKAGES:
            with suppress(PackageNotFoundError):  # the last two are optional
                versions[name] = version(name)
        return cls(command, seed, hashes, versions, call)

    def after(self, page: Page) -> Page:
        """The page with a last section, which ends on the command."""
        versions = ", ".join(f"{name} {number}" for name, number in self.versions.items())
        seed = [] if self.seed is None else [("Seed", str(self.seed))]
        blocks: list[Block] = [Facts([("Versions", versions), *seed])]
        if self.inputs:
            sums = "\n".join(f"{digest}  {path}" for path, digest in self.inputs.items())
            blocks += [Text("The inputs, as sha256sum lists them:"), Code(sums)]
        if self.command:
            blocks += [Text("The command:"), Code(self.command)]
        return replace(page, blocks=[*page.blocks, Section("Reproduce", blocks)])


def _sha256(path: Path) -> str:
    with reading(path), path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
