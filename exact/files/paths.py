"""Paths as users give them, and one message for whatever stops a file being read."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from exact.errors import ExactError


def split_name(path: str | os.PathLike[str]) -> tuple[Path, str | None]:
    """ "file.npz:images" names one tensor of a file, unless a file is itself called that."""
    text = os.fspath(path)
    if not os.path.exists(text):
        for i in (i for i, character in enumerate(text) if character == ":"):
            if os.path.isfile(text[:i]):
                return Path(text[:i]), text[i + 1 :]
    return Path(text), None


@contextmanager
def reading(path: str | os.PathLike[str]) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise ExactError(f"{path}: cannot read ({error.strerror or error}); check the path") from None
