import math

import numpy as np
import pytest

import exact
import exact.report
from exact.arguments import checked_seed, checked_time_limit, whole_number
from exact.errors import ExactError, LimitError, listed, located
from exact.records import combined


@pytest.mark.parametrize("value", [0, True, 1.0, "1", None, np.arange(1, 3)])
def test_a_count_is_a_whole_number_and_large_enough(value):
    with pytest.raises(ExactError, match=r"count is .*1 or more"):
        whole_number(value, "count", 1)


def test_numpy_integers_become_plain_ones():
    assert type(whole_number(np.uint8(3), "count")) is type(checked_seed(np.int64(3))) is int


@pytest.mark.parametrize("seconds", [0, -1, math.nan, "1", None])
def test_a_time_limit_is_positive(seconds):
    with pytest.raises(ExactError, match="positive number of seconds"):
        checked_time_limit(seconds)


def test_a_located_error_keeps_its_class():
    with pytest.raises(LimitError, match=r"^file: too long$"), located("file"):
        raise LimitError("too long")


def test_a_long_list_is_cut_short():
    assert (listed("ab", 2), listed(range(1003), 2)) == ("a, b", "0, 1 and 1,001 more")


def test_a_failure_outweighs_an_undecided_part_wherever_it_stands():
    assert combined(["undecided", "fails"]) == combined(["fails", "undecided"]) == "fails"
    assert (combined(["holds", "undecided"]), combined([])) == ("undecided", "undecided")


@pytest.mark.parametrize("path", [3, None, b"a.json"])
def test_whatever_takes_a_path_refuses_anything_else(path):
    layer = exact.Layer([[1]])
    loads = exact.load, exact.Floats.load, exact.Order.load, exact.report.load
    saves = exact.Floats("float32").save, exact.Order("kahan").save, exact.run(layer, [1]).save
    for use in (*loads, *saves, lambda path: exact.save(layer, path)):
        with pytest.raises(ExactError, match="path"):
            use(path)
