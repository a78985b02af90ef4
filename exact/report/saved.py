"""Saved results: versioned JSON that a person can read, with every exact value whole.

Loading runs nothing from the file. It builds only the record classes that the views declare.
A value that JSON lacks is an object with a key that starts with "$", such as {"$fraction": "1/3"}.
"""

import json
import math
import pkgutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import fields
from fractions import Fraction
from importlib import import_module
from os import PathLike
from typing import Any

import numpy as np
from numpy.typing import NDArray

import exact
from exact.arguments import checked_path
from exact.errors import ExactError
from exact.files.paths import reading
from exact.formats.format import dtype_named
from exact.records import KINDS, Record
from exact.report import markdown, views
from exact.report.migrations import VERSION, migrated
from exact.report.paging import page_of
from exact.report.provenance import Provenance

FORMAT = "exact-nn result"


def dumps(record: Record, provenance: Provenance | None) -> str:
    """`outcome` and `headline` are there for people and scripts. Loading works them out again."""
    page = page_of(record)
    document = {
        "format": FORMAT,
        "version": VERSION,
        "outcome": page.outcome,
        "headline": page.headline,
        "record": _encode(record),
        "provenance": provenance and vars(provenance) | {"call": _encode(provenance.call)},
    }
    # A lone surrogate, as in a file name that is not UTF-8, becomes its JSON escape.
    return _layout(document, "").encode(errors="backslashreplace").decode() + "\n"


def read(path: str | PathLike[str]) -> tuple[Record, Provenance | None]:
    return _built(read_document(path), str(path))


def loads(content: str | bytes, place: str) -> tuple[Record, Provenance | None]:
    return _built(_document(content, place), place)


def read_document(path: str | PathLike[str]) -> dict[str, Any]:
    """A saved result as plain JSON values, of a version that this reads."""
    with reading(path):
        content = checked_path(path).read_bytes()
    return _document(content, str(path))


def _document(content: str | bytes, place: str) -> dict[str, Any]:
    try:
        document = json.loads(content)
    except (ValueError, RecursionError) as error:
        raise ExactError(f"{place}: not whole JSON ({error}); give a result saved by -o FILE.json") from None
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise ExactError(f"{place}: this JSON is not a saved result; give one saved by -o FILE.json")
    version = document.get("version")
    if isinstance(version, int) and version > VERSION:
        raise ExactError(f"{place}: saved in format {version}, but this reads {VERSION}; upgrade exact-nn")
    with damage(place):
        if type(version) is not int or version < 1:
            raise ValueError(f"the format version is {version!r}")
    return document


def _built(document: dict[str, Any], place: str) -> tuple[Record, Provenance | None]:
    with damage(place):
        record = _decode(migrated(document["record"], document["version"]))
        provenance = provenance_in(document)
        markdown.render(page_of(record), provenance)  # reads every field that any form shows
        if record.outcome != document["outcome"]:
            raise ValueError("its outcome is not that of its record")
    return record, provenance


def provenance_in(document: dict[str, Any]) -> Provenance | None:
    fields = document["provenance"]
    return None if fields is None else Provenance(**fields | {"call": _decode(fields.get("call"))})


@contextmanager
def damage(place: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # a field of the wrong type can fail in any way
        cause = f"{error} is missing" if isinstance(error, KeyError) else str(error)[:200]
        raise ExactError(f"{place}: the saved result is damaged ({cause}); run its command again") from None


def _encode(value: Any) -> Any:
    match value:
        case np.generic() if not isinstance(value, str):
            if value.dtype.kind in "biu":
                return _encode(value.item())
            return {"$scalar": value.dtype.name, "value": _encode(float(value))}
        case None | bool() | str():
            return value
        case int():  # many JSON readers would round a longer integer
            return value if abs(value) <= 2**53 else {"$integer": _rational().fraction_text(Fraction(value))}
        case float():
            return value if math.isfinite(value) else {"$float": str(value)}
        case Fraction():
            return {"$fraction": _rational().fraction_text(value)}
        case tuple() | list():
            return [_encode(item) for item in value]
        case dict() if all(isinstance(key, str) for key in value):
            items = {key: _encode(item) for key, item in value.items()}
            return {"$dict": items} if any(key.startswith("$") for key in items) else items
        case np.ndarray():
            return {
                "$numpy": "str" if value.dtype.kind == "U" else value.dtype.name,
                "shape": list(value.shape),
                "values": _elements(value.ravel()),
            }
        case Record():
            own = {f.name: _encode(getattr(value, f.name)) for f in fields(value) if f.init}  # type: ignore[arg-type]
            return {"$record": f"{value.subject}.{type(value).__name__}", **own}
    return _encode_own(value)


def _encode_own(value: Any) -> Any:
    """By class name, so that saving imports nothing that the record did not."""
    names = {cls.__name__ for cls in type(value).__mro__ if cls.__module__.startswith("exact.")}
    if "Array" in names:
        if value.floats is not None:
            return {"$exact": _encode(value.floats)}
        return {"$exact": value.arrange(np.ravel).to_text(), "shape": list(value.shape)}
    if "Enclosure" in names:
        return {"$enclosure": [_encode(value.lower), _encode(value.upper)]}
    if "Format" in names:
        return {"$format": value.name}
    if "Floats" in names:
        return {"$floats": str(value)}
    if "Order" in names:
        return {"$order": str(value)}
    raise TypeError(f"a record cannot save a {type(value).__name__}")


def _elements(values: NDArray[Any]) -> list[Any]:
    if values.dtype.kind in "OU":
        return [_encode(value) for value in values.tolist()]
    if values.dtype.kind in "biu":
        short = int(values.min(initial=0)) >= -(2**53) and int(values.max(initial=0)) <= 2**53
        return list((values if short else values.astype(str)).tolist())
    wide = values.astype(np.float64)
    elements: list[Any] = wide.tolist()
    for i in np.flatnonzero(~np.isfinite(wide)):
        elements[i] = str(elements[i])
    return elements


def _decode(value: Any) -> Any:
    match value:
        case list():
            return tuple(map(_decode, value))
        case {"$record": str(kind), **own}:
            return _record_class(kind)(**{str(name): _decode(item) for name, item in own.items()})
        case {"$integer": str(text)}:
            return int(_rational().parse(text))
        case {"$float": str(text)}:
            return float(text)
        case {"$fraction": str(text)}:
            return _rational().parse(text)
        case {"$scalar": str(dtype), "value": item}:
            return _numpy(dtype, [_decode(item)])[0]
        case {"$numpy": str(dtype), "shape": list(shape), "values": list(items)}:
            return _numpy(dtype, items).reshape(shape)
        case {"$exact": dict(floats)}:
            return _rational().array(_decode(floats))
        case {"$exact": list(items), "shape": list(shape)}:
            return _rational().array(items).reshape(tuple(shape))
        case {"$enclosure": [lower, upper]}:
            return import_module("exact.rational.enclosure").Enclosure(_decode(lower), _decode(upper))
        case {"$format": str(name)}:
            return import_module("exact.formats").Format.of(name)
        case {"$floats": str(text)}:
            return import_module("exact.floats").Floats.parse(text)
        case {"$order": str(text)}:
            return import_module("exact.floats").Order.parse(text)
        case {"$dict": dict(items)}:
            return {key: _decode(item) for key, item in items.items()}
        case dict():
            if tags := [key for key in value if key.startswith("$")]:
                raise ValueError(f"cannot read its {tags[0]}")
            return {key: _decode(item) for key, item in value.items()}
    return value


def _numpy(name: str, items: list[Any]) -> NDArray[Any]:
    dtype = dtype_named(name)
    if dtype.kind == "O":
        return np.fromiter(map(_decode, items), dtype, len(items))
    if dtype.kind in "biuU":
        return np.array(items, dtype)
    return np.array(items, np.float64).astype(dtype)


def _record_class(kind: str) -> type[Record]:
    subject = kind.partition(".")[0]
    if subject in {module.name for module in pkgutil.iter_modules(views.__path__)}:
        import_module(f"{views.__name__}.{subject}")
    if kind not in KINDS:
        raise ValueError(f"exact-nn {exact.__version__} has no record {kind!r}")
    return KINDS[kind]


def _rational() -> Any:
    return import_module("exact.rational")


def _layout(value: Any, margin: str) -> str:
    """Indented JSON in which a list of plain values, or a tagged one, keeps to one line."""
    inner = margin + "  "
    if isinstance(value, dict) and (
        len(value) > 1 or any(isinstance(v, dict | list) for v in value.values())
    ):
        lines = [f"{_layout(key, inner)}: {_layout(item, inner)}" for key, item in value.items()]
        return f"{{\n{inner}" + f",\n{inner}".join(lines) + f"\n{margin}}}"
    if isinstance(value, list) and not {dict, list}.isdisjoint(map(type, value)):
        return f"[\n{inner}" + f",\n{inner}".join(_layout(item, inner) for item in value) + f"\n{margin}]"
    return json.dumps(value, ensure_ascii=False, allow_nan=False)
