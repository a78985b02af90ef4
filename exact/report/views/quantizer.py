"""A quantizer's verdict: the elements that differ, and the convention that reproduces them."""

from exact.errors import listed
from exact.report import numbers
from exact.report.page import Block, Facts, Page, Section, Table, Text
from exact.verify.quantizers.records import QuantizerCheck


def view(record: QuantizerCheck) -> Page:
    headline = f"{record.verdict.capitalize()}: {record.reason}."
    if record.differing:
        headline += f" {record.convention or 'No known convention'} reproduces every element."
    headline += f" Cause: {', '.join(record.causes)}." if record.causes else ""
    facts = [
        ("Libraries that give this", listed(record.libraries)),
        ("This data also fits", listed(record.alike, 12)),
        ("Decoded", record.decoded),
        *record.explanations.items(),
    ]
    blocks: list[Block] = [Facts(shown)] if (shown := [fact for fact in facts if fact[1]]) else []
    if record.alike:
        blocks.append(Text("To tell those apart, use more data, in bfloat16 so that some elements are ties."))
    if record.examples:
        rows = [
            [str(list(each.index)), *map(numbers.floating, (each.x, each.expected, each.observed))]
            for each in record.examples
        ]
        blocks.append(Section("The first that differ", [Table(["Index", "x", "Expected", "Observed"], rows)]))
    return Page("Is the quantizer right?", headline, blocks)
