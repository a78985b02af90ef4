"""Drawing borrows Matplotlib's global settings, and gives them back."""

import sys
import warnings
from concurrent.futures import ThreadPoolExecutor

import matplotlib

from exact.report import html
from tests.report.samples import every_block


def test_four_threads_give_the_same_bytes_and_change_no_setting():
    page, interval = every_block(), sys.getswitchinterval()
    alone = html.render(page)
    with matplotlib.rc_context({"font.size": 30, "axes.autolimit_mode": "round_numbers"}):
        settings, filters = matplotlib.rcParams.copy(), list(warnings.filters)
        sys.setswitchinterval(1e-4)
        try:
            with ThreadPoolExecutor(4) as pool:
                pages = set(pool.map(html.render, [page] * 4))
        finally:
            sys.setswitchinterval(interval)
        assert dict.__eq__(matplotlib.rcParams, settings) and warnings.filters == filters
    assert pages == {alone}
