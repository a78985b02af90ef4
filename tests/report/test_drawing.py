"""Marks lie where the axes' own labels say, and a heatmap is an image that another library reads."""

import base64
import io
import math
import re
from concurrent.futures import ThreadPoolExecutor
from xml.etree import ElementTree

import numpy as np
import pytest

from exact.report import html, plots
from exact.report.page import Chart, Heatmap, Series
from tests.report.samples import every_block


def numbers_in(text):
    return [float(number) for number in re.findall(r"-?[\d.]+", text)]


def test_a_line_passes_through_the_ticks_of_its_values_and_skips_a_nan():
    series = Series("", [0, 10, 15, 20, 40], [100, 1, math.nan, 10, 10])
    svg = ElementTree.fromstring(plots.chart(Chart("lines", "", "", "", [series], log_y=True)).svg)
    rows = {label.text: float(label.get("y")) for label in svg.iterfind("text[@y]")}
    columns = {
        label.text: numbers_in(label.get("transform"))[0] for label in svg.iterfind("text[@transform]")
    }
    line = svg.find("path[@class='c0']").get("d")
    places = [("0", "100"), ("10", "1"), ("20", "10"), ("40", "10")]
    assert numbers_in(line) == [pixel for x, y in places for pixel in (columns[x], rows[y])]
    assert re.findall("[ML]", line) == list("MLML")
    assert columns["0"] < columns["40"] and rows["100"] < rows["1"]


def test_bars_with_long_names_lie_sideways_from_the_top():
    names = ["first" * 4, "second" * 4, "third" * 4]
    svg = ElementTree.fromstring(plots.chart(Chart("bars", "", "", "", [Series("", names, [4, 0, 2])])).svg)
    rows = [float(label.get("y")) for label in svg.iterfind("text[@y]")]
    columns = {
        label.text: numbers_in(label.get("transform"))[0] for label in svg.iterfind("text[@transform]")
    }
    bars = np.reshape(numbers_in(svg.find("path[@class='c0 solid']").get("d")), (2, 4, 2))
    assert rows == sorted(rows) and bars[..., 1].mean(1) == pytest.approx(rows[::2], abs=0.1)
    assert bars[:, :2, 0].tolist() == [[columns["0"], columns["4"]], [columns["0"], columns["2"]]]


@pytest.mark.parametrize("names", [["Algebra and quantization", "Evaluation rounding"], ["a" * 14] * 3])
def test_level_labels_do_not_touch(names):
    names = [f"{i}{name[1:]}" for i, name in enumerate(names)]
    picture = Chart("bars", "", "", "", [Series("", names, [0.09] * len(names))])
    labels = ElementTree.fromstring(plots.chart(picture).svg).findall("text[@transform]")
    centres = np.array([numbers_in(label.get("transform"))[0] for label in labels])
    halves = np.array([len(name) for name in names]) * 7 / 2
    assert [label.text for label in labels] == names
    assert (np.diff(centres) >= halves[1:] + halves[:-1]).all()


def test_a_heatmap_has_a_pixel_for_each_cell():
    image = pytest.importorskip("PIL.Image")
    svg = ElementTree.fromstring(plots.heatmap(Heatmap("", "", "", "", [[0, 3, 3], [math.inf, 0, 0]])).svg)
    png = base64.b64decode(svg.find("image").get("href").partition(",")[2])
    pixels = np.array(image.open(io.BytesIO(png)).convert("RGB"))
    colours = [[pixel.tobytes().hex() for pixel in row] for row in pixels]
    assert colours == [["f6f3ea", "7a1230", "7a1230"], ["b000e6", "f6f3ea", "f6f3ea"]]


def test_four_threads_give_the_same_bytes():
    page = every_block()
    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(html.render, [page] * 4)) == {html.render(page)}
