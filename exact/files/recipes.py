"""Saved recipes and orders: their text in a small JSON file with a format version."""

import json
import os

from exact.arguments import checked_path
from exact.errors import ExactError, LimitError
from exact.files.atomic import write_atomically
from exact.files.paths import damaged, reading

VERSION = 1
MOST_BYTES = 256 << 20


def write(path: str | os.PathLike[str], kind: str, text: str) -> None:
    saved = {"format": f"exact-{kind}", "version": VERSION, kind: text}
    write_atomically(path, json.dumps(saved, indent=1) + "\n")


def read(path: str | os.PathLike[str], kind: str) -> str:
    with reading(path), checked_path(path).open("rb") as file:
        content = file.read(MOST_BYTES + 1) if os.fstat(file.fileno()).st_size <= MOST_BYTES else None
    if content is None or len(content) > MOST_BYTES:
        raise LimitError(f"{path}: a saved {kind} is at most {MOST_BYTES >> 20} MiB; name another file")
    with damaged(path, "JSON"):
        saved = json.loads(content)
    if not isinstance(saved, dict) or saved.get("format") != f"exact-{kind}":
        raise ExactError(f"{path}: this is not a saved {kind}; write one with its save method")
    if saved.get("version") != VERSION:
        raise ExactError(
            f"{path}: the {kind} has format version {saved.get('version')!r:.20}, and this exact-nn reads "
            f"version {VERSION}; use the release that wrote it"
        )
    if not isinstance(text := saved.get(kind), str):
        raise ExactError(f"{path}: the file holds no {kind} text; save it again")
    return text
