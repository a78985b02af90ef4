"""The one engine. It runs any program's instructions on a tile of outputs at a time.

Order matters only along a sum, so the loops run across outputs, and no result depends on the tiling.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from exact.compiled import each, inline, kernel, lazy
from exact.floats import instructions as I
from exact.floats import passes
from exact.floats.passes import Factors
from exact.floats.pointers import address, at
from exact.formats.bits import mix


class Geometry(NamedTuple):
    """out[stack, row, lane] = Σ x[stack, row, lane, term]·w[stack, lane, term], with strides in elements."""

    terms: int
    x_stack: int
    x_row: int
    x_lane: int
    """0, unless the sums are paired."""
    x_term: int
    w_stack: int
    w_lane: int
    w_term: int
    out_stack: int
    out_row: int
    out_lane: int
    tile_rows: int
    tile_lanes: int
    pack: int
    """Whether to copy each panel of w to scratch, term by term. Without that, w_lane must be 1."""
    pitch: int
    """From one slot to the next."""
    slots: int
    result: int
    biased: int


def _seconds(code: Any, _: Any, x: Any, w: Any, __: Any, geometry: Any, job: Any, *rest: Any) -> float:
    """A sixth of the time uncompiled, as this is slow to compile. The larger build has no such form."""
    if rest[2] is not None or max(x.size, w.size) > 1 << 20:
        return math.inf
    g, (stacks, rows, lanes) = Geometry(*geometry), (job[i + 1] - job[i] for i in (0, 2, 4))
    tiles = stacks * -(-rows // g.tile_rows) * -(-lanes // g.tile_lanes)
    one_by_one = x.itemsize == 8 and (code[:, 0] == I.FUSED).any()
    return float(len(code) * (1e-5 * tiles + 1e-6 * one_by_one * stacks * rows * max(lanes, 16)))


@lazy(_seconds)
def run(
    code: Any,
    table: Any,
    x: Any,
    w: Any,
    out: Any,
    geometry: Any,
    job: Any,
    scratch: Any,
    keys: Any,
    seed: Any,
    log: Any,
) -> None:
    """`job` is a range each of stacks, rows and lanes. `out` holds the bias, if the geometry says so.

    `seed` is None for the smaller build, which compiles faster. `log` takes the first output's value after
    every instruction, unless it is empty.
    """
    g = Geometry(*geometry)
    slots = at(address(scratch), (-scratch.ctypes.data & 63) // scratch.itemsize)
    w_panel = at(slots, g.slots * g.pitch)
    x_panel = at(w_panel, g.terms * g.tile_lanes)
    result = at(slots, g.result * g.pitch)
    for i in each(2 * g.pitch):  # the slots of the bias and of zero
        slots[i] = 0
    for stack in range(job[0], job[1]):
        for lane in range(job[4], job[5], g.tile_lanes):
            used = min(g.tile_lanes, job[5] - lane)
            lanes = min((used + 15) & ~15, g.tile_lanes) if g.pack else used
            w_first, w_term = at(address(w), stack * g.w_stack + lane * g.w_lane), g.w_term
            if g.pack:
                _pack(w_first, g.w_lane, g.w_term, g.terms, used, lanes, w_panel)
                w_first, w_term = w_panel, lanes
            for row in range(job[2], job[3], g.tile_rows):
                rows = min(g.tile_rows, job[3] - row)
                x_first, x_term = (
                    at(address(x), stack * g.x_stack + row * g.x_row + lane * g.x_lane),
                    g.x_term,
                )
                if g.x_lane:
                    _pack(x_first, g.x_lane, g.x_term, g.terms, used, lanes, x_panel)
                    x_first, x_term = x_panel, lanes
                corner = stack * g.out_stack + row * g.out_row + lane * g.out_lane
                tile = at(address(out), corner)
                for r in range(rows * g.biased):
                    _copy(at(tile, r * g.out_row), g.out_lane, at(slots, r * lanes), 1, used)
                if seed is not None:
                    for r in range(rows):
                        for i in range(lanes):
                            keys[r * lanes + i] = mix(mix(seed) ^ (corner + r * g.out_row + i * g.out_lane))
                factors = Factors(x_first, g.x_row, x_term, w_first, w_term, rows, lanes, g.x_lane != 0)
                _execute(code, table, slots, g.pitch, factors, address(keys), seed, log)
                for r in range(rows):
                    _copy(at(result, r * lanes), 1, at(tile, r * g.out_row), g.out_lane, used)


@inline
def _copy(source: Any, source_step: int, target: Any, target_step: int, count: int) -> None:
    if source_step == 1 and target_step == 1:
        for i in each(count):
            target[i] = source[i]
    else:
        for i in each(count):
            target[i * target_step] = source[i * source_step]


@kernel
def _pack(source: Any, lane_step: int, term_step: int, terms: int, used: int, lanes: int, panel: Any) -> None:
    """panel[term, lane], padded with zeros. Reading sixteen lanes at a time keeps them in cache."""
    width = used if lane_step == 1 else 16
    for lane in range(0, used, width):
        for term in each(terms):
            first = at(source, lane * lane_step + term * term_step)
            _copy(first, lane_step, at(panel, term * lanes + lane), 1, min(width, used - lane))
    for term in each(terms if used < lanes else 0):
        for i in each(lanes - used):
            at(panel, term * lanes + used)[i] = 0


@inline
def _execute(
    code: Any, table: Any, slots: Any, pitch: int, f: Factors, keys: Any, seed: Any, log: Any
) -> None:
    size = f.rows * f.lanes
    position: Any = np.int64(0)  # a literal would compile each callee twice
    while position < len(code):
        action, source, rule = code[position, 0], code[position, 2], code[position, 3]
        slot, row = at(slots, code[position, 1] * pitch), at(address(table), max(rule, 0) * table.shape[1])
        following = 0
        if action <= I.FUSED:
            passes.products(action, slot, f, source)
        elif I.ADD <= action <= I.KEEP:
            passes.sums(action, slot, at(slots, source * pitch), size, int(row[I.MODE]))
        elif seed is not None:
            operands = at(address(code), 4 * position + 4)
            following = source if action >= I.BLOCK else 0
            if action == I.BLOCK:
                passes.block(slot, at(slots, I.SPARE_SLOT * pitch), f, operands, following, row)
            elif action == I.EXACT:
                passes.exact(slot, slots, pitch, f, operands, following, row, keys, position)
            else:
                term, other = (0, source) if action == I.WIDE_ADD else (source, 0)
                passes.wide(action, slot, at(slots, other * pitch), f, term, row, keys, position)
        method = int(row[I.METHOD]) if rule >= 0 else I.NOTHING
        if I.NOTHING < method < I.BY_MODE:
            passes.round_to_nearest(method, slot, size, row)
        elif seed is not None and method:
            passes.round_otherwise(method, slot, size, row, keys, position)
        if log.size:
            log[position] = slot[0]
        position += 1 + following
