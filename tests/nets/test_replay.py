"""Deep transformers under exact arithmetic, against their formula in MPFR."""

import gc
import tracemalloc

import gmpy2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import exact
from exact.nets import replay
from exact.nets.graph import Graph, Node
from exact.nets.infinities import extended
from exact.rational import bounds, rationals

WIDTH, HIDDEN, WORDS, EPSILON = 16, 40, 30, 2.0**-17
SHAPES = {**dict.fromkeys("qkvo", (WIDTH, WIDTH)), "up": (HIDDEN, WIDTH), "down": (WIDTH, HIDDEN)}


def weights_of(layers, seed):
    rng = np.random.default_rng(seed)
    shapes = {f"{name}{i}": shape for i in range(layers) for name, shape in SHAPES.items()}
    return {
        name: rng.normal(size=shape).astype("f4")
        for name, shape in {**shapes, "words": (WORDS, WIDTH)}.items()
    }


def decoder(weights, tokens, masked=-np.inf):
    nodes = []

    def op(name, *inputs, **attributes):
        nodes.append(Node(name, inputs, (f"n{len(nodes)}",), attributes))
        return nodes[-1].outputs[0]

    x = op("Gather", "words", "ids")
    for i in range(len(weights) // len(SHAPES)):
        h = op("RMSNormalization", x, "one", epsilon=EPSILON)
        q, k, v = (op("Dense", h, f"{name}{i}") for name in "qkv")
        shares = op("Softmax", op("Add", op("MatMul", q, op("Transpose", k)), "mask"))
        x = op("Add", x, op("Dense", op("MatMul", shares, v), f"o{i}"))
        h = op("RMSNormalization", x, "one", epsilon=EPSILON)
        x = op("Add", x, op("Dense", op("Swish", op("Dense", h, f"up{i}")), f"down{i}"))
    logits = op("Dense", x, "words")
    constants = {name: exact.array(w) for name, w in {**weights, "one": np.ones(WIDTH)}.items()}
    constants["mask"] = extended(np.where(np.tri(tokens), 0, masked))
    return exact.Net(Graph({"ids": (tokens,)}, tuple(nodes), constants, (logits, shares), {"ids": "int64"}))


def formula(weights, ids):
    number, exp, sqrt = (np.frompyfunc(f, 1, 1) for f in (gmpy2.mpfr, gmpy2.exp, gmpy2.sqrt))
    w = {name: number(values.astype(float)) for name, values in weights.items()}

    def normed(x):
        return x / sqrt((x * x).sum(-1, keepdims=True) / WIDTH + EPSILON)

    x = w["words"][ids]
    for i in range(len(weights) // len(SHAPES)):
        q, k, v = (normed(x) @ w[f"{name}{i}"].T for name in "qkv")
        powers = exp(q @ k.T) * np.tri(len(ids), dtype=int).astype(object)
        shares = powers / powers.sum(-1, keepdims=True)
        x = x + shares @ v @ w[f"o{i}"].T
        h = normed(x) @ w[f"up{i}"].T
        x = x + h / (1 + exp(-h)) @ w[f"down{i}"].T
    return x @ w["words"].T, shares


@pytest.fixture
def runs(monkeypatch):
    """The precision of each run."""
    seen, evaluate = [], replay.evaluate
    monkeypatch.setattr(replay, "evaluate", lambda *args: seen.append(args[2].precision) or evaluate(*args))
    return seen


@settings(max_examples=6)
@given(st.sampled_from([1, 3, 8]), st.sampled_from([1, 3, 12]), st.integers(0, 2**32))
def test_logits_and_attention_round_correctly(layers, tokens, seed):
    weights, ids = weights_of(layers, seed), np.random.default_rng(seed).integers(WORDS, size=tokens)
    outputs = decoder(weights, tokens).forward(ids).values()
    with gmpy2.context(precision=1500):
        expected = formula(weights, ids)
        for found, true in zip(outputs, expected, strict=True):
            lower, upper = (np.frompyfunc(gmpy2.mpq, 1, 1)(np.asarray(end)) for end in bounds(found))
            assert ((lower <= true) & (true <= upper)).all()
            assert found.round("float64").tobytes() == true.astype(float).tobytes()
            assert np.array_equal(found.argmax(-1), true.argmax(-1))


def test_masked_and_lone_attention_weights_are_exact():
    _, shares = decoder(weights_of(2, 0), 12).forward(np.arange(12)).values()
    for rounding in ("up", "down"):
        rounded = shares.round("float32", rounding)
        assert rounded[0, 0] == 1 and not np.triu(rounded, 1).any()


def test_a_mask_of_the_lowest_float_rounds_as_minus_infinity_does():
    weights, ids = weights_of(2, 0), np.arange(12)
    finite, infinite = (decoder(weights, 12, masked).forward(ids) for masked in (-3.4e38, -np.inf))
    for name, found in finite.items():
        found.refine(200)
        assert found.round("float32").tobytes() == infinite[name].round("float32").tobytes()


def test_a_deep_network_finds_its_precision_in_a_few_runs(runs):
    logits, shares = decoder(weights_of(24, 0), 2).forward(np.arange(2)).values()
    logits.round("float32")
    assert len(runs) <= 3 and runs[-1] > 3 * runs[0]
    runs.clear()
    logits.refine(400)
    shares.refine(400)
    assert len(runs) == 1 and (logits.upper - logits.lower < 2.0**-300).all()


def test_a_result_holds_no_values_from_between():
    def held(layers):
        net = exact.Net([exact.Layer(np.eye(20))] * layers + ["tanh", exact.Layer(np.eye(20))] * layers)
        net.forward(x)
        tracemalloc.start()
        y = net.forward(x)
        gc.collect()
        memory = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        assert isinstance(y, exact.Enclosure)
        return np.array(memory)

    x = np.random.default_rng(0).normal(size=(200, 20))
    assert (held(12) < 1.5 * held(2)).all()


def greater(gap):
    """Whether tanh(x + gap) > tanh(x)."""
    nodes = [("Add", "x", "gap"), ("Tanh", "v0"), ("Tanh", "x"), ("Greater", "v1", "v2")]
    nodes = tuple(Node(op, tuple(inputs), (f"v{i}",)) for i, (op, *inputs) in enumerate(nodes))
    return exact.Net(Graph({"x": (1,)}, nodes, {"gap": exact.array([gap])}, ("v3",)))


def test_a_close_call_inside_takes_more_bits_and_a_tie_says_so(runs):
    assert greater(2.0**-300).forward([1]).all() and runs == [96, 192, 384]
    assert greater(2.0**-300).forward(rationals.apply("sqrt", [2])).all()
    with pytest.raises(exact.UndecidedError, match=r"v3 \(Greater\).*undecided"):
        greater(0).forward([1])
