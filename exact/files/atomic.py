"""A file is written whole or not at all, even when the run is interrupted."""

import os
import secrets
import shutil
from pathlib import Path

from exact.arguments import checked_path
from exact.errors import ExactError
from exact.files.rechecking import is_rechecking


def write_atomically(path: str | os.PathLike[str], content: bytes | str) -> None:
    if is_rechecking():
        return
    target = Path(os.path.realpath(checked_path(path)))
    if target.exists() and not target.is_file():
        raise ExactError(f"{path}: this is not a plain file; name a file to write")
    draft = target.with_name(f".exact-{secrets.token_hex(8)}.part")
    try:
        try:
            with draft.open("xb") as file:
                if target.exists():
                    shutil.copymode(target, draft)
                file.write(content.encode() if isinstance(content, str) else content)
                file.flush()
                os.fsync(file.fileno())
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise ExactError(
            f"{path}: cannot write ({error.strerror}); choose a folder that exists and can be written"
        ) from None
