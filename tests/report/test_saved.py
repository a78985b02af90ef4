import json
from fractions import Fraction

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import exact
from exact import ExactError, report
from tests.report.samples import HOSTILE, Sample, use_sample_view


@pytest.fixture(autouse=True)
def view(monkeypatch):
    use_sample_view(monkeypatch)


def again(value):
    text = report.render(Sample("s", value=value), "json")
    json.loads(text.encode(), parse_constant=pytest.fail)  # standard JSON, in UTF-8
    return report.loads(text).value


plain = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.fractions() | st.text() | st.just(HOSTILE),
    lambda inner: (
        st.lists(inner, max_size=3).map(tuple)
        | st.dictionaries(
            st.text(max_size=2) | st.sampled_from(["$record", "$fraction", "$dict"]), inner, max_size=3
        )
    ),
    max_leaves=8,
)


@given(plain)
def test_plain_values_keep_their_value_and_type(value):
    assert repr(again(value)) == repr(value)


def test_exact_values_stay_whole():
    huge = Fraction(7**20_000, 3**20_000)
    assert again((huge, huge.numerator)) == (huge, huge.numerator)
    for values in ([[huge, "1/3"]], np.float32([0.1]), "0.1", exact.array(["1/3"])[:0].reshape(0, 2)):
        values = exact.array(values)
        assert (again(values).shape, again(values).tolist()) == (values.shape, values.tolist())
    enclosure = again(exact.Enclosure(exact.array(["1/3"]), exact.array(["1/2"])))
    assert (enclosure.lower.item(), enclosure.upper.item()) == (Fraction(1, 3), Fraction(1, 2))


@pytest.mark.parametrize(
    "values",
    [
        np.array([[0.1, -0.0], [np.inf, np.nan]], ml_dtypes.bfloat16),
        np.array([5e-324, -np.inf]),
        np.array([2**64 - 1], np.uint64),
        np.array([-(2**63), 1]),
        np.array([10**30, Fraction(1, 3)]),
        np.array(["a", "b"]),
        np.zeros((2, 0), bool),
        np.array(1, np.int8),
        np.float32(0.1),
    ],
    ids=lambda values: values.dtype.name,
)
def test_numpy_values(values):
    assert repr(again(values)) == repr(values)


def test_recipes_orders_and_formats():
    floats = exact.Floats("bfloat16", accumulate="float32", order="lanes:8", fma=True, bias="last")
    values = floats, exact.Order.tree(((0, 2), 1)), exact.Format.of("e5m7"), exact.Format.of("float32+ftz")
    assert again(values) == values


def test_a_saved_result_renders_as_the_original_did(tmp_path):
    record = report.gather({"a": Sample("a", "fails", Fraction(1, 3)), HOSTILE: Sample("b")})
    record.save(tmp_path / "r.json")
    for form in ("text", "html", "notebook", "markdown", "json", "junit"):
        assert report.render(report.load(tmp_path / "r.json"), form) == report.render(record, form)
    assert '"value": {"$fraction": "1/3"}' in (tmp_path / "r.json").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"version": 3', '"version": 4', "format 4, but this reads 3; upgrade"),
        ('"version": 3', '"version": "3"', "damaged"),
        ("exact-nn result", "other", "not a saved result"),
        ('"provenance": null\n}', '"prov', "not whole JSON"),
        ('"record"', '"other"', "'record' is missing"),
        ("sample.Sample", "os.system", "no record 'os.system'"),
        ('"name": "s",', "", "damaged .*'name'"),
        ('"name": "s"', '"name": 5', "damaged"),
        ('"verdict": "holds"', '"verdict": "fails"', "its outcome is not"),
        ("1/3", "1/0", "divides by zero"),
        ("$fraction", "$pickle", r"cannot read its \$pickle"),
        ('{"$fraction": "1/3"}', '{"$numpy": "float32", "shape": [1000000000000], "values": []}', "damaged"),
        (
            '"provenance": null',
            '"provenance": {"command": "", "seed": 0, "inputs": 1, "versions": {}}',
            "damaged",
        ),
    ],
)
def test_damaged_and_newer_files(old, new, message):
    text = report.render(Sample("s", value=Fraction(1, 3)), "json")
    assert old in text
    with pytest.raises(ExactError, match=message):
        report.loads(text.replace(old, new))
