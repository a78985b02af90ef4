"""Reports in Chromium: no console message, no request, and nothing wider than the screen."""

import shutil

import numpy as np
import pytest

from exact.report import html
from tests.report.samples import HOSTILE, every_block

playwright = pytest.importorskip("playwright.sync_api")


@pytest.fixture(scope="module")
def browser():
    if not (path := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("Chromium is not on the PATH")
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=path)


def visit(browser, path):
    page, events = browser.new_page(), []
    for kind in ("console", "pageerror", "dialog"):
        page.on(kind, events.append)
    page.on("request", lambda r: r.url == path.as_uri() or r.url.startswith("data:") or events.append(r))
    page.goto(path.as_uri())
    page.evaluate("document.querySelectorAll('details').forEach(part => part.open = true)")
    for width in (1280, 340):
        page.set_viewport_size({"width": width, "height": 800})
        assert page.evaluate("document.documentElement.scrollWidth") == width
    assert not events and not page.locator("script, merror").count()
    return page


@pytest.mark.parametrize("name", ["dense0", HOSTILE, "x" * 200], ids=["plain", "hostile", "long"])
def test_every_kind_of_block(browser, tmp_path, name):
    (tmp_path / "r.html").write_text(html.render(every_block(name)), encoding="utf-8")
    assert visit(browser, tmp_path / "r.html").locator("svg").count() == 9


def test_dark_mode_and_print(browser, tmp_path):
    (tmp_path / "r.html").write_text(html.render(every_block()), encoding="utf-8")
    page = visit(browser, tmp_path / "r.html")
    page.reload()
    colours = """[getComputedStyle(document.body).backgroundColor,
        getComputedStyle(document.querySelector('.plot text')).fill]"""
    light = page.evaluate(colours)
    page.emulate_media(color_scheme="dark")
    assert all(a != b for a, b in zip(light, page.evaluate(colours), strict=True))
    assert not page.evaluate("document.querySelector('details pre').checkVisibility()")
    page.emulate_media(media="print")
    assert page.evaluate(colours) == light and page.evaluate(
        "document.querySelector('details pre').checkVisibility()"
    )


def test_a_notebooks_own_styles_are_left_alone(browser, tmp_path):
    outside = "<!doctype html><meta charset=utf-8><h1 id=own>Notebook</h1>"
    styles = []
    for cell in ("", html.fragment(every_block())):
        (tmp_path / "n.html").write_text(outside + cell, encoding="utf-8")
        page = visit(browser, tmp_path / "n.html")
        styles.append(page.evaluate("[own, document.body].map(e => getComputedStyle(e).font)"))
    assert styles[0] == styles[1]


COMMANDS = {
    "report": "m.npz --activations none",  # it collapses, so the page has a typeset proof
    "run": "m.npz --activations tanh --inputs x.npy --working",
    "flatten": "m.npz --activations none",
    "check": "m.npz --layer fc1 --inputs x.npy --observed y.npy",
    "diff": "m.npz changed.npz --activations relu",
    "orders": "--terms 16777216,1,-16777216,1",
    "reveal": "numpy.sum -n 20",
    "hopfield": "",
}


@pytest.mark.parametrize("command", COMMANDS)
def test_each_commands_page_opens_and_survives_saving(browser, cli, tmp_path, command):
    w, v, x = np.random.default_rng(0).normal(size=(3, 4, 4)).astype(np.float32)
    np.savez("m.npz", **{"fc1.weight": w, "fc2.weight": v})
    np.savez("changed.npz", **{"fc1.weight": w, "fc2.weight": v.T})
    np.save("x.npy", x)
    np.save("y.npy", x @ w)
    first = cli(command, *COMMANDS[command].split(), "-o", "r.html", "-o", "r.json")
    assert first.exit_code in (0, 1), first.stderr
    assert visit(browser, tmp_path / "r.html").locator(".verdict").inner_text()
    assert cli("show", "r.json", "-o", "again.html").stdout == first.stdout
    assert (tmp_path / "again.html").read_bytes() == (tmp_path / "r.html").read_bytes()
