"""Bounds on b(x) − a(x) over boxes, for the stages of two networks, or of one in floats and over the reals.

Relaxing each by itself loses twice what either does, however alike they are. So an activation of b may be
written as its partner in a plus their difference, f(z + d) − f(z) = s·d, where s is among f's slopes. That
loses only as much as d is large (ReluDiff, NeuroDiff). Each neuron takes the tighter way, box by box.
"""

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from exact.arithmetic import Doubles
from exact.threads import spans
from exact.verify.bounds import Interval
from exact.verify.bounds.interval import EPSILON
from exact.verify.bounds.recipe import quietly
from exact.verify.certify.kernels import UNDERFLOW
from exact.verify.certify.relaxation import PAUSE, Relaxation, derivative, opening, relax, whole_range
from exact.verify.certify.stages import Activation, Affine, Indices, Stage, Stages, span

MOST_ENTRIES, SKETCHES = 2**22, 3
"""In the rows that are bounded at once; and the random sums of a stage's open neurons that guide a split."""


@dataclass(frozen=True)
class _Link:
    """Partners, and the stages that stand for b's: d; then a's result, s·d and b's own; then their sum."""

    ours: Activation
    theirs: Activation
    gap: Affine
    parts: Activation
    total: Affine


class Difference:
    """One set of stages that holds a's, then b's on the same inputs, then their outputs' differences."""

    def __init__(self, a: Stages, b: Stages) -> None:
        self.a, self.b, self._stages, self._links = a, b, list(a.stages), list[_Link]()
        self._places = np.arange(b.size)
        """Of b's variables, among the joint ones."""
        partners = (stage for stage in a.stages if isinstance(stage, Activation))
        for stage in b.stages:
            sources = self._places[stage.sources]
            if isinstance(stage, Activation) and (ours := next(partners, None)) and _alike(ours, stage):
                gap = self._sum([sources, ours.sources], [1, -1])
                parts = Activation(self._size, np.concatenate([_numbers(ours), _numbers(gap), sources]))
                self._stages.append(parts)
                total = self._sum(np.split(_numbers(parts), 3), [1, 1, 1])
                self._links.append(_Link(ours, stage, gap, parts, total))
            else:
                self._stages.append(replace(stage, start=self._size, sources=sources))
            self._places[span(stage)] = _numbers(self._stages[-1])
        self._last = self._sum([self._places[b.outputs], a.outputs], [1, -1])
        self.joint = Stages(a.inputs, tuple(self._stages), _numbers(self._last), backward_only=True)
        self._arguments = [np.flatnonzero(own.tables.feeds[own.inputs :]) + own.inputs for own in (a, b)]
        self.width = a.inputs + sum(map(len, self._arguments))

    @property
    def _size(self) -> int:
        return int(span(self._stages[-1]).stop)

    def _sum(self, terms: list[Indices], signs: list[int]) -> Affine:
        sources = np.stack(terms, 1)
        weights, zeros = np.broadcast_to(np.array(signs, float), sources.shape), np.zeros(sources.shape)
        self._stages.append(stage := Affine(self._size, sources, weights, zeros[:, 0], zeros, zeros[:, 0]))
        return stage

    def known(self, boxes: Sequence[Doubles]) -> Doubles:
        """[box, lower or upper, the inputs and then the activations' arguments], from a start of each."""
        ends = np.tile([[-np.inf], [np.inf]], (len(boxes), 1, self.width))
        for own, box in zip(ends, boxes, strict=True):
            own[:, : box.shape[1]] = box
        return ends

    @quietly
    def bound(self, known: Doubles, deadline: float = math.inf) -> tuple[Doubles, Doubles, Doubles]:
        """For each box: a bound on every |b − a|, its slopes, and what each input's width costs.

        It tightens `known` in place, which saves most of the work on a part of the box. Once
        `time.monotonic` passes the deadline, the neurons that are left get quick, loose bounds.
        """
        inputs, *arguments = np.split(known, np.cumsum([self.a.inputs, len(self._arguments[0])]), -1)
        lower, upper = inputs.swapaxes(0, 1)
        sides = zip((self.a, self.b), self._arguments, arguments, strict=True)
        first, second = (_relaxed(lower, upper, *side, deadline) for side in sides)
        lines, sizes = np.zeros((len(lower), self.joint.size, 4)), np.zeros((len(lower), self.joint.size))
        for own, places in (second, self._places), (first, slice(self.a.size)):
            lines[:, places], sizes[:, places] = own.lines, np.maximum(-own.ends[:, 0], own.ends[:, 1])
        for gap in (*(link.gap for link in self._links), self._last):
            sizes[:, span(gap)] = sizes[:, gap.sources].sum(-1)
        for link in self._links:
            lines[:, span(link.total)] = 0
            sizes[:, span(link.parts)] = np.tile(sizes[:, span(link.ours)] + sizes[:, span(link.total)], 3)
        joint = replace(first, stages=self.joint, lines=lines, states=np.maximum(first.states, second.states))
        links, costs = {link.parts.start: link for link in self._links}, np.zeros(lower.shape)
        lines[:, : self.a.inputs, 1::2] += self.joint.tables.gamma * sizes[:, : self.a.inputs, None] * [-2, 2]
        for stage in self.joint.stages:
            if stage.start in links:
                costs += _relax_link(links[stage.start], first, second, joint, deadline)
            _pad(stage, lines[:, span(stage)], sizes, self.joint.tables.gamma)
        bounds, slopes = self._largest_gaps(first, second, joint, deadline)
        return bounds, slopes, np.nan_to_num(costs * (upper - lower))

    def _largest_gaps(
        self, first: Relaxation, second: Relaxation, joint: Relaxation, deadline: float
    ) -> tuple[Doubles, Doubles]:
        """Each output starts from its two intervals. The loosest are then bounded backward, some at a time,
        until the others cannot matter or the deadline has passed."""
        a, b = first.ends[..., self.a.outputs], second.ends[..., self.b.outputs]
        loose = np.nextafter(np.maximum(b[:, 1] - a[:, 0], a[:, 1] - b[:, 0]), np.inf)
        loose[~joint.bounded] = np.inf
        order, boxes = np.argsort(-loose[joint.bounded].max(0, initial=0)), np.arange(len(loose))
        bounds, slopes = np.full(len(loose), -np.inf), np.zeros((len(loose), self.a.inputs))
        for part in spans(len(order), _rows_at_once(joint, len(order), 4 * PAUSE)):  # no rows gain more
            rows = np.eye(len(order[part]))
            least, own = joint.lowest(self.joint.outputs[order[part]], np.concatenate([rows, -rows]))
            worst = least.argmin(1)
            greater = -least[boxes, worst] > bounds
            bounds[greater], slopes[greater] = -least[boxes, worst][greater], -own[boxes, worst][greater]
            rest = loose[:, order[part.stop :]].max(1, initial=0)
            if (rest <= bounds).all() or time.monotonic() >= deadline:
                break
        return np.maximum(bounds, rest), slopes


def _relaxed(
    lower: Doubles, upper: Doubles, stages: Stages, variables: Indices, known: Doubles, deadline: float
) -> Relaxation:
    ends = whole_range(stages, lower, upper)
    ends[..., variables] = known
    found = relax(stages, ends, deadline=deadline)
    known[found.bounded] = ends[..., variables][found.bounded]
    return found


def _alike(ours: Activation, theirs: Activation) -> bool:
    return ours.function is theirs.function and len(ours.sources) == len(theirs.sources)


def _numbers(stage: Stage) -> Indices:
    return np.arange(stage.start, span(stage).stop)


def _pad(stage: Stage, lines: Doubles, sizes: Doubles, gamma: float) -> None:
    """Moves the offsets out by γ·s, as `kernels` asks, since the joint sums are longer than a's or b's."""
    if isinstance(stage, Affine):
        read = sizes[:, stage.reads].max(1, keepdims=True, initial=0) * stage.norms
    else:
        read = sizes[:, stage.sources] * (np.abs(lines[..., 0]) + np.abs(lines[..., 2]))
    spare = gamma * (read + np.abs(lines[..., 1]) + np.abs(lines[..., 3])) + UNDERFLOW
    lines[..., 1] -= spare
    lines[..., 3] += spare


def _rows_at_once(joint: Relaxation, variables: int, work: int) -> int:
    """For each box, within the limit on memory and this many multiplications."""
    rows = min(MOST_ENTRIES // max(variables, joint.stages.inputs), work // joint.stages.work)
    return max(rows // len(joint.ends), 1)


def _range(joint: Relaxation, variables: Indices, wanted: NDArray[np.bool_], deadline: float) -> Interval:
    """Of the variables that are wanted in each box; the others get no bounds."""
    ends, boxes = np.full((2, *wanted.shape), -np.inf), np.arange(len(wanted))[:, None]
    order = np.argsort(~wanted, 1, kind="stable")[:, : wanted.sum(1).max()]
    for part in spans(order.shape[1], _rows_at_once(joint, len(variables), PAUSE)):
        if time.monotonic() >= deadline:
            break
        picked = order[:, part]
        rows = np.zeros((*picked.shape, len(variables)))
        np.put_along_axis(rows, picked[..., None], wanted[boxes, picked, None], -1)
        for side, sign in enumerate((1, -1)):
            ends[side, boxes, picked] = joint.lowest(variables, sign * rows)[0]
    return Interval(np.where(wanted, ends[0], -np.inf), np.where(wanted, -ends[1], np.inf))


def _relax_link(
    link: _Link, first: Relaxation, second: Relaxation, joint: Relaxation, deadline: float
) -> Doubles:
    """Sets the lines of the three parts, and returns how strongly each input moves the open neurons."""
    sides = (first, link.ours), (second, link.theirs)
    a, b = (Interval(r.ends[:, 0, stage.sources], r.ends[:, 1, stage.sources]) for r, stage in sides)
    apart = sum(_opening(r.lines[:, span(stage)], z) for (r, stage), z in zip(sides, (a, b), strict=True))
    if function := link.ours.function:
        slopes, wanted = derivative(function, a.hull(b)), np.ones(a.shape, bool)
    else:
        either = a.hull(b)
        slopes = Interval((either.lower >= 0).astype(float), (either.upper > 0).astype(float))
        wanted = (a.lower < 0) & (a.upper > 0) | (b.lower < 0) & (b.upper > 0)
    wanted &= joint.bounded[:, None]
    d = _range(joint, _numbers(link.gap), wanted, deadline)
    noise = first.noise[:, span(link.ours)] + second.noise[:, span(link.theirs)]
    together = _product_lines(slopes, d, noise)
    paired = (wanted & (_opening(together, d) < apart))[..., None]
    parts = paired * np.array([1.0, 0, 1, 0]), np.where(paired, together, 0)
    own = np.where(paired, 0, second.lines[:, span(link.theirs)])
    joint.lines[:, span(link.parts)] = np.concatenate([*parts, own], 1)
    if time.monotonic() >= deadline:
        return np.zeros((len(wanted), first.stages.inputs))
    arguments, places = np.unique(link.ours.sources, return_index=True)
    signs = np.random.default_rng(0).choice([-1.0, 1.0], (SKETCHES, len(places)))
    return np.asarray(np.abs(first.lowest(arguments, wanted[:, None, places] * signs)[1]).sum(1))


def _opening(lines: Doubles, x: Interval) -> Doubles:
    return opening(lines, x.lower / 2 + x.upper / 2)


def _product_lines(s: Interval, d: Interval, noise: Doubles) -> Doubles:
    """Lines in d under and over s·d ± noise. The least s·d is concave in d, so the ends of d decide."""
    spare = noise + 8 * EPSILON * (s.magnitude * d.magnitude + noise)
    found = []
    for pick, sign in (np.minimum, -1), (np.maximum, 1):
        left, right = (pick(s.lower * end, s.upper * end) for end in (d.lower, d.upper))
        slope = np.nan_to_num((right - left) / (d.upper - d.lower)).clip(s.lower, s.upper)
        found += [slope, pick(left - slope * d.lower, right - slope * d.upper) + sign * spare]
    return np.stack(found, -1)
