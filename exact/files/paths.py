"""Paths as users give them, and one message for whatever stops a file being read."""

import json
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from exact.errors import ExactError

SHARDED = ".safetensors.index.json"
TORCH = (".pt", ".pth", ".ckpt", ".bin")


def split_name(path: str | os.PathLike[str]) -> tuple[Path, str | None]:
    """ "file.npz:images" names one tensor of a file, unless a file is itself called that."""
    text = os.fspath(path)
    if not os.path.exists(text):
        for i in (i for i, character in enumerate(text) if character == ":"):
            if os.path.isfile(text[:i]):
                return Path(text[:i]), text[i + 1 :]
    return Path(text), None


def index_of(shard: Path) -> Path | None:
    """The index beside a weight file that names it as one of a checkpoint's shards."""
    if not shard.name.lower().endswith((".safetensors", *TORCH)):
        return None
    names = {json.dumps(shard.name, ensure_ascii=escaped).encode() for escaped in (True, False)}
    for index in sorted(shard.parent.glob("*.index*.json")):
        with reading(index):
            if index.is_file() and any(map(index.read_bytes().__contains__, names)):
                return index
    return None


@contextmanager
def reading(path: str | os.PathLike[str]) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise ExactError(f"{path}: cannot read ({error.strerror or error}); check the path") from None


@contextmanager
def damaged(place: object, kind: str) -> Iterator[None]:
    """Around another library's parser, whose errors on bad bytes share no base class."""
    try:
        yield
    except (ExactError, MemoryError, FileNotFoundError, PermissionError, IsADirectoryError):
        raise
    except Exception as error:
        cause = " ".join(str(error).split())[:160] or type(error).__name__
        raise ExactError(f"{place}: not a whole {kind} file ({cause}); save or fetch it again") from None


def check_present(path: Path) -> None:
    """Refuses a file that cannot be read, or that a clone left as a pointer. A pipe is not touched."""
    with reading(path):
        if not stat.S_ISREG(path.stat().st_mode):
            return
        with path.open("rb") as file:
            if file.read(24) == b"version https://git-lfs.":
                raise ExactError(f"{path}: this is a Git LFS pointer, not the file; run `git lfs pull`")
