"""What a real run of the user's code shows of paths that it might have taken: type tests and randomness."""

import cProfile
import dis
import os
import random
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from types import CodeType
from typing import Any

from exact.capture.holders import is_users_file

_ENTROPY = re.compile(
    r"urandom|getrandom|(\w+_time|time|perf_counter|monotonic)(_ns)?|(c|gm|local|strf)time"
    r"|date(time)?\.(now|utcnow|today)"
)
_ARRAYS = "ndarray|Tensor|generic|floating|float|float16|float32|float64|Real|Number"
_TEST = re.compile(
    rf" (GLOBAL:type|isscalar|issubdtype|is_floating_point|is_tensor|GLOBAL:isinstance .*\b({_ARRAYS})"
    r"|is_(cuda|cpu|mps|contiguous)|requires_grad POP_\w+"
    r"|dtype (kind|char|name|str)|(dtype|device type) (\S+ ){0,8}(COMPARE|IS|CONTAINS)_OP)\b"
)
"""A tensor's device, its layout and whether it needs a gradient count as parts of its type."""
_DTYPES = re.compile(
    r"\b(dtype|itemsize|nbytes|element_size|finfo|result_type|can_cast|type|isinstance|__class__"
    r"|is_floating_point|astype|as\w*array|to|half|bfloat16)\b"
)
"""A conversion is among them, since it gives an alias for one dtype and a copy for the others."""
_ENDS = ("POP_", "STORE_", "RETURN_", "RAISE_", "JUMP_")


@dataclass
class Findings:
    random: bool = False
    """Whether it asked the system for entropy or the time, as an unseeded generator does."""
    calls_next: bool = False
    type_test: str = ""
    """The place of one, unless it only decides whether to raise an error."""
    calls_type: bool = False
    """Whether that calls `type`, which is the one test that a traced array cannot pass."""
    typed: bool = False
    """Whether it may read a dtype."""


@contextmanager
def inspected() -> Iterator[Findings]:
    found, codes, before = Findings(), dict[CodeType, str](), sys.getprofile()

    def profile(frame: Any, event: str, called: Any) -> None:
        if event == "call":
            codes[frame.f_code] = frame.f_globals.get("__file__") or frame.f_code.co_filename
        elif event == "c_call" and called is next:
            found.calls_next |= is_users_file(frame.f_code.co_filename)
        elif event == "c_call" and _ENTROPY.fullmatch(called.__qualname__):
            code = frame.f_back.f_code if frame.f_globals.get("__name__") == "uuid" else frame.f_code
            found.random |= (
                is_users_file(code.co_filename) or code is random.SystemRandom.getrandbits.__code__
            )
        if event == "call" and frame.f_code is random.Random.seed.__code__:
            found.random |= frame.f_locals["a"] is None

    sys.setprofile(profile)
    try:
        yield found
    finally:
        sys.setprofile(before if callable(before) else None)
        if isinstance(before, cProfile.Profile):
            before.enable()
    found.random |= random.SystemRandom.random.__code__ in codes
    for code in (code for code, file in codes.items() if is_users_file(file) and "<frozen" not in file):
        for line, text in _statements(code):
            found.typed |= bool(_DTYPES.search(text))
            if _TEST.search(text) and not found.calls_type:
                found.type_test = f"({os.path.basename(code.co_filename)}, line {line})"
                found.calls_type = "GLOBAL:type " in text


@lru_cache(256)
def _statements(code: CodeType) -> list[tuple[int | None, str]]:
    """The names and comparisons up to each jump or store, but for those that lead straight to a `raise`."""
    found, words = list[tuple[int | None, str]](), [""]
    for step in dis.get_instructions(code):
        if step.opname.startswith("LOAD_") and isinstance(step.argval, str):
            words.append("GLOBAL:" * (step.opname in ("LOAD_GLOBAL", "LOAD_NAME")) + step.argval)
        elif step.opname in ("COMPARE_OP", "IS_OP", "CONTAINS_OP"):
            words.append(step.opname)
        elif step.opname.startswith(_ENDS):
            text, words = " ".join([*words, step.opname]), [""]
            found.append((step.positions and step.positions.lineno, text))
            if step.opname.startswith("RAISE_"):
                found.pop()
                line = found[-1][0] if found else None
                while found and found[-1][0] == line and "POP_JUMP" in found[-1][1]:
                    found.pop()
    return found
