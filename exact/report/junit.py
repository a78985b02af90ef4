"""A page as JUnit XML, which has a failure exactly when the command's exit code is not 0.

An undecided result is a failure of type "undecided": a skipped test would let it through CI.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from exact.report import text
from exact.report.cells import visible
from exact.report.page import Block, Page, Section
from exact.report.provenance import Provenance


def render(page: Page, provenance: Provenance | None = None) -> str:
    cases = list(_cases(page, ()))
    failures = sum(case.outcome != "holds" for _, case in cases)
    totals = {"name": visible(page.title), "tests": str(len(cases)), "failures": str(failures), "errors": "0"}
    root = Element("testsuites", totals)
    suite = SubElement(root, "testsuite", totals, skipped="0")
    if provenance:
        properties = SubElement(suite, "properties")
        facts = {"command": provenance.command, "seed": provenance.seed, **provenance.versions}
        for name, value in (facts | {f"sha256 {path}": d for path, d in provenance.inputs.items()}).items():
            if value not in (None, ""):
                SubElement(properties, "property", name=visible(name), value=visible(str(value)))
    seen: Counter[str] = Counter()
    for titles, case in cases:
        name = visible(" / ".join(titles[1:] or titles))
        seen[name] += 1
        name += f" ({seen[name]})" if seen[name] > 1 else ""
        element = SubElement(suite, "testcase", classname=totals["name"], name=name)
        if case.outcome == "holds":
            SubElement(element, "system-out").text = visible(case.headline)
        else:
            failure = SubElement(element, "failure", type=case.outcome, message=visible(case.headline))
            failure.text = text.whole(case)
    indent(root)
    return f'<?xml version="1.0" encoding="utf-8"?>\n{tostring(root, "unicode")}\n'


def _cases(page: Page, above: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], Page]]:
    """The innermost pages. A page whose verdict is not that of its parts is itself the test case."""
    titles = (*above, page.title)
    inner = [case for part in _pages(page.blocks) for case in _cases(part, titles)]
    failing = any(case.outcome != "holds" for _, case in inner)
    if page.outcome != "holds" or not failing:
        yield from inner
    if not inner or failing != (page.outcome != "holds"):
        yield titles, page


def _pages(blocks: Sequence[Block]) -> Iterator[Page]:
    for block in blocks:
        if isinstance(block, Page):
            yield block
        elif isinstance(block, Section):
            yield from _pages(block.blocks)
