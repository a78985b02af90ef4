"""The manual's Python examples run, and its links lead somewhere."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), ROOT / "reports" / "README.md"])
OPTIONAL = {"dask", "distributed", "ortools", "scipy", "sklearn", "skl2onnx", "torch"}


def examples(page):
    text = page.read_text(encoding="utf-8")
    for found in re.finditer(r"(?ms)^```python\n(.*?)^```", text):
        yield "\n" * text.count("\n", 0, found.start(1)) + found[1]  # so that errors name the page's line


@pytest.mark.parametrize(
    "page", [page for page in PAGES if page.exists() and any(examples(page))], ids=lambda page: page.name
)
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {"__name__": "example"}
    for source in examples(page):
        for package in OPTIONAL & {
            *re.findall(r"(?m)^(?:from|import) (\w+)", source),
            *["ortools"] * (".plan(" in source),
        }:
            pytest.importorskip(package)
        exec(compile(source, str(page), "exec"), names)
    assert len(names) > 2


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    prose = re.sub(r"(?s)```.*?```|`[^`]*`", "", page.read_text(encoding="utf-8"))
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            titles = re.findall(r"(?m)^#+ (.*)", target.read_text(encoding="utf-8"))
            assert anchor in [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles]
