"""Trees and grids as SVG. The page's styles colour them, so they follow dark mode and print."""

from collections.abc import Iterator, Sequence
from itertools import groupby

from markupsafe import Markup, escape

from exact.report import pictures
from exact.report.cells import visible
from exact.report.page import Branch, Grid, Tree

LEAVES = 40
_LETTER, _LEVEL = 6.7, 24


def tree(picture: Tree) -> Markup:
    """Terms along the top, in their order; each step joins its operands one level below the lower of them."""
    root = pictures.pruned(picture.root, LEAVES)
    slot = max((_width(branch) for branch in _walk(root) if branch.children), default=0)
    lines, boxes, labels = list[str](), list[str](), list[str]()
    right = 0.0

    def place(branch: Branch) -> tuple[float, float]:
        nonlocal right
        if ends := [place(child) for child in branch.children]:
            x, y = (ends[0][0] + ends[-1][0]) / 2, max(y for _, y in ends) + _LEVEL
            lines.extend(f"M{across:.0f} {down + 8:.0f}V{y:.0f}H{x:.0f}" for across, down in ends)
            if branch.label:
                size = _width(branch)
                boxes.append(
                    f'<rect x="{x - size / 2:.0f}" y="{y - 8:.0f}" width="{size:.0f}" height="16" rx="8"/>'
                )
            else:
                lines.append("v8")
        else:
            room = max(_width(branch), slot) + 4
            x, y, right = right + room / 2, 10, right + room
        labels.append(f'<text x="{x:.0f}" y="{y + 4:.0f}">{escape(visible(branch.label))}</text>')
        return x, y

    height = place(root)[1] + 12
    return Markup(
        f'<svg class="tree" role="img" aria-label="{escape(visible(picture.title))}" '
        f'viewBox="0 0 {right:.0f} {height:.0f}" '
        f'style="max-width:{right * 1.15:.0f}px;min-width:{right * 0.8:.0f}px">'
        f'<path d="{"".join(lines)}"/>{"".join(boxes)}{"".join(labels)}</svg>'
    )


def grid(picture: Grid) -> Markup:
    """A run of like cells is one dashed stroke, which keeps a page of images small."""
    columns, rows = max([1, *map(len, picture.rows)]), max(len(picture.rows), 1)
    strokes = {"off": "", "on": "", "unknown": ""}
    for i, row in enumerate(picture.rows):
        j = 0
        for kind, run in groupby(row, lambda on: "unknown" if on is None else "on" if on else "off"):
            length = len(list(run))
            strokes[kind] += f"M{j} {i}h{length}"
            j += length
    strokes["flip"] = _each(picture.flips, "m.06-.38h.76v.76h-.76z")
    strokes["tie"] = _each(picture.ties, "m.44 0h0")
    paths = "".join(f'<path class="{name}" d="{path}"/>' for name, path in strokes.items() if path)
    width = min(max(columns * 4.5, min(columns * 18, 126)), 640)
    return Markup(
        f'<svg class="cells" role="img" aria-label="{escape(visible(picture.label))}" width="{width:.0f}" '
        f'viewBox="-.1 -.55 {columns}.1 {rows}.1">{paths}</svg>'
    )


def _each(places: Sequence[tuple[int, int]], shape: str) -> str:
    return "".join(f"M{int(j)} {int(i)}{shape}" for i, j in places)


def _width(branch: Branch) -> float:
    return max(len(visible(branch.label)) * _LETTER + 8, 16)


def _walk(branch: Branch) -> Iterator[Branch]:
    yield branch
    for child in branch.children:
        yield from _walk(child)
