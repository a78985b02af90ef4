"""Each form is read back by a parser of its own kind, which must find users' names as text."""

import math
from html.parser import HTMLParser
from xml.etree import ElementTree

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from exact import ExactError, report
from exact.report import html, junit, markdown, mathml, pictures, text
from exact.report.cells import visible
from exact.report.page import Chart, Heatmap, Page, Section, Series, Table, Text, Tree
from tests.report.samples import HOSTILE, Sample, chain, every_block, use_sample_view


class Parsed(HTMLParser):
    def __init__(self, markup):
        super().__init__()
        self.tags, self.text = set(), ""
        self.feed(markup)

    def handle_starttag(self, tag, attributes):
        self.tags |= {tag, *((tag, name) for name, _ in attributes)}

    def handle_data(self, data):
        self.text += data


@pytest.fixture(scope="module")
def commonmark():
    return (
        pytest.importorskip("markdown_it").MarkdownIt("commonmark").enable(["table", "strikethrough"]).render
    )


def test_names_stay_text_in_html():
    page = Parsed(html.render(every_block(HOSTILE)).encode().decode())
    assert page.tags == Parsed(html.render(every_block())).tags
    assert page.text.count(visible(HOSTILE)) > 20


def test_names_stay_text_in_markdown(commonmark):
    page = Parsed(commonmark(markdown.render(every_block(HOSTILE)).encode().decode()))
    assert page.tags == Parsed(commonmark(markdown.render(every_block()))).tags
    assert visible(HOSTILE) in page.text


@given(
    st.lists(st.sampled_from([*"\\`*_[]()<>|~#=-+!&;:. 1a\n", "&lt;", "---", "1. "]), min_size=1).map("".join)
)
def test_any_text_is_one_paragraph_or_one_cell_of_markdown(commonmark, words):
    if expected := visible(words).strip():
        paragraph = Parsed(commonmark(markdown.escape(words)))
        assert (paragraph.tags, paragraph.text.strip()) == ({"p"}, expected)
        assert Parsed(commonmark(f"|{markdown.escape(words)} |\n|--|")).text.strip() == expected


def test_names_stay_text_in_the_terminal_and_in_xml():
    page = every_block(HOSTILE)
    assert text.whole(page).replace("\n", "").isprintable()
    assert ElementTree.fromstring(junit.render(page).encode()).get("name") == visible(HOSTILE)


def test_latex_cannot_carry_markup():
    typeset = Parsed(mathml.typeset(r"\text{<img src=x>} + \href{elsewhere}{a} - \style{color:red}{b}"))
    assert {tag for tag in typeset.tags if isinstance(tag, str)} <= {
        "math",
        "wbr",
        "mtext",
        "mo",
        "mi",
        "mrow",
    }
    assert not {"href", "style"} & {tag[1] for tag in typeset.tags if isinstance(tag, tuple)}
    assert mathml.typeset(r"\frac{") is mathml.typeset(r"\nonsense") is None


def test_a_million_values_make_a_small_page():
    values = np.random.default_rng(0).normal(size=1_000_000)
    blocks = [
        Heatmap("Map", "x", "y", "ulps", values.reshape(1000, 1000)),
        Chart("lines", "Line", "x", "y", [Series("", np.arange(values.size), values)]),
        Tree("Order", chain(20_000)),
    ]
    page = Page("Large", "", blocks)
    assert len(html.render(page)) < 100_000 and len(markdown.render(page)) < 20_000
    assert "… 19,961 terms" in html.render(Page("", "", blocks[2:]))


def test_pooling_keeps_the_worst_cell():
    cells = np.ones((50, 70))
    cells[49, 69], cells[0, 1] = -9, math.nan
    pooled = pictures.pooled(cells, 4, 4)
    assert pooled[3, 3] == -9 and math.isnan(pooled[0, 0]) and (pooled == 1).sum() == 14


EXTREMES = [
    [],
    [0],
    [5, 5],
    [1e308, -1e308],
    [5e-324, 0],
    [1, 1 + 2**-52],
    [math.nan, math.inf],
    [10**400, 1],
]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("values", EXTREMES, ids=lambda values: str(values)[:20])
def test_any_values_can_be_drawn(values):
    charts = [
        Chart(kind, "", "x", "y", [Series("", values, values)], log_y=log)
        for kind, log in [("bars", False), ("bars", True), ("lines", False), ("points", True)]
    ]
    page = Page("", "", [*charts, Chart("lines", "", "", "", []), Heatmap("", "", "", "", [values])])
    assert (
        html.render(page).count("<svg") == 6
        and "nan" not in html.render(Page("", "", charts[:1])).split("<main")[1]
    )
    assert markdown.render(page).count("```") % 2 == 0


def test_results_that_differ_in_the_last_bit_get_a_readable_axis():
    chart = Chart("bars", "", "sum", "orders", [Series("", [16, 16 + 2**-48], [3, math.inf])])
    shown = Parsed(html.render(Page("", "", [chart]))).text
    assert "sum (offset from 16)" in shown and "Not drawn: 1 value (not finite)." in shown


def test_a_table_wraps_its_words_and_never_its_numbers():
    table = Table(
        ["Why it differs", "Exact value"], [["a tie made by rounding", "-1,024.5"], ["none", "1/3"]]
    )
    assert text.render(Page("T", "H", [table]), width=26).splitlines()[4:] == [
        "  Why it       Exact value",
        "  differs",
        "  -----------  -----------",
        "  a tie made      -1,024.5",
        "  by rounding",
        "  none                 1/3",
    ]


def test_a_pooled_map_is_labelled_with_the_indices_that_it_stands_for():
    shown = Parsed(html.render(Page("", "", [Heatmap("", "", "", "", [[1, 2], [3, 4]], (2, 5000))]))).text
    assert "4,000" in shown and "the worst of the cells under it" in shown


def test_a_section_with_no_title_only_keeps_its_blocks_from_the_terminal():
    page, plain = (
        Page("T", "H", [Section("", [Text("Detail")], detail=True)]),
        Page("T", "H", [Text("Detail")]),
    )
    assert all(render(page) == render(plain) for render in (html.render, markdown.render, text.whole))
    assert "Detail" not in text.render(page)


def test_series_side_by_side_are_a_table_in_markdown():
    chart = Chart("bars", "", "ulps", "outputs", [Series(name, ["≤1", "more"], [9, 1]) for name in "ab"])
    assert "| ulps | ≤1 | more |\n| :-- | --: | --: |\n| a | 9 | 1 |" in markdown.render(
        Page("", "", [chart])
    )


def cases(page):
    root = ElementTree.fromstring(junit.render(page).encode())
    found = {case.get("name"): case[0].get("type", "holds") for case in root.iter("testcase")}
    assert (int(root.get("tests")), int(root.get("failures"))) == (
        len(found),
        len(root.findall(".//failure")),
    )
    return found


def test_junit_fails_exactly_when_the_page_does():
    good, bad, open_ = Page("a", ""), Page("b", "", outcome="fails"), Page("a", "", outcome="undecided")
    nested = Page("top", "", [good, Section("s", [Page("in", "", [bad], "fails")]), open_], "fails")
    assert cases(nested) == {"a": "holds", "in / b": "fails", "a (2)": "undecided"}
    assert cases(Page("top", "", [good], "fails")) == {"a": "holds", "top": "fails"}
    assert cases(Page("top", "", [bad, Text("As expected.")])) == {"top": "holds"}


def test_gathered_results_lead_with_what_fails(monkeypatch):
    use_sample_view(monkeypatch)
    records = {f"test {i}": Sample("s") for i in range(30)} | {"open": Sample("s", "undecided")}
    assert report.gather(records).outcome == "undecided"
    gathered = report.gather(records | {"broken": Sample("s", "fails")})
    page = report.page_of(gathered)
    assert page.headline.startswith("Of 32 results, 1 fails, 1 is undecided, 30 hold.")
    assert (
        list(cases(page).items())[:2] == [("broken", "fails"), ("open", "undecided")]
        and len(cases(page)) == 32
    )
    assert "nothing was checked" in str(report.gather({}))


def test_a_record_shows_itself(monkeypatch, tmp_path):
    use_sample_view(monkeypatch)
    record = Sample("s")
    assert str(record) == "s\n=\nIt holds.\n\nSummary"
    assert not {"html", "body", "meta"} & Parsed(record._repr_html_()).tags
    record.save(tmp_path / "r.TXT")
    assert "Detail" in (tmp_path / "r.TXT").read_text()
    with pytest.raises(ExactError, match="the ending picks the form"):
        record.save(tmp_path / "r.pdf")
