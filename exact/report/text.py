"""A page as plain text. Nothing in it can move the cursor or change a terminal's state."""

import textwrap
from collections.abc import Sequence
from dataclasses import dataclass, replace

from exact.report import cells, sketches
from exact.report.page import Block, Code, Facts, Formula, Grids, Page, Section, Table, Text, Tree
from exact.report.provenance import Provenance

WIDTH = 110


def render(page: Page, provenance: Provenance | None = None, width: int = WIDTH) -> str:
    """The summary; or with a provenance, the whole report."""
    if provenance:
        return whole(provenance.after(page), width) + "\n"
    return "\n".join(_Writer(width, False).page(page))


def whole(page: Page, width: int = WIDTH) -> str:
    """The page with its details."""
    return "\n".join(_Writer(width, True).page(page))


@dataclass(frozen=True)
class _Writer:
    width: int
    details: bool

    def page(self, page: Page) -> list[str]:
        title = self.wrap(page.title)
        lines = [*title, "=" * max(map(len, title)), *self.wrap(page.headline)]
        body = self.blocks(page.blocks)
        return [*lines, "", *body] if body else lines

    def blocks(self, blocks: Sequence[Block]) -> list[str]:
        lines: list[str] = []
        previous = None
        for block in blocks:
            if part := self.block(block):
                is_run = isinstance(block, Formula) and isinstance(previous, Formula)
                lines += ["", *part] if lines and not is_run else part
                previous = block
        return lines

    def block(self, block: Block) -> list[str]:
        inner = replace(self, width=max(self.width - 2, 20))
        match block:
            case Text():
                return self.wrap(block.text)
            case Code():
                return _indent(cells.visible_lines(block.text))
            case Facts():
                return self.facts(block)
            case Table():
                return [*(self.wrap(block.caption) if block.caption else ()), *_indent(inner.table(block))]
            case Formula():
                reason = self.wrap(block.reason) if block.reason else []
                return [*reason, *_indent(_indent(inner.wrap(block.text)))]
            case Tree() | Grids():
                return [*self.wrap(block.title), *_indent(sketches.sketch(block, inner.width))]
            case Section() if self.details or not block.detail:
                title, body = self.wrap(block.title), self.blocks(block.blocks)
                return [*title, "-" * max(map(len, title)), *body] if body and block.title else body
            case Page():
                first, *rest = inner.wrap(block.title)
                body = inner.blocks(block.blocks)
                rest += [*inner.wrap(block.headline), *(["", *body] if body else ())]
                return [f"{cells.MARKS[block.outcome]} {first}", *_indent(rest)]
        return []

    def facts(self, facts: Facts) -> list[str]:
        labels = [cells.visible(label) for label, _ in facts.items]
        column = max((len(label) for label in labels if len(label) <= self.width // 3), default=0) + 2
        lines: list[str] = []
        for label, (_, value) in zip(labels, facts.items, strict=True):
            first, *rest = _wrap(value, self.width - column)
            lines += [label.ljust(column) + first] if len(label) < column else [label, " " * column + first]
            lines += [" " * column + line for line in rest]
        return [line.rstrip() for line in lines]

    def table(self, table: Table) -> list[str]:
        """Words wrap until the table fits. A number is never broken, so a table of numbers may not fit."""
        rows = [[*map(cells.visible, table.header)], *cells.rows_of(table)]
        flush = cells.numeric_columns(table)
        columns = list(zip(*rows, strict=True))
        widths = [max(map(len, column)) for column in columns]
        least = [
            max(map(len, [*" ".join(column).split(), *(column[1:] if right else ())]), default=0)
            for column, right in zip(columns, flush, strict=True)
        ]
        for _ in range(sum(widths) + 2 * len(widths) - 2 - self.width):
            if slack := [i for i, width in enumerate(widths) if width > least[i]]:
                widths[max(slack, key=lambda i: widths[i] - least[i])] -= 1
        lines, pads = [], [str.rjust if right else str.ljust for right in flush]
        for row in [rows[0], ["-" * width for width in widths], *rows[1:]]:
            parts = [_wrap(cell, width) for cell, width in zip(row, widths, strict=True)]
            for i in range(max(map(len, parts), default=0)):
                texts = (part[i] if i < len(part) else "" for part in parts)
                padded = (pad(text, width) for pad, text, width in zip(pads, texts, widths, strict=True))
                lines.append("  ".join(padded).rstrip())
        return lines

    def wrap(self, text: str) -> list[str]:
        return _wrap(text, self.width)


def _wrap(text: str, width: int) -> list[str]:
    text = cells.visible(text)
    if len(text) <= width:
        return [text]
    return textwrap.wrap(text, max(width, 1), break_long_words=False, break_on_hyphens=False) or [""]


def _indent(lines: Sequence[str]) -> list[str]:
    return ["  " + line if line else "" for line in lines]
