"""Reads users' patterns as ±1, and writes decisions back in the shape and kind that were given.

Lists, tuples and arrays nest to any depth, in any jagged shape. A string is a run of one-letter cells, its
rows parted by white space, when the memories are strings or `hit` and `miss` are letters. Under `is_hit`,
other strings and all tuples inside a pattern are cells. What is given is never changed.
"""

import copy
import re
from collections.abc import Callable, Iterator
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from exact.errors import ExactError
from exact.hopfield.layout import Layout, Shape, box
from exact.rational import array, as_numpy

Signs: TypeAlias = NDArray[np.int8]


def _plain(given: Any) -> Any:
    """Tensors, data frames and exact arrays as NumPy arrays."""
    if type(given) is np.ndarray and given.dtype.kind in "biuf":
        return given
    if hasattr(given, "detach"):
        return as_numpy(given.double() if given.is_floating_point() else given)
    if hasattr(given, "arrange"):
        return np.asarray(given) if given.floats is None else given.floats
    if isinstance(given, np.ndarray):
        nested = given.dtype == object and given.size and isinstance(given.flat[0], list | np.ndarray)
        worded = given.dtype.kind == "U" and given.dtype.itemsize > 4
        return given.tolist() if nested or worded else np.asarray(given)
    return np.asarray(given) if hasattr(given, "__array__") and np.ndim(given) else given


def _like(given: Any, written: Any) -> Any:
    """Undoes `_plain`."""
    if hasattr(given, "detach"):
        return given.new_tensor(written)
    if hasattr(given, "arrange"):
        return array(written)
    if isinstance(given, np.ndarray) and isinstance(written, list):
        if given.dtype != object:
            return np.array(written)
        return np.fromiter(written, dtype=object) if given.ndim == 1 else written
    return written


def _samples(memories: Any) -> Iterator[Any]:
    """The cells in reading order, though of an array only the first that is not 1, or else the first."""
    if isinstance(plain := _plain(memories), list | tuple):
        for part in plain:
            yield from _samples(part)
    elif not isinstance(plain, np.ndarray):
        yield plain
    elif plain.size:
        yield plain.item(np.argmax(plain != 1))


def _usual_cells(memories: Any) -> tuple[Any, Any]:
    """1 and −1, unless the memories are 1 and 0 or booleans."""
    for cell in _samples(memories):
        if isinstance(cell, bool | np.bool_):
            return True, False
        if cell != 1:
            return 1, 0 if cell == 0 else -1
    return 1, -1


class Cells:
    """How one memory's cells are read and written. `memories` holds its patterns as rows of ±1."""

    _unknown: tuple[Any, ...] = ()

    def __init__(self, memories: Any, hit: Any, miss: Any, is_hit: Callable[[Any], object] | None) -> None:
        patterns = _plain(list(memories) if isinstance(memories, Iterator) else memories)
        if not isinstance(patterns, list | tuple | np.ndarray) or getattr(patterns, "ndim", 1) == 0:
            raise ExactError(f"memories is a {type(memories).__name__}; give a list or an array of patterns")
        if not len(patterns):
            raise ExactError("memories is empty; give at least one pattern")
        if is_hit is None and (callable(hit) or callable(miss)):
            raise ExactError("hit or miss is a function, so cells need a predicate; pass is_hit as well")
        if is_hit is not None and not callable(is_hit):
            raise ExactError(f"is_hit is {is_hit!r}; give a function from a cell to True or False")
        if isinstance(hit, list | np.ndarray) or isinstance(miss, list | np.ndarray):
            raise ExactError("hit or miss is a list or an array, and those nest; give one value, or a tuple")
        usual = _usual_cells(patterns) if is_hit is None and (hit is None or miss is None) else (1, -1)
        self.hit, self.miss = usual[0] if hit is None else hit, usual[1] if miss is None else miss
        self.is_hit = is_hit
        if is_hit is None and self.hit == self.miss:
            raise ExactError(f"hit and miss are both {self.hit!r}; give two different values")
        letters = [s for s in (self.hit, self.miss) if isinstance(s, str) and len(s) == 1]
        self._splits_text = isinstance(patterns[0], str) or (is_hit is None and len(letters) == 2)
        self._splits_tuples = is_hit is None and not isinstance(self.hit, tuple)
        self._pairs: dict[np.dtype[Any], NDArray[Any]] = {}
        self._word = re.compile("(?:{})+".format("|".join([r"\S", *map(re.escape, letters)])))
        self.layout = Layout(self._walk(patterns[0], [], top=True))
        if self.layout.shape is None or not self.layout.size:
            raise ExactError("memory 0 is not a pattern of cells; give a list of patterns, even for one")
        self.memories = self._read_batch(patterns, "memory")
        self.first = self.write(patterns[0], np.zeros_like(self.memories[:1]), single=True)

    def read(self, given: Any, what: str = "state") -> tuple[Signs, bool]:
        """A row of ±1 for each pattern, and whether one pattern was given rather than a batch."""
        plain = _plain(given)
        parts: list[Any] = []
        shape = self._walk(plain, parts, top=True)
        if self._fits(shape):
            return self._signs(parts, f"the {what}")[None], True
        if isinstance(plain, list | tuple | np.ndarray) and shape is not None:
            first = self._walk(plain[0], [], top=True) if len(plain) else self.layout.shape
            if self._fits(first):
                return self._read_batch(plain, what), False
        raise ExactError(
            f"the {what} has {Layout(shape).describe()} but the memories have {self.layout.describe()}; "
            "give one pattern of their shape, or a list of them"
        )

    def read_cues(self, given: Any, unknown: Any) -> tuple[Signs, bool]:
        """`read`, with a sign of 0 for each cell that is `unknown`."""
        if isinstance(unknown, list | np.ndarray) or unknown in (self.hit, self.miss):
            raise ExactError(f"unknown is {unknown!r:.80}; give one value that is neither a hit nor a miss")
        reader = copy.copy(self)
        reader._unknown = (unknown,)
        return reader.read(given, "cue")

    def write(self, given: Any, signs: Signs, single: bool) -> Any:
        """A copy of `given` with its cells rewritten. A sign of 0 leaves a cell as it is."""
        if single or isinstance(_plain(given), np.ndarray):
            return self._rewrite(given, signs.ravel(), 0, top=True)[0]
        batch = [self._rewrite(part, row, 0, top=True)[0] for part, row in zip(given, signs, strict=True)]
        return tuple(batch) if isinstance(given, tuple) else _like(given, batch)

    def _fits(self, shape: Shape) -> bool:
        return shape in (self.layout.shape, self.layout.size)

    def _read_batch(self, patterns: Any, what: str) -> Signs:
        if isinstance(patterns, np.ndarray) and self._fits(box(patterns.shape[1:])):
            return self._signs([patterns], what, batch=True).reshape(-1, self.layout.size)
        signs = np.empty((len(patterns), self.layout.size), np.int8)
        for i, pattern in enumerate(patterns):
            parts: list[Any] = []
            if not self._fits(shape := self._walk(pattern, parts, top=True)):
                raise ExactError(
                    f"{what} {i} has {Layout(shape).describe()} but memory 0 has {self.layout.describe()}; "
                    "give every pattern the same shape"
                )
            signs[i] = self._signs(parts, f"{what} {i}")
        return signs

    def _nests(self, kind: type, top: bool = False) -> bool:
        if issubclass(kind, str):
            return self._splits_text
        if issubclass(kind, tuple):
            return top or self._splits_tuples
        return issubclass(kind, list) or (hasattr(kind, "__array__") and not issubclass(kind, np.generic))

    def _is_row(self, items: Any) -> bool:
        nesting = [kind for kind in set(map(type, items)) if self._nests(kind)]
        return not nesting or all(isinstance(item, str) and len(item) == 1 for item in items)

    def _walk(self, given: Any, parts: list[Any], top: bool = False) -> Shape:
        """The shape of a pattern. Its cells are appended to `parts`, a run at a time."""
        plain = _plain(given)
        if isinstance(plain, np.ndarray):
            parts.append(plain)
            return box(plain.shape)
        if not self._nests(type(plain), top) or not isinstance(plain, str | list | tuple):
            parts.append([plain])
            return None
        if isinstance(plain, str):
            rows = self._word.findall(plain)
            if all(len(row) == 1 for row in rows):  # spaced letters: a row to a line
                rows = ["".join(found) for line in plain.splitlines() if (found := self._word.findall(line))]
            parts.append("".join(rows))
            return len(rows[0]) if len(rows) == 1 else tuple(map(len, rows))
        if self._is_row(plain):
            parts.append(plain)
            return len(plain)
        return tuple(self._walk(item, parts) for item in plain)

    def _signs(self, parts: list[Any], what: str, batch: bool = False) -> Signs:
        runs = [p.ravel() if isinstance(p, np.ndarray) else np.fromiter(p, object, len(p)) for p in parts]
        cells = runs[0] if len(runs) == 1 else np.concatenate(runs, dtype=object)
        if self._unknown and (blank := _equal(cells, *self._unknown)).any():
            if blank.all():
                return np.zeros(len(cells), np.int8)
            return self._signs([np.where(blank, cells[[blank.argmin()]], cells)], what, batch) * ~blank
        if self.is_hit is None:
            hits = _equal(cells, self.hit)
            if not (known := hits | _equal(cells, self.miss)).all():
                pattern, neuron = divmod(index := int(known.argmin()), self.layout.size)
                raise ExactError(
                    f"{what}{f' {pattern}' * batch} has {cells[index : index + 1].tolist()[0]!r} at neuron "
                    f"{self.layout.name(neuron)}, which is neither hit={self.hit!r} nor miss={self.miss!r}; "
                    "correct the cell, or pass hit= and miss=, or is_hit="
                )
        elif cells.dtype == object:
            hits = np.fromiter(map(self._test, cells), bool, len(cells))
        else:
            values = np.unique(cells)
            hits = np.fromiter(map(self._test, values.tolist()), bool)[np.searchsorted(values, cells)]
        return hits.view(np.int8) * np.int8(2) - np.int8(1)

    def _test(self, cell: Any) -> bool:
        try:
            return bool(self.is_hit(cell) if self.is_hit else cell == self.hit)
        except (AttributeError, LookupError, TypeError, ValueError) as error:
            raise ExactError(f"is_hit({cell!r}) raised {error!r}; it must take every cell") from error

    def _cell(self, old: Any, sign: int) -> Any:
        if not sign:
            return old
        name, maker = ("hit", self.hit) if sign > 0 else ("miss", self.miss)
        new = maker(old) if callable(maker) else maker
        if self.is_hit and self._test(new) != (sign > 0):
            raise ExactError(f"{name} gives {new!r}, which is_hit does not read as a {name}; make them agree")
        return new

    def _rewrite(self, given: Any, signs: Signs, at: int, top: bool = False) -> tuple[Any, int]:
        """The new pattern and the position after it."""
        plain = _plain(given)
        if isinstance(plain, np.ndarray):
            end = at + plain.size
            return _like(given, self._rewrite_array(plain, signs[at:end].reshape(plain.shape))), end
        if not self._nests(type(plain), top) or not isinstance(plain, str | list | tuple):
            return self._cell(plain, signs[at]), at + 1
        if isinstance(plain, str):
            letters = list(plain)
            for word in self._word.finditer(plain):
                span, end = slice(*word.span()), at + len(word[0])
                letters[span], at = map(self._cell, word[0], signs[at:end].tolist()), end
            if not all(isinstance(letter, str) and len(letter) == 1 for letter in letters):
                raise ExactError("the cells of a string are single letters; make hit and miss give letters")
            return "".join(letters), at
        if self._is_row(plain):
            items, at = list(map(self._cell, plain, signs[at : at + len(plain)].tolist())), at + len(plain)
        else:
            items = []
            for item in plain:
                new, at = self._rewrite(item, signs, at)
                items.append(new)
        return tuple(items) if isinstance(plain, tuple) else _like(given, items), at

    def _rewrite_array(self, old: NDArray[Any], signs: Signs) -> NDArray[Any]:
        """The dtype stays, unless it cannot hold the new cells."""
        if callable(self.hit) or callable(self.miss):
            cells = list(map(self._cell, old.ravel().tolist(), signs.ravel().tolist()))
            return _holding(cells, old.dtype).reshape(old.shape)
        if old.dtype not in self._pairs:
            self._pairs[old.dtype] = _holding([self._cell(None, -1), self._cell(None, 1)], old.dtype)
        new = self._pairs[old.dtype].take((signs > 0).view(np.uint8))
        return new if signs.all() else np.where(signs, new, old)


def _equal(cells: NDArray[Any], value: Any) -> NDArray[np.bool_]:
    if np.isscalar(value):
        return np.asarray(cells == value if value == value else cells != cells)  # NaN finds NaN
    return np.fromiter((cell == value for cell in cells.tolist()), bool, len(cells))


def _holding(cells: list[Any], dtype: np.dtype[Any]) -> NDArray[Any]:
    objects = np.fromiter(cells, object, len(cells))
    for kind in (dtype, None) if dtype.kind != "O" else ():
        try:
            if (held := np.array(cells, kind)).shape == objects.shape and held.tolist() == cells:
                return held
        except (OverflowError, TypeError, ValueError):
            continue
    return objects
