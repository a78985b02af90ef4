"""A page as GitHub-flavoured Markdown: one file with no images, so it also serves as a job summary.

Text from users' files is escaped, and cannot become a link, a tag, a heading or a table cell of its own.
"""

import html
import re
from collections.abc import Sequence

from exact.report import cells, sketches
from exact.report.page import Block, Chart, Code, Facts, Formula, Page, Section, Table, Text
from exact.report.provenance import Provenance

_MARKS = {"holds": "✅", "fails": "❌", "undecided": "❓"}
_LONGEST_LATEX = 600
_SPECIAL = re.compile(
    r"""[\\`*\[\]<|~$@] | &(?=\#?\w+;) | (?<![^\W_])_ | _(?![^\W_])   # marks that act anywhere
    | :(?=//|[a-z_+-]+:) | (?<=www)\. | \#(?=\d|\#*$)                 # bare links, emoji and references
    | ^[>\#=] | ^[-+](?![\d.]|inf)                                    # marks that act at a line's start
    """,
    re.VERBOSE,
)


def render(page: Page, provenance: Provenance | None = None) -> str:
    mark = "" if page.outcome == "holds" else f"{_MARKS[page.outcome]} **{cells.VERDICTS[page.outcome]}.** "
    blocks = (provenance.after(page) if provenance else page).blocks
    parts = [f"# {escape(page.title)}", f"> {mark}{escape(page.headline)}", *_blocks(blocks, 2)]
    return "\n\n".join(parts) + "\n"


def escape(text: str) -> str:
    escaped = _SPECIAL.sub(r"\\\g<0>", cells.visible(text).strip())
    return re.sub(r"^(\d+)([.)](?: |$))", r"\1\\\2", escaped)


def _blocks(blocks: Sequence[Block], level: int) -> list[str]:
    return [part for block in blocks for part in _block(block, level) if part]


def _block(block: Block, level: int) -> list[str]:
    heading = "#" * min(level, 6)
    match block:
        case Text():
            return [escape(block.text)]
        case Code():
            return [_fenced(cells.visible_lines(block.text))]
        case Facts():
            return ["\n".join(f"- **{escape(label)}**: {escape(value)}" for label, value in block.items)]
        case Table():
            return [escape(block.caption), _table(block)]
        case Formula():
            if not 0 < len(block.latex) <= _LONGEST_LATEX:
                return [escape(block.reason), _fenced(cells.visible_lines(block.text))]
            latex = block.latex.replace(r"\operatorname", r"\mathrm")  # GitHub refuses the first
            return [escape(block.reason), _fenced(cells.visible_lines(latex), "math")]
        case Section(title=""):
            return _blocks(block.blocks, level)
        case Section():
            body = _blocks(block.blocks, level + 1)
            if block.detail and body:
                summary = html.escape(cells.visible(block.title))
                state = " open" if cells.starts_open(block) else ""
                return [f"<details{state}><summary>{summary}</summary>", *body, "</details>"]
            return [f"{heading} {escape(block.title)}", *body] if body else []
        case Page():
            title = f"{heading} {_MARKS[block.outcome]} {escape(block.title)}"
            return [title, escape(block.headline), *_blocks(block.blocks, level + 1)]
        case Chart() if len(block.series) > 1 and (table := sketches.as_table(block)):
            return [f"**{escape(block.title)}**" if block.title else "", *_block(table, level)]
        case _:
            lines = sketches.sketch(block, 96)
            return [f"**{escape(block.title)}**" if block.title else "", _fenced(lines)] if lines else []


def _table(table: Table) -> str:
    rule = ["--:" if right else ":--" for right in cells.numeric_columns(table)]
    header, *rows = ([escape(cell) for cell in row] for row in (table.header, *cells.rows_of(table)))
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, rule, *rows))


def _fenced(lines: Sequence[str], language: str = "text") -> str:
    """The fence is longer than any run of backticks inside it."""
    text = "\n".join(lines)
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}{language}\n{text}\n{fence}"
