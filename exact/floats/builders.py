"""Turns an order into a program for a given number of terms.

Each builder takes a matrix of operands, sums every row in the same way, and returns each row's result.
"""

from collections.abc import Callable

import numpy as np

from exact.errors import ExactError, LimitError
from exact.floats.cores import CORES, shape_of
from exact.floats.program import ADD, EXACT, OPS, ROUND, SUBTRACT, ZERO, Builder, Indices, Program
from exact.floats.stages import PARTITIONS, SEQUENTIAL, SORTS, Explicit, Named, Stage
from exact.formats import Format

MOST_TERMS = 2**24


def build(stage: Stage, terms: int, inputs: Format | None) -> Program:
    """`inputs` sets a tensor core's block length. None means that the terms are not products, so that no
    tensor core would add them: they are added left to right in its place."""
    if not isinstance(terms, int | np.integer) or terms < 1:
        raise ExactError(f"terms is {terms!r}; give the length of the sum, at least 1")
    if terms > MOST_TERMS:
        raise LimitError(f"a sum has {terms:,} terms, over the limit of {MOST_TERMS:,}; sum it in parts")
    builder = _Stages(int(terms), inputs)
    builder.sum(stage, np.arange(terms, dtype=np.int32)[None], None)
    return builder.finish()


class _Stages(Builder):
    def __init__(self, terms: int, inputs: Format | None) -> None:
        super().__init__(terms)
        self.inputs = inputs

    def sum(self, stage: Stage | None, items: Indices, format: Format | None) -> Indices:
        stage, length = stage or SEQUENTIAL, items.shape[1]
        if isinstance(stage, Explicit):
            if stage.terms != length:
                raise ExactError(
                    f"the order is a tree over {stage.terms} terms, but this sum has {length}; "
                    "a named order fits any length"
                )
            return self.repeat(stage.program, items, format)
        name, format = stage.name, stage.format or format
        if name in (*SORTS, *CORES) and items.max() >= self.terms:
            raise ExactError(f"order {name} takes terms, not partial sums; put it after a '/'")
        if name in PARTITIONS:
            return self.sum(stage.combine, self.partials(stage, items, format), format)
        if name in SORTS:
            self.sorts.append((items, name == "descending"))
            return self.sum(stage.inner, items, format)
        if name == "tail" and (body := length - length % stage.count):
            items = np.column_stack([self.sum(stage.inner, items[:, :body], format), items[:, body:]])
        elif name in CORES and self.inputs:
            return self.blocks(name, shape_of(name, self.inputs)[0], items, format)
        elif name == "exact":
            return self.emit(EXACT, items, format)
        elif name == "kahan":
            return self.kahan(items, format)
        elif name == "halving":
            return self.halving(items, format)
        elif name == "pairwise":
            return self.divide(items, lambda sizes: sizes // 2, format)
        elif name == "random":
            # A bit generator's raw stream is the same in every NumPy, so a saved seed keeps its tree.
            draw = np.random.PCG64(stage.count).random_raw
            items = items[:, np.argsort(draw(length), kind="stable")]
            return self.divide(
                items, lambda sizes: 1 + (draw(len(sizes)) >> 1).astype("i8") % (sizes - 1), format
            )
        elif name == "reversed":
            items = items[:, ::-1]
        return self.chain(ADD, items[:, 0], items[:, 1:, None], format)

    def chain(self, op: int, first: Indices, links: Indices, format: Format | None) -> Indices:
        """total = op(total, *link) for each of links[row, link, operand]."""
        totals = np.column_stack([first, self.upcoming(*links.shape[:2])])
        self.emit(op, np.concatenate([totals[:, :-1, None], links], axis=2), format)
        return totals[:, -1]

    def blocks(self, core: str, size: int, items: Indices, format: Format | None) -> Indices:
        (rows, length), op = items.shape, OPS.index(core)
        whole = length - length % size
        total = self.chain(
            op, np.full(rows, ZERO), items[:, :whole].reshape(rows, whole // size, size), format
        )
        return self.chain(op, total, items[:, None, whole:], format) if whole < length else total

    def partials(self, stage: Named, items: Indices, format: Format | None) -> Indices:
        """Parts come in at most two lengths, and parts of one length are built together."""
        rows, length = items.shape
        count = min(stage.count, length)
        size, longer = divmod(length, count)
        groups = [(longer, size + 1), (count - longer, size)]
        if stage.name == "blocks":
            groups = [(size, count), (1, longer)]
        sums, part, term = [], 0, 0
        for number, size in groups:
            if number and size:
                if stage.name == "lanes":
                    picks = part + np.arange(number)[:, None] + count * np.arange(size)
                else:
                    picks = term + np.arange(number * size).reshape(number, size)
                sums.append(
                    self.sum(stage.inner, items[:, picks].reshape(-1, size), format).reshape(rows, -1)
                )
                part, term = part + number, term + number * size
        found = np.hstack(sums)
        if stage.partial and (lone := found < self.terms).any():
            found[lone] = self.emit(ROUND, found[lone][:, None], None)  # a part is a sum before it is cast
        return self.emit(ROUND, found[..., None], stage.partial) if stage.partial else found

    def halving(self, items: Indices, format: Format | None) -> Indices:
        """Adds the upper half onto the lower, as a SIMD register padded to a power of two is reduced."""
        while (length := items.shape[1]) > 1:
            half = 1 << (length - 1).bit_length() - 1
            sums = self.emit(ADD, np.stack([items[:, : length - half], items[:, half:]], axis=-1), format)
            items = np.hstack([sums, items[:, length - half : half]])
        return items[:, 0]

    def divide(self, items: Indices, cut: Callable[[Indices], Indices], format: Format | None) -> Indices:
        """Splits every run of two or more terms where `cut` says, a level at a time, then adds back up."""
        levels = []
        starts, sizes = np.array([0]), np.array([items.shape[1]])
        while (long := sizes > 1).any():
            starts, sizes = starts[long], sizes[long]
            left = cut(sizes)
            levels.append((starts, starts + left))
            starts, sizes = np.concatenate(levels[-1]), np.concatenate([left, sizes - left])
        totals = items.copy()  # a run's sum takes the place of its first term
        for left, right in reversed(levels):
            totals[:, left] = self.emit(ADD, np.stack([totals[:, left], totals[:, right]], axis=-1), format)
        return totals[:, 0]

    def kahan(self, items: Indices, format: Format | None) -> Indices:
        """From s = c = 0, for each term: y = term − c; t = s + y; c = (t − s) − y; s = t."""
        rows, length = items.shape
        if items.size > MOST_TERMS // 4:
            raise LimitError(f"a Kahan sum has over {MOST_TERMS // 4:,} terms; sum it in parts")
        start = self.emit(ROUND, np.full((rows, 1), ZERO), format)
        y = self.upcoming(rows, 4 * length - 2)[:, ::4]
        s = np.column_stack([start, y[:, :-1] + 1])
        c = np.column_stack([np.full(rows, ZERO, np.int32), y[:, :-1] + 3])
        operands = np.stack([items, c, s, y, y + 1, s, y + 2, y], axis=-1).reshape(rows, -1, 2)
        ops = np.tile(np.array([SUBTRACT, ADD, SUBTRACT, SUBTRACT], np.int8), length)
        return self.emit(ops[:-2], operands[:, :-2], format)[:, -1]
