"""Cuts a stack of matrix products into tiles and jobs for the engine, in memory near that of its operands."""

from dataclasses import dataclass
from functools import lru_cache
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import NDArray

from exact.floats.engine import Geometry, run
from exact.floats.lowering import Code
from exact.threads import spans, spread

_RUN_BYTES, _TILE_BYTES, _SLOTS_BYTES, _PANEL_BYTES = 1024, 4096, 1 << 19, 1 << 24
_JOB = 1 << 22
"""Terms in a job: enough to hide the cost of starting it."""

_NO_LOG, _NO_KEYS = np.zeros(0), np.zeros(0, np.int64)


@dataclass(frozen=True)
class _Plan:
    swapped: bool
    geometry: tuple[int, ...]
    jobs: tuple[tuple[int, ...], ...]
    scratch: int


def fill(
    code: Code,
    x: NDArray[Any],
    w: NDArray[Any],
    out: NDArray[Any],
    biased: bool,
    seed: int,
    log: NDArray[np.float64] = _NO_LOG,
) -> None:
    """out[s, i, j] = Σ x[s, i]·w[s, j]. All have the code's dtype, and out holds the bias if `biased`."""
    (x_flat, x_strides), (w_flat, w_strides) = _flat(x), _flat(w)
    plan = _plan(out.shape, x.shape[2], x_strides, w_strides, out.itemsize, code.slots, code.result, biased)
    if plan.swapped:
        x_flat, w_flat = w_flat, x_flat
    flat, key = out.reshape(-1), seed if code.large else None

    def work(job: tuple[int, ...]) -> None:
        scratch = np.empty(plan.scratch, code.dtype)
        keys = np.empty(_TILE_BYTES, np.int64) if code.large else _NO_KEYS
        run(code.rows, code.table, x_flat, w_flat, flat, plan.geometry, job, scratch, keys, key, log)

    spread(work, plan.jobs)


def _flat(a: NDArray[Any]) -> tuple[NDArray[Any], tuple[int, int, int]]:
    """Read-only, so that one compiled signature serves every array; and its strides."""
    _, rows, terms = a.shape
    turned = not a.flags.c_contiguous and (across := a.mT).flags.c_contiguous
    flat = (across if turned else a).ravel()
    flat.setflags(write=False)
    return flat, (rows * terms, 1, rows) if turned else (rows * terms, terms, 1)


@lru_cache(maxsize=1024)
def _plan(
    shape: tuple[int, ...],
    terms: int,
    x: tuple[int, ...],
    w: tuple[int, ...],
    itemsize: int,
    slots: int,
    result: int,
    biased: bool,
) -> _Plan:
    stacks, rows, lanes = shape
    out = rows * lanes, lanes, 1
    # Lanes go along the longer side. A side that is long enough already is spared the strided writes.
    swapped = rows > lanes and lanes < 128
    if swapped:
        rows, lanes, x, w, out = lanes, rows, w, x, (out[0], out[2], out[1])
    paired = lanes < 8 and stacks > lanes
    if paired:  # the stack takes the place of the lanes
        stacks, lanes, out = lanes, stacks, out[::-1]
        x, w = (0, x[1], x[0], x[2]), (w[1], w[0], w[2])
    else:
        x = x[0], x[1], 0, x[2]
    tile = max(min(_TILE_BYTES, _SLOTS_BYTES // slots) // itemsize, 1)
    most = min(
        _RUN_BYTES // itemsize // (4 if paired else 1), tile, max(_PANEL_BYTES // itemsize // terms, 16)
    )
    pack = paired or (lanes > 1 and (w[1] != 1 or rows > 8))
    if not pack:
        most = tile
    width = -(-lanes // -(-lanes // most))
    step = 1 if lanes < 8 else 64 if width > 128 else 16
    width = -(-width // step) * step
    height = 1 if paired else max(min(tile // width, rows), 1)
    pitch = -(-width * height // 16) * 16 + 16  # the extra line keeps slots off each other's cache sets
    geometry = Geometry(terms, *x, *w, *out, height, width, pack, pitch, slots, result, biased)  # type: ignore[call-arg]
    # A job takes whole panels, and enough rows to pay for packing them.
    row_spans = spans(rows, max(_JOB // (width * terms), 64))
    panels = max(_JOB // (width * terms * row_spans[0].stop), 1)
    lane_spans = [slice(i, min(i + panels * width, lanes)) for i in range(0, lanes, panels * width)]
    stack_spans = spans(stacks, max(_JOB // (rows * lanes * terms), 1))
    jobs = tuple(
        (s.start, s.stop, r.start, r.stop, c.start, c.stop)
        for s, r, c in product(stack_spans, row_spans, lane_spans)
    )
    scratch = 16 + slots * pitch + terms * width * (pack + paired)
    return _Plan(swapped, tuple(map(int, geometry)), jobs, scratch)
