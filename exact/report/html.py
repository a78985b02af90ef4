"""A page as HTML that stands alone: no script, no request, and the same bytes for the same page.

The template escapes every string. Only this package's own drawings and formulas pass as markup.
"""

import re
from collections.abc import Sequence
from functools import cache
from itertools import groupby
from pathlib import Path

import jinja2
from markupsafe import Markup

from exact.report import cells, diagrams, plots
from exact.report.page import Block, Chart, Formula, Heatmap, Page, Section
from exact.report.provenance import Provenance

_TEMPLATES = Path(__file__).parent / "templates"


def render(page: Page, provenance: Provenance | None = None) -> str:
    return _fill(page, provenance, whole=True)


def fragment(page: Page, provenance: Provenance | None = None) -> str:
    """For a notebook's cell. Its styles reach nothing outside it."""
    return _fill(page, provenance, whole=False)


def _fill(page: Page, provenance: Provenance | None, whole: bool) -> str:
    page = provenance.after(page) if provenance else page
    parts = [(i, b.title) for i, b in enumerate(page.blocks) if isinstance(b, Section | Page) and b.title]
    anchors = {id(page.blocks[i]): f"part-{i}" for i, _ in parts} if whole else {}
    contents = parts if whole and 4 <= len(parts) <= 14 else []
    return _template().render(page=page, whole=whole, anchors=anchors, contents=contents)


@cache
def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_TEMPLATES),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
        finalize=lambda value: cells.visible(value) if type(value) is str else value,
    )
    environment.globals.update(
        cells=cells, diagrams=diagrams, identity=id, plot=_plot, runs=_runs, typeset=_typeset
    )
    environment.globals["breakable"] = _breakable
    environment.globals["style"] = Markup((_TEMPLATES / "page.css").read_text(encoding="utf-8"))
    return environment.get_template("page.html")


def _runs(blocks: Sequence[Block]) -> list[tuple[str, list[Block]]]:
    """Neighbours of one kind, so that plots can share a row."""
    runs = groupby(blocks, lambda b: "Plot" if isinstance(b, Chart | Heatmap) else type(b).__name__)
    return [(kind, list(run)) for kind, run in runs]


def _breakable(cell: str) -> Markup:
    """A recipe or a layer's name may wrap after a comma, a dot or a slash."""
    return Markup("<wbr>").join(re.split(r"(?<=[,./])(?=[a-zA-Z])", cell))


def _plot(picture: Chart | Heatmap) -> plots.Plot:
    return plots.chart(picture) if isinstance(picture, Chart) else plots.heatmap(picture)


def _typeset(formula: Formula) -> Markup | None:
    from exact.report import mathml

    return mathml.typeset(formula.latex)
