"""`Scheme`: a named way to quantize, with options for its variants, and its one text form."""

import math
from dataclasses import dataclass, fields
from typing import Any

from exact.errors import ExactError
from exact.formats import Format
from exact.formats.integers import element_of
from exact.quantization import blocks
from exact.quantization.quantized import Quantized
from exact.quantization.settings import CHOICES, POWERS, SCHEMES, Settings

OPTIONS = tuple(field.name for field in fields(Settings))


@dataclass(frozen=True, init=False, repr=False)
class Scheme(Settings):
    """`Scheme("mxfp4", scale="even")`, or the same as text: `Scheme("mxfp4,scale=even")`."""

    name: str = ""

    def __init__(self, name: "str | Scheme", **options: Any) -> None:
        if not isinstance(name, str | Scheme):
            raise ExactError(f"scheme is {name!r:.80}; give a name such as 'mxfp4'")
        name, *parts = (part.strip() for part in str(name).split(","))
        if name not in SCHEMES:
            named = ", ".join(known for known in SCHEMES if not known.startswith(("int", "uint")))
            raise ExactError(f"{name!r:.80} is not a scheme; use {named}, int2 to int32, or uint2 to uint32")
        written = {key.strip(): value.strip() for key, _, value in (part.partition("=") for part in parts)}
        if len(written) < len(parts):
            raise ExactError(f"scheme {name}: an option is given twice; keep one")
        given = {key: _checked(key, value) for key, value in (SCHEMES[name] | written | options).items()}
        vars(self).update(vars(Settings(**given)), name=name)
        if conflict := self._conflict():
            raise ExactError(f"scheme {self}: {conflict}; change one of them")

    def _conflict(self) -> str:
        if isinstance(self.element, Format):
            has_one = self.element.emin <= 0 <= self.element.emax
            if not has_one or not Format.of("float32").holds(self.element):
                return "its element must fit inside float32, with 1 among its normal numbers"
            if self.scale == "range" or self.rounding == "add-half":
                return "scale=range and rounding=add-half need an integer element"
        if self.scale not in POWERS and self.scale_format == "e8m0":
            return f"e8m0 holds powers of two, which scale={self.scale} does not give"
        if self.global_scale != "none" and (self.scale, self.scale_format) != ("amax", "float8_e4m3fn"):
            return "a global scale goes with scale=amax and scale_format=float8_e4m3fn"
        if self.division == "inverse" and (self.scale in POWERS or self.global_scale != "none"):
            return "division=inverse goes with neither a power of two nor a global scale"
        return ""

    @property
    def spans_rows(self) -> bool:
        """Whether an element's value can depend on other rows than its own."""
        return self.global_scale != "none" or isinstance(self.block, str) or len(self.block) > 1

    def quantize(
        self, x: object, *, scales: object = None, zeros: object = None, global_scale: object = None
    ) -> Quantized:
        """What this quantizer makes of x, bit for bit. Calibrated scales replace those of its rule."""
        from exact.quantization.quantizer import quantize

        calibrated = {"scales": scales, "zeros": zeros, "global_scale": global_scale}
        own = all(part is None for part in calibrated.values())
        return Quantized.assembled(quantize(self, x, calibrated) | {"scheme": self if own else None})

    def changes(self, other: "Scheme") -> dict[str, str]:
        """The options, as text, that turn the other scheme into this one."""
        own = {key: value for key in OPTIONS if (value := getattr(self, key)) != getattr(other, key)}
        return {key: blocks.block_text(value) if key == "block" else str(value) for key, value in own.items()}

    def __str__(self) -> str:
        base = object.__new__(Scheme)
        vars(base).update({key: _checked(key, value) for key, value in SCHEMES[self.name].items()})
        return ",".join([self.name, *map("=".join, self.changes(base).items())])

    def __repr__(self) -> str:
        return f"Scheme({str(self)!r})"


def _checked(key: str, value: Any) -> Any:
    if key not in OPTIONS:
        raise ExactError(f"{key!r:.40} is not an option of a scheme; choose from: {', '.join(OPTIONS)}")
    if key in ("element", "block"):
        return element_of(value) if key == "element" else blocks.block_of(value)
    if key in CHOICES:
        if (text := str(value).removeprefix("torch.")) not in CHOICES[key]:
            raise ExactError(f"{key} is {value!r:.80}; choose from: {', '.join(CHOICES[key])}")
        return text
    try:
        if 0 <= (number := float(value)) < math.inf:
            return number
    except (TypeError, ValueError, OverflowError):
        pass
    raise ExactError(f"{key} is {value!r:.80}; give a number, 0 or more")
