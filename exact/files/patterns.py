"""Hopfield patterns from files, as ±1: grids drawn in letters, and any tensor that `read_tensor` reads.

A table has a pattern to a row, and an array one to each index of its first axis. Drawn grids are parted by
blank lines or titles, or take a line each with their rows parted by spaces. A file that could be cut into
patterns in two ways is refused, with the remedy.
"""

import math
import re
import sys
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from itertools import groupby, pairwise
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from exact.arithmetic import place_of_greatest
from exact.errors import ExactError
from exact.files.paths import reading, split_name
from exact.files.tensors import is_text, open_tensors, read_tensor, tensor_names
from exact.files.tensors.tables import read_table
from exact.files.tensors.texts import decoded
from exact.hopfield.functions import rational
from exact.hopfield.layout import Layout, box

HITS, MISSES = "Xx#*+1@█■●", "Oo.-0_·░□○"

_LARGEST = sys.float_info.max
_PARTS = re.compile(r'[^\s,;|"]+')
_NUMBER = re.compile(r"[-+−]?(\d[\d.]*|\.\d+)([eE][-+]?\d+)?|true|false", re.IGNORECASE)
_LABEL = re.compile(r"\s*([^\W\d_][\w -]*?)(:|\s{2,}|[\t,;])")


@dataclass(frozen=True)
class _Found:
    """Every cell in reading order, the shape that the file gives a pattern, and why that is in doubt."""

    cells: Any
    sizes: tuple[int, ...] | None
    """The shape of a pattern, unless it is jagged."""
    rows: tuple[int, ...]
    doubt: str = ""


def read_patterns(
    path: str | PathLike[str],
    *,
    threshold: object = None,
    shape: Sequence[int] | Layout | None = None,
    label: str | None = None,
    hit: str | None = None,
    miss: str | None = None,
    real: bool = False,
) -> Any:
    """The patterns, as an int8 array with one to each first index, or as lists of rows if they are jagged.

    A value of `threshold` or more is a hit; files of ±1, 0/1 or letters need none. `shape` is that of one
    pattern, or the layout of the memories that these states are for. `label` drops a table's "first" or
    "last" column; states need not have one. `hit` and `miss` name a grid's letters, if they are unusual.
    With `real`, numbers that have no threshold stay as they are, and a `?` in a grid is 0.
    """
    file = split_name(path)[0]
    lines: list[str] = []
    if is_text(path) and ".json" not in file.name.lower():
        with reading(file):
            if file.exists() and not file.is_file():
                raise ExactError(f"{file}: this is not a plain file; save the patterns to one")
            lines = decoded(file).split("\n")
    if letters := _letters([line.replace("?", miss or "O") for line in lines] if real else lines, hit, miss):
        if label is not None and not isinstance(shape, Layout):
            raise ExactError(f"{file}: it holds letters, and label is for tables of numbers; leave it out")
        found = _drawn(file, lines, *letters, "?" * (real and "?" not in letters))
    else:
        neurons = shape.size if isinstance(shape, Layout) else None
        found = _numeric(path, lines, threshold, label, neurons, real)
    signs = found.cells
    if shape is None:
        if found.doubt:
            raise ExactError(f"{file}: {found.doubt}")
        if found.sizes:
            return signs.reshape(-1, *found.sizes)
        layout = Layout(found.rows)
        return [np.split(pattern, layout.starts[1:-1]) for pattern in signs.reshape(-1, layout.size)]
    size = shape.size if isinstance(shape, Layout) else math.prod(shape)
    if 0 < size <= signs.size:
        layout = shape if isinstance(shape, Layout) else Layout(box(shape))
        rows = tuple(b - a for a, b in pairwise(layout.starts))
        refolds = sum(found.rows) == size and (1 in (len(rows), len(found.rows)) or layout is not shape)
        recuts = (found.doubt or len(found.rows) == 1) and set(found.rows) in ({size}, set(rows[:1]))
        stacked = recuts and (len(set(rows)) == 1 or found.rows[0] == size)
        if (rows == found.rows or refolds or stacked) and not signs.size % size:
            return signs.reshape((-1, size) if isinstance(shape, Layout) else (-1, *shape))
    wanted = f"the shape has {size} cells"
    if isinstance(shape, Layout):
        wanted = f"the memories have {shape.describe()}"
    has_labels = found.rows == (size + 1,)
    remedy = "drop a column of labels with --label first or last" if has_labels else "make them agree"
    own = Layout(found.rows[0] if len(found.rows) == 1 else found.rows).describe()
    raise ExactError(f"{file}: a pattern here has {own}, but {wanted}; {remedy}")


def _numeric(
    path: str | PathLike[str],
    lines: list[str],
    threshold: object,
    label: str | None,
    neurons: int | None,
    real: bool,
) -> _Found:
    file, name = split_name(path)
    if name is None and len(names := tensor_names(path)) > 1:
        tensors = open_tensors(file)
        matrices = [each for each in names if tensors[each].ndim > 1]
        name = matrices[0] if len(matrices) == 1 else None  # images beside their labels
    runs = groupby(lines, lambda line: bool((first := _PARTS.search(line)) and _NUMBER.fullmatch(first[0])))
    blocks = [len(list(run)) for is_data, run in runs if is_data]
    if len(blocks) > 1 and len(set(blocks)) == 1 and blocks[0] > 1 and not any("[" in line for line in lines):
        # A spreadsheet parts grids by rows of empty cells, which in a tensor would be missing values.
        values = read_table(file, "\n".join(line * bool(_PARTS.search(line)) for line in lines), name, None)
    else:
        values = read_tensor(path, name)
    values = values.reshape((1, values.size)) if values.ndim < 2 else values
    if label is not None and (neurons is None or values.shape[1:] == (neurons + 1,)):
        if label not in ("first", "last") or values.ndim != 2:
            raise ExactError(f"{file}: label is {label!r}; give first or last, and only for a table")
        values = values[:, 1:] if label == "first" else values[:, :-1]
    if not values.size:
        raise ExactError(f"{file}: it holds no cells; check that this is the right file")
    cells = values if real and threshold is None else _hits(file, values, threshold) * np.int8(2) - np.int8(1)
    sizes, doubt = tuple(values.shape[1:]), ""
    if len(blocks) > 1 and values.ndim == 2 and sum(blocks) == len(cells) and max(blocks) > 1:
        if len(set(blocks)) == 1:
            sizes = (blocks[0], *sizes)
        if len(set(blocks)) == 1 and not _is_table(file):
            return _Found(cells.reshape(-1), sizes, sizes[1:] * sizes[0])
        if len(set(blocks)) == 1 or not _is_table(file):
            doubt = _blocks_or_rows(blocks[0], sizes[-1])
            sizes = sizes[-1:]
    return _Found(cells.reshape(-1), sizes, sizes[-1:] * math.prod(sizes[:-1]), doubt)


def _blocks_or_rows(height: int, width: int) -> str:
    return (
        f"its rows come in blocks, so a pattern could be a row or a block; give --shape {width} for rows, "
        f"or --shape {height}x{width} for blocks"
    )


def _is_table(file: Path) -> bool:
    return file.name.lower().removesuffix(".gz").endswith((".csv", ".tsv"))


def _hits(file: Path, values: Any, threshold: object) -> NDArray[np.bool_]:
    if not isinstance(values, np.ndarray) and values.floats is not None:
        values = values.floats
    if isinstance(values, np.ndarray):
        values = values if values.dtype.kind in "biuf" else values.astype(np.float64)
        if np.isnan(values).any():
            raise ExactError(f"{file}: {_first(values, np.isnan(values))}; give numbers")
    ones: NDArray[np.bool_] = values == 1
    minus, zeros = values == -1, values == 0
    if (ones | minus).all() or (ones | zeros).all():
        return ones
    if threshold is None:
        strays = ~(ones | (minus if minus.sum() > zeros.sum() else zeros))
        raise ExactError(
            f"{file}: {_first(values, strays)}, so these are not all ±1 or all 0/1; for grey values give "
            "--threshold, the least that is a hit, and for a column of labels --label first or last"
        )
    least: Any = Fraction(rational(threshold, "threshold"))
    if isinstance(values, np.ndarray):
        near = float(max(-_LARGEST, min(least, _LARGEST)))
        least = np.float64(near if near >= least else math.nextafter(near, math.inf))  # no float lies between
    hits: NDArray[np.bool_] = values >= least
    if hits.all() or not hits.any():
        side = "reaches" if hits.all() else "is below"
        raise ExactError(
            f"{file}: every value {side} the threshold {threshold}; choose one within their range"
        )
    return hits


def _first(values: Any, where: NDArray[np.bool_]) -> str:
    place = place_of_greatest(where)
    return f"the value at {list(place)} is {str(values[place].item())[:40]}"


def _unlabelled(line: str, letters: str) -> str:
    label = _LABEL.match(line)
    return line[label.end() :] if label and len(set(label[1]) - set(letters + " ")) > 1 else line


def _mostly(cells: Sequence[str], letters: str) -> bool:
    return 2 * sum(map(set(letters).__contains__, cells)) > len(cells)


def _letters(lines: list[str], hit: str | None, miss: str | None) -> tuple[str, str] | None:
    """The hit and the miss, if more lines are drawn than are rows of numbers."""
    for name, letter in (("hit", hit), ("miss", miss)):
        if letter is not None and (len(letter) != 1 or not _PARTS.match(letter) or hit == miss):
            raise ExactError(
                f'{name} is {letter!r}; give one visible letter each for hit and miss, not , ; | or "'
            )
    known = (hit or HITS) + (miss or MISSES)
    counts: Counter[str] = Counter()
    drawn = numeric = 0
    for line in lines[:1000]:
        if parts := _PARTS.findall(_unlabelled(line[:2000], known)):
            bits = all(re.fullmatch("[01]{2,}", part) for part in parts)
            signed = re.search(r"[-(]1|1-", line[:2000])
            if not (bits or hit or miss) and (signed or all(map(_NUMBER.fullmatch, parts[-3:]))):
                numeric += 1
            elif _mostly(cells := "".join(parts), known) or _mostly(parts, known):
                drawn += 1
                counts.update(cells)
    if drawn <= numeric:
        return None

    def commonest(letters: str) -> str:
        return max((c for c in letters if c not in (hit, miss)), key=counts.__getitem__)

    return hit or commonest(HITS), miss or commonest(MISSES)


def _drawn(file: Path, lines: list[str], hit: str, miss: str, unknown: str) -> _Found:
    blocks: list[list[tuple[int, list[str]]]] = [[]]
    for number, line in enumerate(lines, 1):
        if re.match(r"\s*//" if "#" in (hit, miss) else r'[\s"]*(#|//)', line):
            continue
        parts = _PARTS.findall(_unlabelled(line, hit + miss + unknown).rstrip("\x1a"))
        cells = "".join(parts)
        strays = cells.replace(hit, "").replace(miss, "").replace(unknown, "")
        is_title = 2 * len(strays) > len(cells) and len(set(strays) - set(HITS + MISSES)) > 1
        if len(parts) > 2 and len(parts[-1]) > 1 and set(parts[:-1]) <= {hit, miss} and strays:
            raise ExactError(
                f"{file}, line {number}: {parts[-1][:40]!r} follows the cells; put a name before them"
            )
        if not cells or is_title or (re.fullmatch("-{3,}|={3,}|`{3}", strays) and strays == cells):
            blocks.append([])
        elif strays:
            raise ExactError(
                f"{file}, line {number}: {strays[0]!r} is neither the hit {hit!r} nor the miss {miss!r}; "
                "correct it, or name the letters with --hit and --miss"
            )
        else:
            blocks[-1].append((number, [cells] if len(parts) == len(cells) else parts))
    blocks = [block for block in blocks if block]
    every = [line for block in blocks for line in block]
    if not every:
        raise ExactError(
            f"{file}: no line is made of {hit!r} and {miss!r}; name the letters with --hit and --miss"
        )
    heights = {len(block) for block in blocks}
    by_row = _is_table(file) and (len(blocks) == 1 or len(heights) > 1)  # a spreadsheet's stray empty rows
    if by_row or any(len(rows) > 1 for _, rows in every):
        patterns = every
    else:
        patterns = [(block[0][0], [row for _, (row,) in block]) for block in blocks]
    shapes = [tuple(map(len, rows)) for _, rows in patterns]
    for (number, _), rows in zip(patterns, shapes, strict=True):
        if rows != shapes[0]:
            raise ExactError(
                f"{file}, line {number}: this pattern has {Layout(rows).describe()}, but the one at line "
                f"{patterns[0][0]} has {Layout(shapes[0]).describe()}; give them all one shape"
            )
    rows, doubt = shapes[0], ""
    sizes = rows if len(rows) == 1 else (len(rows), rows[0]) if len(set(rows)) == 1 else None
    if len(patterns) == 1 < len(every) and sizes:
        doubt = (
            f"its {len(rows)} lines could be one grid or a pattern each; give --shape {len(rows)}x{rows[0]} "
            f"or --shape {rows[0]}, or part the grids with blank lines"
        )
    elif _is_table(file) and sizes and patterns is not every and len(rows) > 1:
        doubt = _blocks_or_rows(*sizes)
    text = "".join(row for _, drawn in patterns for row in drawn)
    if miss not in text and any(len(_PARTS.findall(lines[number - 1])) > 1 for number, _ in every):
        doubt = "it has no letter for a miss, and blanks are not cells; write each miss as a dot"
    codes = np.frombuffer(text.encode("utf-32-le"), "<u4")
    return _Found((codes == ord(hit)).astype(np.int8) - (codes == ord(miss)), sizes, rows, doubt)
