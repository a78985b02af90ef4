"""Charts and heatmaps, drawn by Matplotlib as SVG that the page's styles colour.

Titles, legends and the colour bar are left to the HTML, where they wrap on a phone. That also spares
Matplotlib its layout pass, which would double the time. A user's Matplotlib settings change nothing.
"""

import hashlib
import io
import re
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import matplotlib
import numpy as np
from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.backends.backend_svg import FigureCanvasSVG
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.figure import Figure
from matplotlib.patches import PathPatch
from matplotlib.path import Path

from exact.report import numbers, pictures, scales
from exact.report.cells import visible
from exact.report.page import Chart, Heatmap
from exact.report.scales import Scale, Values

POINTS = 1000
"""A longer series keeps the least and greatest of each run of points."""

_WIDTH, _HEIGHT, _LETTER = 400, 220, 7
_STYLES = ("muted", "rule", "c0", "c1", "c2", "c3", "c4", "c5", "c6", "c7")
_COLOURS = {name: f"#0100{i:02x}" for i, name in enumerate(_STYLES)}
"""Stand-ins, which become the page's CSS variables."""
_MARKERS = "osD^vPX*"
_RAMP = ("#f6f3ea", "#f3c26b", "#d9602b", "#7a1230")
_COLD = ("#12386b", "#3d84c6", "#a9cfe8")
_SETTINGS = {
    "svg.fonttype": "none",
    "svg.hashsalt": "exact",
    "font.size": 12,
    "text.parse_math": False,
    "axes.edgecolor": _COLOURS["muted"],
    "axes.linewidth": 0.6,
    "axes.axisbelow": True,
    "grid.color": _COLOURS["rule"],
    **{f"{axis}tick.color": _COLOURS["muted"] for axis in "xy"},
    **{f"{axis}tick.major.size": 0 for axis in "xy"},
    **{f"{axis}tick.major.pad": 6 for axis in "xy"},
    **{f"axes.spines.{side}": False for side in ("left", "right", "top")},
}
_drawing = threading.Lock()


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


@contextmanager
def _settings() -> Iterator[None]:
    """Matplotlib's settings and Python's warning filters are global, so threads draw in turn."""
    with _drawing, warnings.catch_warnings():
        defaults: Any = {key: value for key, value in matplotlib.rcParamsDefault.items() if key != "backend"}
        # Glyphs are the browser's job.
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not")
        with matplotlib.rc_context(defaults | _SETTINGS):
            yield


@_settings()
def chart(picture: Chart) -> Plot:
    series, bars = picture.series, picture.kind == "bars"
    names = list(dict.fromkeys(x for s in series for x in s.x if isinstance(x, str)))
    index = {name: i for i, name in enumerate(names)}
    xs = [pictures.floats([index.get(x, x) for x in s.x] if names else s.x) for s in series]  # type: ignore[arg-type]
    ys = [pictures.floats(s.y) for s in series]
    marks = pictures.floats([place for _, place in picture.marks])
    square = [0.0, 1.0] if picture.diagonal else []
    every_x, every_y = np.concatenate([*xs, marks, square]), np.concatenate([*ys, square])
    step = _spacing(np.concatenate([*xs, []])) if bars and not names else 1.0
    sideways = bars and 0 < len(names) <= 40 and sum(len(name) + 1 for name in names) * _LETTER > _WIDTH - 70
    if names:
        x_scale = scales.categories([*map(visible, names)], 40 if sideways else 16)
    elif picture.log_x:
        x_scale = scales.logarithmic(every_x)
    else:
        x_scale = scales.linear(every_x, bar=step if bars else 0)
    y_scale = scales.logarithmic(every_y) if picture.log_y else scales.linear(every_y, zero=bars)
    height = len(names) * max(20, 9 * len(series)) if sideways else 300 if picture.diagonal else _HEIGHT
    lost = 0
    if sideways:
        axes = _axes(y_scale, x_scale, height)
        axes.invert_yaxis()
    else:
        axes = _axes(x_scale, y_scale, height)
    axes.grid(axis="x" if sideways else "y")
    for i, (x, y) in enumerate(zip(map(x_scale.place, xs), map(y_scale.place, ys), strict=True)):
        lost += int((np.isnan(x + y) & ((ys[i] != 0) | (not bars))).sum()) * (not series[i].dashed)
        colour, (x, y) = _COLOURS[f"c{i % 8}"], _thinned(x, y)
        if bars:
            width = max(step / x_scale.unit * 0.86 / len(series), np.ptp(x_scale.limits) / 300)
            base = y_scale.limits[0] if y_scale.log else 0
            _bars(axes, x + (i - len(series) / 2) * width, width, base, y, colour, sideways)
        elif series[i].dashed:
            axes.plot(x, y, "--", color=colour, lw=1.3, clip_on=False)
        else:
            line = picture.kind == "lines"
            marker = "" if line and len(x) > 60 else _MARKERS[i % 8]
            style = {"lw": 1.8 if line else 0, "ms": 4.5 if line else 7 if len(x) < 50 else 3.5, "mew": 0}
            axes.plot(x, y, color=colour, marker=marker, alpha=1 if line else 0.8, clip_on=False, **style)  # type: ignore[arg-type]
    if picture.diagonal:
        ends = np.array(square)
        axes.plot(
            x_scale.place(ends), y_scale.place(ends), "--", color=_COLOURS["muted"], lw=1, clip_on=False
        )
    for i, place in enumerate(x_scale.place(marks), start=len(series)):
        rule = axes.axhline if sideways else axes.axvline
        rule(place, color=_COLOURS[f"c{i % 8}"], ls="--", lw=1.5, clip_on=False)
    svg = _svg(axes)
    keys = [(f"c{i % 8}{' dashed' * s.dashed}", s.name) for i, s in enumerate(series)]
    legend = [(key, name) for key, name in keys if len(series) > 1 and name]
    legend += [(f"c{i % 8} mark", name) for i, (name, _) in enumerate(picture.marks, start=len(series))]
    titles = x_scale.title(picture.x_label), y_scale.title(picture.y_label)
    cause = "zero, negative or not finite" if y_scale.log else "not finite"
    note = f"Not drawn: {numbers.count(lost, 'value')} ({cause})." if lost else ""
    return Plot(svg, titles[sideways], titles[not sideways], tuple(legend), note=note)


@_settings()
def heatmap(picture: Heatmap) -> Plot:
    cells = pictures.pooled(picture.cells, 96, 128)
    rows, columns = (picture.shape or (len(picture.cells), len(picture.cells[0]))) if cells.size else (1, 1)
    finite = cells[np.isfinite(cells)]
    most, signed = float(np.abs(finite).max(initial=0)), bool((finite < 0).any())
    colours = (*_COLD, *_RAMP) if signed else _RAMP
    ramp = LinearSegmentedColormap.from_list("error", colours, 33).with_extremes(bad="#b000e6")
    axes = _axes(_indices(columns), _indices(rows), min(_HEIGHT, 24 + 24 * len(cells)))
    if cells.size:
        shares = cells / (most or 1)
        pixels = ramp(np.ma.masked_invalid((shares + 1) / 2 if signed else shares), bytes=True)
        extent = (-0.5, columns - 0.5, rows - 0.5, -0.5)
        axes.imshow(pixels, extent=extent, aspect="auto", interpolation="none", clip_on=False)
    axes.set_ylim(rows - 0.5, -0.5)
    svg = _svg(axes)
    notes = ["Each spot shows the worst of the cells under it."] * (0 < cells.size < rows * columns)
    notes += ["Violet is not finite."] * (finite.size < cells.size)
    bar = numbers.measure(-most * signed), ",".join(colours), f"{numbers.measure(most)} {picture.unit}"
    return Plot(svg, picture.x_label, picture.y_label, ramp=bar, note=" ".join(notes))


def _axes(x: Scale, y: Scale, height: float) -> Axes:
    """Margins come from the lengths of the labels, which are slanted where they would touch."""
    across, up = (max(map(len, scale.ticks.values()), default=0) * _LETTER for scale in (x, y))
    slanted = (across + 4) * len(x.ticks) > _WIDTH - up - 24
    first = len(next(iter(x.ticks.values()), "")) * _LETTER
    left, bottom = max(up + 10, first * (0.75 if slanted else 0.5)), across * 0.65 + 22 if slanted else 24
    right, total = 8 if slanted else max(across / 2, 8), height + bottom + 8
    figure = Figure((_WIDTH / 72, total / 72), dpi=72, frameon=False)
    FigureCanvasSVG(figure)
    box = left / _WIDTH, bottom / total, 1 - (left + right) / _WIDTH, height / total
    axes = figure.add_axes(box, frameon=True, facecolor="none", xlim=x.limits, ylim=y.limits)
    slant: Any = {"rotation": 40, "ha": "right", "rotation_mode": "anchor"} if slanted else {}
    axes.set_xticks(list(x.ticks), list(x.ticks.values()), **slant)
    axes.set_yticks(list(y.ticks), list(y.ticks.values()))
    return axes


def _indices(count: int) -> Scale:
    ticks = scales.linear(np.array([0.0, count - 1]), zero=True)
    places = {round(t * ticks.unit): label for t, label in ticks.ticks.items()}
    return Scale((-0.5, count - 0.5), {float(i): label for i, label in places.items() if i < count})


def _spacing(places: Values) -> float:
    distinct = np.unique(places[np.isfinite(places)])
    if len(distinct) > 1:
        return min(float(np.diff(distinct / 2).min()) * 2, 1e308)
    return float(np.abs(distinct).max(initial=0)) / 8 or 1.0


def _thinned(x: Values, y: Values) -> tuple[Values, Values]:
    if len(x) <= POINTS:
        return x, y
    runs = np.array_split(np.flatnonzero(~np.isnan(y)), POINTS // 2)
    kept = sorted({int(run[pick(y[run])]) for run in runs if run.size for pick in (np.argmin, np.argmax)})
    return x[kept], y[kept]


def _bars(
    axes: Axes, left: Values, width: float, base: float, top: Values, colour: str, sideways: bool
) -> None:
    """All the bars of a series as one path: an artist for each would be most of the drawing time."""
    shown = ~np.isnan(left + top) & (top != base)
    left, top, floor = left[shown], top[shown], np.full(shown.sum(), base)
    corners = np.array([[left, floor], [left, top], [left + width, top], [left + width, floor]])
    polygons = corners.transpose(2, 0, 1)[:, :, :: -1 if sideways else 1]
    axes.add_artist(PathPatch(Path.make_compound_path_from_polys(polygons), fc=colour, lw=0, clip_on=False))


def _svg(axes: Axes) -> Markup:
    for line in (*axes.get_xgridlines(), *axes.get_ygridlines()):
        line.set_clip_on(False)
    buffer = io.StringIO()
    canvas: Any = axes.figure.canvas
    canvas.print_svg(buffer, metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")))
    text = buffer.getvalue()
    text = re.sub(r"(?s)<style.*?</style>", "", text[text.index("<svg") :])
    text = re.sub(r"<[^>]+>", lambda tag: _tidy(tag[0]), re.sub(r">\s+<", "><", text)).replace(
        "<defs></defs>", ""
    )
    # Markers are found by id across the whole page, so each drawing's ids are its own.
    own = hashlib.sha256(text.encode()).hexdigest()[:5]
    text = re.sub(r'(<path id="|<use href="#)m(\w{4})\w*', rf"\1m{own}\2", text)
    return Markup(
        re.sub(r'<svg [^>]*(viewBox="[^"]*")[^>]*>', r'<svg class="plot" role="img" \1>', text).strip()
    )


def _tidy(tag: str) -> str:
    """Drops what the style sheet supplies, and digits that no screen can show."""
    tag = re.sub(r'^(<g|<image[^>]*?) id="[^"]*"', r"\1", re.sub(r"\s+", " ", tag)).replace(
        "xlink:href", "href"
    )
    tag = re.sub(r"font[a-z-]*: [^;\"]*(; )?", "", tag)
    tag = re.sub(r"#0100(0\d)", lambda colour: f"var(--{_STYLES[int(colour[1])]})", tag)
    return tag if tag.startswith("<image") else re.sub(r"(\.\d)\d+", r"\1", tag)
