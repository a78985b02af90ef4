"""A recipe's one text form: its format, then whichever settings differ from their defaults."""

import re
from typing import TYPE_CHECKING, Any

from exact.errors import ExactError
from exact.floats.cores import CORES, floor_of
from exact.floats.stages import COUNTED, PLAIN, SORTS

if TYPE_CHECKING:
    from exact.floats.recipe import Floats

_SCHEMES = ("weights", "inputs")
_KEYS = ("accumulate", "output", "order", "bias", "rounding", "cast", "seed", *_SCHEMES)
_EXAMPLE = "bfloat16,accumulate=float32,order=lanes:8,fma,bias=last"


def write(floats: "Floats") -> str:
    defaults = floats.format, floats.format, "sequential", "first", "nearest-even", None, 0, None, None
    parts = [floats.format.name]
    for key, default in zip(_KEYS, defaults, strict=True):
        if (value := str(getattr(floats, key))) != str(default):
            parts.append(f"{key}=({value})" if key in _SCHEMES and "," in value else f"{key}={value}")
        if key == "order" and floats.fma:
            parts.append("fma")
    return ",".join([*parts, *(f"layer:{name}=({own})" for name, own in floats.layers)])


def read(text: str) -> dict[str, Any]:
    """The arguments of `Floats`. `order=` may be left off before a named order."""
    if not isinstance(text, str):
        raise ExactError(f"a recipe is {text!r:.80}; give text such as {_EXAMPLE}")
    format, *parts = _split(text)
    settings: dict[str, Any] = {"format": format}
    layers: dict[str, object] = {}
    for part in parts:
        key, _, written = (piece.strip() for piece in part.partition("="))
        value: object = written
        if part == "fma":
            value = True
        elif re.split("[:@/]", part)[0] in (*PLAIN, *SORTS, *COUNTED):
            key, value = "order", part
        elif not (key in _KEYS or key.startswith("layer:")) or not written:
            raise ExactError(
                f"recipe {text[:60]!r}: cannot read {part[:40]!r}; after the format write fma or "
                f"{', '.join(f'{key}=' for key in _KEYS)}, as in {_EXAMPLE}"
            )
        elif key == "seed" and re.fullmatch("[0-9]{1,19}", written):
            value = int(written)
        elif (key in _SCHEMES or key not in _KEYS) and written[0] + written[-1] == "()":
            value = written[1:-1]
        held, name = (layers, key[6:]) if key.startswith("layer:") else (settings, key)
        if name in held:
            raise ExactError(f"recipe {text[:60]!r}: {key} is given twice; keep one")
        held[name] = value
    return settings | {"layers": layers}


def _split(text: str) -> list[str]:
    """At the commas outside all brackets."""
    parts, start, depth = [], 0, 0
    for match in re.finditer(r"[(){},]", text):
        if match[0] != ",":
            depth += 1 if match[0] in "({" else -1
        elif depth == 0:
            parts.append(text[start : match.start()].strip())
            start = match.end()
    return [*parts, text[start:].strip()]


def check_cores(floats: "Floats") -> None:
    """Refuses formats that the order's tensor core lacks. If it names its own, that waits for a sum."""
    if "@" not in floats.order.text:
        for core in CORES:
            if core in floats.order.text:
                floor_of(core, floats.format, floats.accumulate)
