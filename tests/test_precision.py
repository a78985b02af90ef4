"""FLINT's one precision, shared between threads."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from flint import arb, ctx

import exact
from exact import threads
from exact.formats.pairs import table_of
from exact.precision import working_precision


def test_a_table_keeps_its_precision_when_another_thread_finishes_first():
    """The first GELU call builds such a table, and every later one reads it."""
    inside, outer = threading.Event(), ctx.prec

    def rows(pause):
        inside.set()
        time.sleep(pause)
        return [[arb.pi()]]

    with ThreadPoolExecutor(1) as pool:
        first = pool.submit(table_of, lambda: rows(0.1))
        inside.wait()
        second = table_of(lambda: rows(0.2))
    assert np.array_equal(first.result(), second)
    assert second[-1, 0].tolist() == [np.pi, 1.2246467991473532e-16]
    assert ctx.prec == outer


def test_calls_nest_and_an_error_restores_the_precision():
    outer = ctx.prec
    with working_precision(100):
        with pytest.raises(KeyError), working_precision(200):
            raise KeyError
        assert ctx.prec == 100
    assert ctx.prec == outer


def test_jobs_spread_from_inside_stay_on_this_thread(monkeypatch):
    def job(_):
        time.sleep(0.01)
        return threading.get_ident()

    monkeypatch.setattr(threads, "workers", lambda: 2)
    with working_precision(100):
        assert set(threads.spread(job, range(4))) == {threading.get_ident()}


def test_nothing_else_sets_the_precision():
    sources = {path: path.read_text("utf-8") for path in Path(exact.__file__).parent.rglob("*.py")}
    setters = [path.name for path, text in sources.items() if "workprec" in text or "ctx.prec" in text]
    assert setters == ["precision.py"]
