"""What it takes to get a result again. It holds no time, host or user, so that reports are repeatable."""

import hashlib
import platform
from collections.abc import Iterable
from dataclasses import dataclass
from os import PathLike
from pathlib import Path

from exact import __version__
from exact.files.paths import reading, split_name
from exact.report.page import Block, Code, Facts, Section, Text

_PACKAGES = ("numpy", "ml_dtypes", "numba", "python-flint", "sympy", "onnx")


@dataclass(frozen=True)
class Provenance:
    command: str
    seed: int | None
    inputs: dict[str, str]
    """The SHA-256 of each file that was read, by the path that the user gave."""
    versions: dict[str, str]

    @classmethod
    def collect(
        cls, inputs: Iterable[str | PathLike[str]] = (), seed: int | None = None, command: str = ""
    ) -> "Provenance":
        from importlib.metadata import version

        paths = dict.fromkeys(split_name(path)[0] for path in inputs)
        versions = {"exact-nn": __version__, "Python": platform.python_version()}
        return cls(
            command,
            seed,
            {path.as_posix(): _sha256(path) for path in paths if path.is_file()},
            versions | {name: version(name) for name in _PACKAGES},
        )

    def section(self) -> Section:
        """The last section of a report, which ends on the command."""
        versions = ", ".join(f"{name} {number}" for name, number in self.versions.items())
        seed = [] if self.seed is None else [("Seed", str(self.seed))]
        blocks: list[Block] = [Facts([("Versions", versions), *seed])]
        if self.inputs:
            sums = "\n".join(f"{digest}  {path}" for path, digest in self.inputs.items())
            blocks += [Text("The inputs, as sha256sum lists them:"), Code(sums)]
        if self.command:
            blocks += [Text("The command:"), Code(self.command)]
        return Section("Reproduce", blocks)


def _sha256(path: Path) -> str:
    with reading(path), path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
