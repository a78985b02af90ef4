"""Pictures in characters, for the terminal and for Markdown, where a job summary cannot carry images."""

import math
from itertools import zip_longest

import numpy as np

from exact.report import numbers, pictures
from exact.report.cells import visible
from exact.report.page import Branch, Chart, Grid, Grids, Heatmap, Picture, Table, Tree

_BAR, _ROWS = 32, 48
_EIGHTHS = " ▏▎▍▌▋▊▉"
_SHADES = "·░▒▓█"


def sketch(picture: Picture, width: int) -> list[str]:
    """No lines at all where the picture has too much in it for characters."""
    match picture:
        case Tree():
            return _branch(pictures.pruned(picture.root, _ROWS))
        case Grids():
            return _grids(picture, width)
        case Heatmap():
            return _heatmap(picture, width)
        case Chart():
            return _chart(picture)


def as_table(chart: Chart) -> Table | None:
    """Several series over the same few places compare better as numbers than as bars."""
    places = chart.series[0].x
    if chart.diagonal or not 0 < len(places) <= _ROWS or any(list(s.x) != list(places) for s in chart.series):
        return None
    rows = [[chart.x_label, *pictures.distinct_labels(places)]]
    rows += [
        [s.name, *("" if s.dashed and math.isnan(y) else numbers.measure(y) for y in pictures.floats(s.y))]
        for s in chart.series
    ]
    if len(places) > 12:
        rows = [list(column) for column in zip(*rows, strict=True)]
    return Table(rows[0], rows[1:], chart.y_label)


def _branch(branch: Branch) -> list[str]:
    if branch.children and not any(child.children for child in branch.children):
        return [f"{visible(branch.label)} ({', '.join(visible(child.label) for child in branch.children)})"]
    lines = [visible(branch.label)]
    for i, child in enumerate(branch.children, start=1 - len(branch.children)):
        first, *rest = _branch(child)
        lines += [("├ " if i else "└ ") + first, *(("│ " if i else "  ") + line for line in rest)]
    return lines


def _grids(picture: Grids, width: int) -> list[str]:
    bands: list[list[list[str]]] = []
    used = width
    for column in map(_grid, picture.grids):
        if used + len(column[0]) > width:
            bands.append([])
            used = 0
        bands[-1].append(column)
        used += len(column[0]) + 3
    lines: list[str] = []
    for band in bands:
        for row in zip_longest(*band, fillvalue=""):
            lines.append("   ".join(t.ljust(len(c[0])) for t, c in zip(row, band, strict=True)).rstrip())
        lines.append("")
    flips = ", + turned on, - turned off" if any(grid.flips for grid in picture.grids) else ""
    return [*lines, f"# on, . off{flips}"]


def _grid(grid: Grid) -> list[str]:
    flips = {tuple(cell) for cell in grid.flips}
    lines = [visible(grid.label)]
    for i, row in enumerate(grid.rows):
        letters = ("-+" if (i, j) in flips else "??" if on is None else ".#" for j, on in enumerate(row))
        lines.append("".join(pair[bool(on)] for pair, on in zip(letters, row, strict=True)))
    if grid.ties:
        lines.append(numbers.count(len(grid.ties), "tie"))
    return [line.ljust(max(map(len, lines))) for line in lines]


def _heatmap(picture: Heatmap, width: int) -> list[str]:
    sizes = np.abs(pictures.pooled(picture.cells, 16, min(width, 64)))
    if not sizes.size:
        return []
    most = float(sizes[np.isfinite(sizes)].max(initial=0))
    levels = np.where(np.isfinite(sizes), np.ceil(sizes / (most or 1) * 4), 5).astype(int)
    lines = ["".join((_SHADES + "!")[level] for level in row) for row in levels]
    key = f"· 0 to █ {numbers.measure(most)} {picture.unit}" + (", ! not finite" if levels.max() == 5 else "")
    return [*lines, visible(f"{key}; across: {picture.x_label}; down: {picture.y_label}")]


def _chart(chart: Chart) -> list[str]:
    if chart.diagonal or not 0 < sum(len(series.y) for series in chart.series) <= 2 * _ROWS:
        return []
    values = [pictures.floats(series.y) for series in chart.series]
    lengths = [np.where(np.isfinite(y), np.abs(y), 0) for y in values]
    if chart.log_y:
        floor = min((math.log10(v) for y in lengths for v in y if v), default=0) - 0.3
        lengths = [np.array([math.log10(v) - floor if v else 0 for v in y]) for y in lengths]
    longest = max(float(y.max(initial=0)) for y in lengths) or 1
    lines = [visible(f"{chart.y_label}{' (log scale)' * chart.log_y} by {chart.x_label}")]
    for series, ys, sizes in zip(chart.series, values, lengths, strict=True):
        labels = pictures.distinct_labels(series.x)
        if len(chart.series) > 1:
            lines += ["", visible(series.name)]
        texts = [numbers.measure(y) for y in ys]
        for label, text, size in zip(labels, texts, sizes, strict=True):
            full, part = divmod(math.ceil(size / longest * _BAR * 8), 8)
            row = f"{label:>{max(map(len, labels))}}  {text:>{max(map(len, texts))}} "
            lines.append((row + "█" * full + _EIGHTHS[part]).rstrip())
    marks = [name for name, _ in chart.marks]
    places = pictures.distinct_labels([place for _, place in chart.marks])
    return lines + [visible(f"{name}: {place}") for name, place in zip(marks, places, strict=True)]
