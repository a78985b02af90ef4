"""Recipes: their text and files, their inputs, and the problems that people report."""

import json
import math
from dataclasses import replace
from fractions import Fraction

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given

import exact
from exact import ExactError, Floats, Layer, Order
from tests.floats.test_dot import recipes
from tests.formats.oracle import assert_same

A = 1 + 2**-12


@pytest.mark.parametrize(
    ("recipe", "x", "w", "bias", "expected"),
    [
        ("float32", [2**24, 1, -(2**24), 1], None, None, 1),
        ("float32,lanes:2", [2**24, 1, -(2**24), 1], None, None, 2),
        ("float32,exact", [2**24, 1, -(2**24), 1], None, None, 2),
        ("float32", [1, 1, 1, 1], None, 2**24, 2**24),
        ("float32,lanes:2", [1, 1, 1, 1], None, 2**24, 2**24 + 2),
        ("float32,bias=last", [1, 1, 1, 1], None, 2**24, 2**24 + 4),
        ("float32,kahan", [1, 1, 1, 1], None, 2**24, 2**24 + 4),
        ("float32", [2**25, 1, -(2**25), 1], None, None, 1),
        ("float32,pairwise", [2**25, 1, -(2**25), 1], None, None, 0),
        ("float32,lanes:2", [2**25, 1, -(2**25), 1], None, None, 2),
        ("float32", [A, A], [A, -A], None, 0),
        ("float32,fma", [A, A], [A, -A], None, -(2**-24)),
        ("float32,reversed,fma", [A, A], [A, -A], None, 2**-24),
        ("float32,fma", [A], [A], 2**-60, float.fromhex("0x1.002002p+0")),
        ("float16", [1 + 2**-11 + 2**-30], None, None, 1 + 2**-10),
        ("float64,output=float16", [1, 2**-11, 2**-30], None, None, 1 + 2**-10),
        ("bfloat16,accumulate=float32,bias=last", [1, 2**-8], None, -1, 2**-8),
        ("bfloat16,accumulate=float32,bias=after", [1, 2**-8], None, -1, 0),
        ("float16,accumulate=float32", [16, 2**-7, 2**-20, 2**-20], None, None, 16),
        ("float16,accumulate=float32,reversed", [16, 2**-7, 2**-20, 2**-20], None, None, 16.015625),
        ("tf32,accumulate=float32,output=float32", [A], None, None, 1),
        ("bfloat16,accumulate=float32,split:2", [256, 1, -256, 1], None, None, 2),
        ("bfloat16,accumulate=float32,split:2:bfloat16", [256, 1, -256, 1], None, None, 1),
        ("bfloat16,accumulate=float32,cast=toward-zero", [1, 2**-8, 2**-9], None, None, 1),
        ("bfloat16,accumulate=float32", [2**-65] * 64, [2**-65] * 64, None, 2**-124),
        ("bfloat16,accumulate=float32+ftz,fma", [2**-65] * 64, [2**-65] * 64, None, 0),
        ("float8_e4m3fn", [448, 448], None, None, math.nan),
        ("float8_e4m3fn+saturate", [448, 448], None, None, 448),
    ],
)
def test_reported_problems(recipe, x, w, bias, expected):
    layer = Layer([w or [1] * len(x)], None if bias is None else [bias])
    assert_same(layer.forward(x, Floats.parse(recipe)), [expected])


@given(recipes())
def test_text_gives_the_recipe_back(floats):
    assert Floats.parse(str(floats)) == floats == replace(floats)
    assert " " not in str(floats)


def test_the_text_form():
    floats = Floats("bfloat16", "float32", "bfloat16", "lanes:8", True, "last")
    assert str(floats) == "bfloat16,accumulate=float32,order=lanes:8,fma,bias=last"
    assert Floats.of("bfloat16, lanes:8, bias = last, fma, accumulate=float32") == floats
    assert Floats.of(np.float16) == Floats.parse("float16,order=sequential,cast=nearest-even")
    assert str(Floats("float32", subnormals=False, seed=3)) == "float32+ftz,seed=3"
    assert replace(floats, rounding="up").cast_mode == "up"


@pytest.mark.parametrize(
    "text",
    [
        "",
        "fma",
        "float32,",
        "float32,fast",
        "float32,fma,fma",
        "float32,bias=never",
        "float32,seed=x",
        "float32,order=",
    ],
)
def test_bad_text_is_refused(text):
    with pytest.raises(ExactError):
        Floats.parse(text)


def test_recipes_and_orders_are_saved_with_a_version(tmp_path):
    order, path = (
        Order.per_output(["kahan", Order("pairwise@float64").explicit(9)], [0, 1, 1]),
        tmp_path / "r.json",
    )
    order.save(path)
    assert Order.load(path) == order
    with pytest.raises(ExactError, match="not a saved recipe"):
        Floats.load(path)
    path.write_text(path.read_text().replace("\n}", ",\n}"))
    with pytest.raises(ExactError, match=r"not a whole JSON file .*line \d"):
        Order.load(path)
    floats = Floats("e5m7+saturate", order=order, rounding="stochastic", seed=9)
    floats.save(path)
    assert Floats.of(str(path)) == Floats.of(path) == floats
    path.write_text(json.dumps({**json.loads(path.read_text()), "version": 2}))
    with pytest.raises(ExactError, match="version 2"):
        Floats.load(path)
    path.write_bytes(b"\xff{")
    for bad in path, tmp_path / "missing.json", tmp_path:
        with pytest.raises(ExactError):
            Floats.load(bad)


def test_inputs_are_rounded_once_from_what_they_mean():
    floats, just_above = Floats("float16"), 1 + Fraction(1, 2**11) + Fraction(1, 2**80)
    mixed = [[just_above, "0.1", -0.0], [math.inf, math.nan, 2049]]
    assert_same(floats.lift(mixed), [[1 + 2**-10, np.float16(0.1), -0.0], [math.inf, math.nan, 2048]])
    assert_same(floats.lift([np.array([np.inf, -0.0], np.float32)]), [[math.inf, -0.0]])
    assert Floats("float32").lift(np.array([2**60 + 2**36 + 1])) == 2.0**60 + 2.0**37
    assert floats.lift(exact.array(just_above)).shape == floats.lift(1.5).shape == ()
    for bad in [[1.0], [1.0, 2.0]], [np.ones((2, 2)), np.ones((2, 3))], ["one"], None, np.array([1j]):
        with pytest.raises(ExactError):
            floats.lift(bad)


@pytest.mark.parametrize("kind", [ml_dtypes.bfloat16, np.float16, np.longdouble, np.array, float])
def test_special_values_pass_in_every_kind_of_float(kind):
    expected = [-0.0, -math.inf, math.nan, 1.5]
    values = [*map(kind, expected)]
    for form in values, np.array(values), np.array(values, object):
        assert_same(Floats("float32").lift(form), expected)


@pytest.mark.skipif(np.finfo(np.longdouble).nmant < 60, reason="a long double is a double here")
def test_a_long_double_is_rounded_once():
    value = np.longdouble(1 + 2**-24) + 2**-60
    assert_same(Floats("float32").lift(np.array([value, np.inf])), [1 + 2**-23, math.inf])


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: Floats("float32,fma"), "Floats.parse"),
        (lambda: Floats("float32", subnormals="no"), "True or False"),
        (lambda: Floats("float32", overflow=["nan"]), "cannot overflow"),
        (lambda: Floats("float32", order="lanes:0"), "from 1 to"),
        (lambda: Floats("float32").dot([1, 2], [1, 2]), "one row for each output"),
        (lambda: Order.per_output("pairwise", [0]), "a list of orders"),
        (lambda: Order.per_output(["pairwise", "kahan"], [[0], [0, 1]]), "differ in length"),
    ],
)
def test_a_mistake_is_named(make, words):
    with pytest.raises(ExactError, match=words):
        make()


def test_a_thread_that_flushes_subnormals_is_refused():
    torch = pytest.importorskip("torch")
    floats, kept = Floats("float32"), exact.array([2**-140])
    assert floats.add(kept, kept) == 2**-139
    if not torch.set_flush_denormal(True):
        pytest.skip("this processor cannot flush")
    try:
        with pytest.raises(ExactError, match="flushes"):
            floats.sum(np.ones(3))
        with pytest.raises(ExactError, match="flushes"):
            floats.add(kept, kept)
    finally:
        torch.set_flush_denormal(False)


def test_the_command_line_takes_text_or_a_file(cli):
    np.savez("layer.npz", weight=np.ones((1, 4)))
    Floats("float32", order="lanes:2").save("lanes.json")
    for recipe, expected in ("float32", 1), ("float32,order=lanes:2", 2), ("lanes.json", 2):
        result = cli("run", "layer.npz", "-x", "16777216,1,-16777216,1", "--floats", recipe, "-o", "y.npy")
        assert result.exit_code == 0 and np.load("y.npy").item() == expected
    assert cli("run", "layer.npz", "-x", "1,1,1,1", "--floats", "float32,lanes").exit_code == 2


def test_an_empty_axis_has_no_argmax():
    with pytest.raises(ExactError, match=r"shape \(2, 0\)"):
        Floats("float32").argmax(np.zeros((2, 0)))
    assert Floats("float32").argmax(np.zeros((0, 2))).shape == (0,)
