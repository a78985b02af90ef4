"""Searches for the scheme that a quantizer followed. Whatever is named has reproduced every element."""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

from exact.errors import ExactError
from exact.formats import FORMATS
from exact.quantization import Quantized, Scheme, blocks
from exact.quantization.libraries import LIBRARIES
from exact.quantization.settings import CHOICES, POWERS
from exact.verify.quantizers.trials import Trials

ROUNDS = 8
"""How often a search starts again, after a scheme that fitted the sample missed some other element."""

CAUSES = {
    "scale rule": ("scale", "log2", "least_amax", "least_scale"),
    "rounding mode": ("rounding",),
    "reciprocal": ("division",),
    "scale format": ("scale_format", "codes_from"),
    "global scale": ("global_scale",),
    "zero point": ("zero_point",),
    "working precision": ("working", "scale_working"),
    "element format": ("element",),
    "block size": ("block",),
}


def _variants(scheme: Scheme, options: dict[str, Iterable[Any]]) -> Iterator[Scheme]:
    """Each scheme that differs in one of these options."""
    for key, values in options.items():
        for value in values:
            with suppress(ExactError):
                if (other := Scheme(scheme, **{key: value})) != scheme:
                    yield other


def of_libraries(scheme: Scheme) -> Iterator[tuple[str, Scheme]]:
    """Each library's form of this scheme, with the same elements and blocks."""
    for row in (row for row in LIBRARIES if re.fullmatch(row.schemes, scheme.name)):
        with suppress(ExactError):
            text = f"{scheme.name},{row.options}".rstrip(",")
            yield row.library, Scheme(text, block=scheme.block, element=scheme.element)


def _blockings(scheme: Scheme, trials: Trials) -> list[Scheme]:
    """The scheme with each likely block that cuts this tensor in another way, after the scheme itself."""
    shape, sizes = trials.x.shape, (16, 32, 64, 128, 256)
    own = blocks.fitted(scheme.block, shape)
    moved = [(*own[-k:], *own[:-k]) for k in range(1, len(own))]
    tried: list[Any] = ["tensor", "row", "column", "channel", *sizes, *((n, 1) for n in sizes), *moved]
    tried += [(n, n) for n in sizes]
    if isinstance(seen := trials.observed, Quantized):  # by its plainest name
        tried = [b for b in (*tried, seen.block) if blocks.fitted(blocks.block_of(b), shape) == seen.block]
    found = {own: scheme}
    for other in _variants(scheme, {"block": tried}):
        found.setdefault(blocks.fitted(other.block, shape), other)
    return list(found.values())


def search(scheme: Scheme, trials: Trials) -> Scheme | None:
    """Starts from the libraries' forms and the scale rules, and changes one option at a time."""
    elements = [name for name in FORMATS if name[:7] == scheme.element.name[:7]]
    elements += [trials.observed.element.name] if isinstance(trials.observed, Quantized) else []
    edits: dict[str, Iterable[Any]] = {**CHOICES, "element": elements, "least_amax": (0, 1e-4)}
    starts: list[Scheme] = []
    for cut in _blockings(scheme, trials):
        starts += [cut, *(own for _, own in of_libraries(cut)), *_variants(cut, {"scale": CHOICES["scale"]})]
    for start in (scheme, *_variants(scheme, {"scale": CHOICES["scale"]})):
        starts += _variants(start, {"rounding": CHOICES["rounding"]})

    def descend(here: Scheme) -> Scheme:
        while score := trials.score(here):
            if trials.score(best := min(_variants(here, edits), key=trials.score)) >= score:
                break
            here = best
        return here

    def ends() -> Iterator[Scheme]:
        yield from starts
        yield from map(descend, sorted(dict.fromkeys(starts), key=trials.score)[:4])

    for _ in range(ROUNDS):
        if (found := next((end for end in ends() if not trials.score(end)), None)) is None:
            return None
        if trials.reproduces(found):
            return _plainest(found, scheme, trials)
    return None


def _plainest(found: Scheme, scheme: Scheme, trials: Trials) -> Scheme:
    """Without each change that this data does not call for."""
    for key in found.changes(scheme):
        found = next(filter(trials.reproduces, _variants(found, {key: [getattr(scheme, key)]})), found)
    return found


def alike(found: Scheme, trials: Trials, scales_given: bool) -> tuple[str, ...]:
    """The options that could change some tensor's values, and do not change this one's."""
    keys = ["scale"] * (not scales_given) + ["rounding"] + ["division"] * (found.scale not in POWERS)
    others = [*_variants(found, {key: CHOICES[key] for key in keys}), *_blockings(found, trials)[1:]]
    return tuple(written(other.changes(found)) for other in others if trials.reproduces(other))


def causes(found: Scheme, scheme: Scheme, shape: blocks.Shape) -> dict[str, str]:
    """The changes that turn the scheme into the one found, under the names of their kinds."""
    changes, named = found.changes(scheme), {}
    sizes = [max(blocks.fitted(each.block, shape)) for each in (found, scheme)]
    turned = sizes[0] == sizes[1] or {found.block, scheme.block} == {(-1,), (-1, 1)}
    ties = all(each.rounding.startswith(("nearest", "add")) for each in (found, scheme))
    finer = {"block size": "block axis" * turned, "rounding mode": "tie rule" * ties}
    for cause, keys in CAUSES.items():
        if own := {key: changes[key] for key in keys if key in changes}:
            asked = {key: scheme.changes(found)[key] for key in own}
            words = f"It has {written(own)}, where the scheme has {written(asked)}."
            named[finer.get(cause) or cause] = words
    return named


def written(changes: dict[str, str]) -> str:
    return ",".join(map("=".join, changes.items()))
