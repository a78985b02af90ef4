"""Charts and heatmaps as SVG. The page's styles colour them, so they follow dark mode and print.

Titles, legends and the colour bar are left to the HTML, where they wrap on a phone.
"""

import base64
import struct
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from markupsafe import Markup, escape
from numpy.typing import NDArray

from exact.arithmetic import Doubles
from exact.report import numbers, pictures, scales
from exact.report.cells import visible
from exact.report.page import Chart, Heatmap
from exact.report.scales import Scale

POINTS = 1000
"""A longer series keeps the least and greatest of each run of points."""

_WIDTH, _HEIGHT, _LETTER, _MARGIN = 400, 220, 7, 8
_MARKERS = (
    "m-{r} 0a{r} {r} 0 1 0 {d} 0a{r} {r} 0 1 0-{d} 0",
    "m-{r}-{r}h{d}v{d}h-{d}z",
    "m0-{r}l{r} {r}-{r} {r}-{r}-{r}z",
    "m0-{r}l{r} {d}h-{d}z",
    "m0 {r}l{r}-{d}h-{d}z",
)
"""A circle, a square, a diamond and two triangles, of radius r and diameter d."""
_RAMP = ("#f6f3ea", "#f3c26b", "#d9602b", "#7a1230")
_COLD = ("#12386b", "#3d84c6", "#a9cfe8")
_VIOLET, _SHADES = "#b000e6", 33


@dataclass(frozen=True)
class Plot:
    svg: Markup
    across: str
    up: str
    legend: tuple[tuple[str, str], ...] = ()
    """Each entry's class in the style sheet, and its name."""
    ramp: tuple[str, str, str] | None = None
    """The colour bar: its least value, its colours and its greatest value."""
    note: str = ""


class _Axes:
    """Turns places on two scales into pixels. With `sideways`, x runs down the page and y across it."""

    def __init__(self, x: Scale, y: Scale, height: float, sideways: bool = False) -> None:
        self.x, self.y, self.height, self.sideways = x, y, height, sideways
        self.across, self.up = (y, replace(x, limits=x.limits[::-1])) if sideways else (x, y)
        # Margins come from the lengths of the labels, which are slanted where they would touch.
        below, beside = ([len(t) * _LETTER for t in s.ticks.values()] or [0] for s in (self.across, self.up))
        self.slanted = (max(below) + 4) * len(below) > _WIDTH - max(beside) - 24
        # A category's tick stands half a slot inside each end, and its label may use that room.
        start, end = self.across.limits
        inset = (min(self.across.ticks, default=start) - start) / (end - start) * _WIDTH / 2
        self.left = max(max(beside) + 10, below[0] * (0.75 if self.slanted else 0.5) - inset)
        inset = (end - max(self.across.ticks, default=end)) / (end - start) * _WIDTH / 2
        self.right = _WIDTH - (_MARGIN if self.slanted else max(max(below) / 2 - inset, _MARGIN))
        self.bottom = _MARGIN + height
        self.total = self.bottom + (max(below) * 0.65 + 22 if self.slanted else 24)

    def column(self, place: float) -> str:
        start, end = self.across.limits
        return f"{self.left + (place - start) / (end - start) * (self.right - self.left):.1f}"

    def row(self, place: float) -> str:
        start, end = self.up.limits
        return f"{self.bottom - (place - start) / (end - start) * self.height:.1f}"

    def point(self, x: float, y: float) -> str:
        return f"{self.column(y)} {self.row(x)}" if self.sideways else f"{self.column(x)} {self.row(y)}"

    def line(self, xs: Doubles | list[float], ys: Doubles | list[float]) -> str:
        """Path data, with a gap at each NaN."""
        path, command = "", "M"
        for x, y in zip(xs, ys, strict=True):
            if np.isnan(x + y):
                command = "M"
            else:
                path, command = f"{path}{command}{self.point(x, y)}", "L"
        return path

    def svg(self, content: str) -> Markup:
        labels = [
            f'<text class="end" x="{self.left - 6:.1f}" y="{self.row(place)}" dy="4">{escape(label)}</text>'
            for place, label in self.up.ticks.items()
        ]
        for place, label in self.across.ticks.items():
            at = f"translate({self.column(place)} {self.bottom + 16:.1f})"
            slant = ' rotate(-40)" class="end' * self.slanted
            labels.append(f'<text transform="{at}{slant}">{escape(label)}</text>')
        axis = _path("axis", f"M{self.left:.1f} {self.bottom:.1f}H{self.right:.1f}")
        box = f"0 0 {_WIDTH} {self.total:.0f}"
        return Markup(f'<svg class="plot" role="img" viewBox="{box}">{content}{axis}{"".join(labels)}</svg>')


def chart(picture: Chart) -> Plot:
    series, bars = picture.series, picture.kind == "bars"
    names = list(dict.fromkeys(x for s in series for x in s.x if isinstance(x, str)))
    index: dict[object, int] = {name: i for i, name in enumerate(names)}
    xs = [pictures.floats([index.get(x, x) for x in s.x] if names else s.x) for s in series]
    ys = [pictures.floats(s.y) for s in series]
    marks = pictures.floats([place for _, place in picture.marks])
    square = np.array([0.0, 1.0] if picture.diagonal else [])
    step = _spacing(np.concatenate([*xs, []])) if bars and not names else 1.0
    axes = _axes(picture, names, np.concatenate([*xs, marks, square]), np.concatenate([*ys, square]), step)
    paths = [_path("grid", "".join(axes.line(list(axes.x.limits), [tick] * 2) for tick in axes.y.ticks))]
    paths.append(_path("axis dashed", axes.line(axes.x.place(square), axes.y.place(square))))
    legend, lost = [], 0
    for i, own in enumerate(series):
        x, y, style = axes.x.place(xs[i]), axes.y.place(ys[i]), f"c{i % 8}{' dashed' * own.dashed}"
        if not own.dashed:  # a bar of no height is not missed
            lost += int((np.isnan(x + y) & ((ys[i] != 0) | (not bars))).sum())
        x, y = _thinned(x, y)
        if bars:
            width = max(step / axes.x.unit * 0.86 / len(series), float(np.ptp(axes.x.limits)) / 300)
            paths.append(_path(f"{style} solid", _bars(axes, x + (i - len(series) / 2) * width, width, y)))
        else:
            paths += _curve(axes, x, y, style, picture.kind == "lines", None if own.dashed else i)
        if len(series) > 1 and own.name:
            legend.append((style, own.name))
    for i, ((name, _), place) in enumerate(zip(picture.marks, axes.x.place(marks), strict=True), len(series)):
        paths.append(_path(f"c{i % 8} dashed", axes.line([place] * 2, list(axes.y.limits))))
        legend.append((f"c{i % 8} mark", name))
    titles = axes.x.title(picture.x_label), axes.y.title(picture.y_label)
    across, up = titles[::-1] if axes.sideways else titles
    cause = "zero, negative or not finite" if axes.y.log else "not finite"
    note = f"Not drawn: {numbers.count(lost, 'value')} ({cause})." if lost else ""
    return Plot(axes.svg("".join(paths)), across, up, tuple(legend), note=note)


def heatmap(picture: Heatmap) -> Plot:
    cells = pictures.pooled(picture.cells, 96, 128)
    rows, columns = (picture.shape or (len(picture.cells), len(picture.cells[0]))) if cells.size else (1, 1)
    finite = cells[np.isfinite(cells)]
    most, signed = float(np.abs(finite).max(initial=0)), bool((finite < 0).any())
    colours = (*_COLD, *_RAMP) if signed else _RAMP
    axes = _Axes(_indices(rows), _indices(columns), min(_HEIGHT, 24 + 24 * len(cells)), sideways=True)
    image = ""
    if cells.size:
        shares = cells / (most or 1)
        data = base64.b64encode(_png((shares + 1) / 2 if signed else shares, colours)).decode()
        box = f'x="{axes.left:.1f}" y="{_MARGIN}" width="{axes.right - axes.left:.1f}" height="{axes.height}"'
        image = f'<image {box} preserveAspectRatio="none" href="data:image/png;base64,{data}"/>'
    notes = ["Each spot shows the worst of the cells under it."] * (0 < cells.size < rows * columns)
    notes += ["Violet is not finite."] * (finite.size < cells.size)
    bar = numbers.measure(-most * signed), ",".join(colours), f"{numbers.measure(most)} {picture.unit}"
    return Plot(axes.svg(image), picture.x_label, picture.y_label, ramp=bar, note=" ".join(notes))


def _axes(picture: Chart, names: list[str], xs: Doubles, ys: Doubles, step: float) -> _Axes:
    """Bars lie sideways where their names would not fit beneath them."""
    bars = picture.kind == "bars"
    sideways = bars and 0 < len(names) <= 40 and sum(len(name) + 1 for name in names) * _LETTER > _WIDTH - 70
    if names:
        x = scales.categories([*map(visible, names)], 40 if sideways else 16)
    else:
        x = scales.logarithmic(xs) if picture.log_x else scales.linear(xs, bar=step if bars else 0)
    y = scales.logarithmic(ys) if picture.log_y else scales.linear(ys, zero=bars)
    if sideways:
        return _Axes(x, y, len(names) * max(20, 9 * len(picture.series)), sideways)
    return _Axes(x, y, 300 if picture.diagonal else _HEIGHT)


def _indices(count: int) -> Scale:
    ticks = scales.linear(np.array([0.0, count - 1]), zero=True)
    places = {round(t * ticks.unit): label for t, label in ticks.ticks.items()}
    return Scale((-0.5, count - 0.5), {float(i): label for i, label in places.items() if i < count})


def _spacing(places: Doubles) -> float:
    distinct = np.unique(places[np.isfinite(places)])
    if len(distinct) > 1:
        return min(float(np.diff(distinct / 2).min()) * 2, 1e308)
    return float(np.abs(distinct).max(initial=0)) / 8 or 1.0


def _thinned(x: Doubles, y: Doubles) -> tuple[Doubles, Doubles]:
    if len(x) <= POINTS:
        return x, y
    runs = np.array_split(np.flatnonzero(~np.isnan(y)), POINTS // 2)
    kept = sorted({int(run[pick(y[run])]) for run in runs if run.size for pick in (np.argmin, np.argmax)})
    return x[kept], y[kept]


def _path(style: str, data: str) -> str:
    return f'<path class="{style}" d="{data}"/>' if data else ""


def _bars(axes: _Axes, lefts: Doubles, width: float, tops: Doubles) -> str:
    base = axes.y.limits[0] if axes.y.log else 0
    return "".join(
        axes.line([left, left, left + width, left + width], [base, top, top, base])
        for left, top in zip(lefts, tops, strict=True)
        if not np.isnan(left + top) and top != base
    )


def _curve(
    axes: _Axes, x: Doubles, y: Doubles, style: str, joined: bool, marker: int | None
) -> Iterator[str]:
    """A line from theory has no markers, and nor has a long one."""
    if joined or marker is None:
        yield _path(style, axes.line(x, y))
    if marker is not None and not (joined and len(x) > 60):
        radius = 2.5 if joined else 3.5 if len(x) < 50 else 2
        shape = _MARKERS[marker % len(_MARKERS)].format(r=radius, d=2 * radius)
        points = (f"M{axes.point(a, b)}{shape}" for a, b in zip(x, y, strict=True) if not np.isnan(a + b))
        yield _path(f"{style} solid{' faint' * (not joined)}", "".join(points))


def _png(shares: NDArray[np.float64], colours: tuple[str, ...]) -> bytes:
    """A pixel for each cell, from a palette of shades for 0 to 1 and then one for what is not finite."""
    stops = np.array([list(bytes.fromhex(colour[1:])) for colour in colours])
    places = np.linspace(0, len(stops) - 1, _SHADES)
    shades = np.stack([np.interp(places, range(len(stops)), channel) for channel in stops.T], 1)
    pixels = np.where(np.isfinite(shares), np.rint(shares * (_SHADES - 1)), _SHADES).astype(np.uint8)
    chunks = (
        b"IHDR" + struct.pack(">IIBBBBB", *pixels.shape[::-1], 8, 3, 0, 0, 0),  # 8 bits, from a palette
        b"PLTE" + np.rint(shades).astype(np.uint8).tobytes() + bytes.fromhex(_VIOLET[1:]),
        b"IDAT" + zlib.compress(np.pad(pixels, ((0, 0), (1, 0))).tobytes()),  # a row opens with its filter, 0
        b"IEND",
    )
    framed = (
        struct.pack(">I", len(each) - 4) + each + struct.pack(">I", zlib.crc32(each)) for each in chunks
    )
    return b"\x89PNG\r\n\x1a\n" + b"".join(framed)
