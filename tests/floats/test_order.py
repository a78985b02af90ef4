"""Orders as data: built, printed, drawn, compared and read back."""

import contextlib
import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from exact import ExactError, Floats, Format, LimitError, Order
from exact.floats import BIAS, ZERO, Step, sums
from tests.floats.oracle import tree_of
from tests.formats.oracle import assert_same

plain = st.sampled_from(["sequential", "reversed", "pairwise", "halving"])
partitions = st.builds(
    "{}:{}".format, st.sampled_from(["lanes", "split", "blocks", "tail"]), st.integers(1, 9)
)
named = st.builds(lambda outer, last: "/".join([*outer, last]), st.lists(partitions, max_size=3), plain)


@given(named, st.integers(1, 70))
def test_named_orders_build_the_trees_that_they_describe(text, terms):
    order, tree = Order(text), tree_of(text, list(range(terms)))
    assert order.to_tree(terms) == tree
    assert order.explicit(terms) == Order.tree(tree) == Order(str(Order.tree(tree)))
    assert Order.from_steps(order.steps(terms), terms) == order.explicit(terms)


def test_the_design_s_examples():
    assert Order("pairwise").to_tree(5) == ((0, 1), (2, (3, 4)))
    assert str(Order("lanes:3").explicit(10)) == "(0..9:3,(1..7:3),(2..8:3))"
    assert str(Order("split:3").explicit(8)) == "(0..2,(3..5),(6,7))"
    assert str(Order("lanes:4(halving)").explicit(8)) == "(0,4,(2,6),(1,5,(3,7)))"
    assert Order("lanes:4(((0,2),(1,3)))").explicit(8) == Order("lanes:4(halving)").explicit(8)


def test_builders_and_text_agree():
    built = Order.split(4, inner=Order.lanes(8, combine="pairwise").at("float64"), partial="bfloat16")
    assert built == Order(" split:4:bfloat16 / lanes:8(pairwise)@float64/sequential")
    assert str(built) == "split:4:bfloat16/lanes:8(pairwise)@float64"
    assert pickle.loads(pickle.dumps(built)) == built and len({built, Order(str(built))}) == 1
    assert Order.blocks(2, inner=(1, 0)).to_tree(4) == ((1, 0), (3, 2))
    assert str(Order.tree([0, [1, "bias"], 2]).at("tf32")) == "(0,(1,bias)@tf32,2)@tf32"


@pytest.mark.parametrize(
    "text", ["kahan", "exact", "h100", "split:2:float16/a100", "blocks:5(kahan)/exact@float64"]
)
@pytest.mark.parametrize("bias", ["first", "last"])
def test_an_order_written_out_computes_the_same(text, bias):
    rng = np.random.default_rng(0)
    x, w, b = rng.standard_normal((3, 37)), rng.standard_normal((9, 37)), rng.standard_normal(9)
    orders = text, Order(str(Order(text).explicit(37)))
    assert_same(*(Floats("float16", "float32", "float32", order, bias=bias).dot(x, w, b) for order in orders))


def test_a_seed_fixes_a_random_tree_and_every_tree_comes_up():
    assert Order.random(7).to_tree(6) == ((((3, 4), 0), (2, 5)), 1)
    shapes = {Order.random(seed).to_tree(3) for seed in range(100)}
    assert len(shapes) == 12


@pytest.mark.parametrize("to_the_right", [False, True])
def test_depth_is_no_limit(to_the_right):
    tree = 0
    for term in range(1, 10_000):
        tree = (term, tree) if to_the_right else (tree, term)
    order = Order.tree(tree)
    assert Order(str(order)) == order == Order.tree(order.to_tree())
    assert len(order.draw().splitlines()) <= 201
    x = np.random.default_rng(0).standard_normal(10_000, np.float32)
    assert Floats("float32", order=order).sum(x) == np.cumsum(x)[-1]


def test_a_drawing():
    assert Order("pairwise").draw(4).count("+") == 3
    assert Order("sequential").draw(999) == "+\n└─ 0..998"
    steps = [
        Step("add", (BIAS, 0), fused=True),
        Step("add", (1, 2), Format.of("float64")),
        Step("add", (3, 4)),
    ]
    assert Order.from_steps(steps, 3).draw().splitlines() == [
        "+",
        "├─ fma",
        "│  ├─ bias",
        "│  └─ 0",
        "└─ + in float64",
        "   ├─ 1",
        "   └─ 2",
    ]


def test_an_order_for_each_output():
    order = Order.per_output(["exact", "pairwise", (0, 1, 2), "pairwise"], [[1, 3, 2], [1, 1, 2], [2, 2, 2]])
    assert str(order) == "{pairwise;(0..2);[0*2,1]*2,[1*3]}"
    assert Order(str(order)) == order and order.terms == 3
    assert order.for_output(1, 1) == Order("pairwise")
    assert order.draw(3).startswith("4 of 9 outputs")
    assert Order.per_output(["kahan", "exact"], [0, 0]) == Order("kahan")


@pytest.mark.parametrize(
    "text",
    [
        *(
            "",
            "tree",
            "lanes",
            "lanes:0",
            "lanes:-1",
            "lanes:²",
            "pairwise:2",
            "pairwise/kahan",
            "lanes:2(",
            "split:2:x",
        ),
        *(
            "(0,0)",
            "(0,2)",
            "(1,2)",
            "(0,1",
            "(0,1))",
            "()",
            "(0,#1)",
            "(0..5:2,1)",
            "round(0,1)",
            "h100(0,1)",
            "3",
        ),
        *(
            "lanes:2/(bias,0)",
            "{kahan;[1]}",
            "{kahan;exact;[0],[0,1]}",
            "{[0]}",
            "(bias,zero)",
            "fma(0)",
        ),
    ],
)
def test_bad_text_is_refused(text):
    with pytest.raises(ExactError):
        Order(text)


@settings(max_examples=500)
@given(
    st.lists(
        st.sampled_from([*"(),:/@{};[]*=012", "..", "#1", "lanes", "fma", "bias", "exact", "tf32", "(0,1)"])
    )
)
def test_any_text_is_read_or_refused(tokens):
    with contextlib.suppress(ExactError):
        order = Order("".join(tokens))
        assert str(Order(str(order))) == str(order)


@pytest.mark.parametrize(
    "make",
    [
        lambda: Order.tree((0, -1)),
        lambda: Order.tree((0, ())),
        lambda: Order.tree((0, 1.0)),
        lambda: Order.from_steps([Step("add", (0, 1)), Step("round", (ZERO,))], 2),
        lambda: Order.from_steps([Step("add", (0, 2))], 2),
        lambda: Order.from_steps([Step("times", (0, 1))], 2),
        lambda: Order.from_steps([(0, 1)], 2),
        lambda: Order.from_steps(None, 2),
        lambda: Order.from_steps([], None),
        lambda: Order.per_output(["kahan"], [0, 1]),
        lambda: Order("pairwise").draw(),
        lambda: Order("ascending").to_tree(4),
        lambda: Order("kahan").to_tree(4),
        lambda: Order("split:2(ascending)").steps(4),
        lambda: Floats("float32", order=(0, 1)).sum([1, 2, 3]),
        lambda: Floats("float32", order="a100(zero,0..4)").dot([1] * 5, [[1] * 5]),
    ],
)
def test_bad_orders_are_refused(make):
    with pytest.raises(ExactError):
        make()


@pytest.mark.parametrize(
    "make",
    [
        lambda: Order("(0..999999999999)"),
        lambda: Order("lanes:2/" * 100 + "exact"),
        lambda: Order("{kahan;exact;[0*99999,1]*99999999}"),
        lambda: Order("pairwise").steps(10**9),
        lambda: Order("pairwise").explicit(2**21),
    ],
)
def test_orders_past_the_limits(make):
    with pytest.raises(LimitError):
        make()


def test_the_numbering_of_steps_changes_nothing():
    built = Order.from_steps([Step("add", (2, 3)), Step("add", (0, 1)), Step("add", (5, 4))], terms=4)
    read = Order(str(built))
    assert built == read and built.steps() == read.steps()
    x, traces = np.random.default_rng(0).standard_normal((50, 4)), []
    for order in built, read:
        sums._short.cache_clear()  # equal orders share their compiled code
        floats = Floats("bfloat16", order=order, rounding="stochastic")
        traces.append((floats.dot(x, x, x[:, 0]).tolist(), floats.trace(x[0], x[1], 1).steps))
    assert traces[0] == traces[1]
