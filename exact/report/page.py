"""A page: what a view says about a record, before any renderer gives it a form.

Every string is plain text. Renderers escape it, so names from users' files need no care here.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal, TypeAlias

from exact.records import Outcome


@dataclass(frozen=True)
class Text:
    text: str


@dataclass(frozen=True)
class Code:
    """Preformatted lines."""

    text: str


@dataclass(frozen=True)
class Facts:
    """Labelled values, one to a line."""

    items: Sequence[tuple[str, str]]


@dataclass(frozen=True)
class Table:
    """Views keep tables short, and say in the caption when rows are left out."""

    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    caption: str = ""


@dataclass(frozen=True)
class Formula:
    """One line of mathematics: `text` for the terminal, `latex` to typeset."""

    reason: str
    text: str
    latex: str


@dataclass(frozen=True)
class Series:
    name: str
    x: Sequence[float] | Sequence[str]
    y: Sequence[float]
    dashed: bool = field(default=False, kw_only=True)
    """A line from theory, in which a NaN is a place where it does not apply."""


@dataclass(frozen=True)
class Chart:
    kind: Literal["bars", "lines", "points"]
    title: str
    x_label: str
    y_label: str
    series: Sequence[Series]
    log_y: bool = False
    marks: Sequence[tuple[str, float]] = ()
    """Labelled vertical lines."""
    diagonal: bool = False
    """Draw the unit square and its diagonal, as in ROC space."""
    log_x: bool = False


@dataclass(frozen=True)
class Heatmap:
    title: str
    x_label: str
    y_label: str
    unit: str
    cells: Sequence[Sequence[float]]
    shape: tuple[int, int] | None = None
    """The rows and columns that the cells stand for, where the view has already pooled them."""


@dataclass(frozen=True)
class Branch:
    """A node of a drawn tree; a leaf has no children."""

    label: str
    children: Sequence["Branch"] = ()


@dataclass(frozen=True)
class Tree:
    title: str
    root: Branch


@dataclass(frozen=True)
class Grid:
    """Cells that are on, off or None (unknown), in any rows. Flips and ties are (row, column) pairs."""

    label: str
    rows: Sequence[Sequence[bool | None]]
    flips: Sequence[tuple[int, int]] = ()
    ties: Sequence[tuple[int, int]] = ()

    @property
    def unknown(self) -> bool:
        return any(on is None for row in self.rows for on in row)


@dataclass(frozen=True)
class Grids:
    title: str
    grids: Sequence[Grid]


@dataclass(frozen=True)
class Section:
    """The terminal leaves out sections marked `detail`, and every chart and heatmap.

    A page folds a detail away, unless it holds a picture or a formula.
    A section with no title is not set apart.
    """

    title: str
    blocks: Sequence["Block"]
    detail: bool = False


@dataclass(frozen=True)
class Page:
    """`headline` gives the verdict and the worst case in plain words.

    A page may hold other pages; JUnit makes one test case of each innermost page.
    """

    title: str
    headline: str
    blocks: Sequence["Block"] = ()
    outcome: Outcome = "holds"


Picture: TypeAlias = Chart | Heatmap | Tree | Grids
Block: TypeAlias = Text | Code | Facts | Table | Formula | Picture | Section | Page
