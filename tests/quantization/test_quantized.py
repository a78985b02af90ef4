import pickle
from fractions import Fraction

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import exact
from exact import ExactError, Quantized


def by_definition(q):
    def at(part, index, default=0):
        own = tuple(i // size for i, size in zip(index, q.block, strict=True))
        return default if part is None else Fraction(float(part[own]))

    values = np.empty(q.shape, object)
    for i in np.ndindex(q.shape):
        scaled = (Fraction(float(q.codes[i])) - at(q.zeros, i)) * at(q.scales, i)
        values[i] = (scaled + at(q.offsets, i)) * q.global_scale
    return values.tolist()


@st.composite
def tensors(draw):
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    shape = tuple(draw(st.lists(st.integers(1, 7), max_size=3)))
    block = tuple(draw(st.integers(1, n)) for n in shape)
    grid = tuple(-(-n // size) for n, size in zip(shape, block, strict=True))

    def floats():
        dtype, reach = draw(st.sampled_from([("f2", 12), ("f4", 120), ("f8", 1000), ("bfloat16", 126)]))
        sizes = rng.uniform(-2, 2, grid) if draw(st.booleans()) else rng.choice([1, 0, -1.5], grid)
        return np.asarray(
            np.ldexp(sizes, rng.integers(-reach, reach, grid) // draw(st.sampled_from([1, 9]))), dtype
        )

    dtype = np.dtype(draw(st.sampled_from(["i1", "u1", "i4", "u4", "float4_e2m1fn", "float8_e5m2"])))
    if dtype.kind in "iu":
        codes = rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)
    else:
        codes = np.asarray(rng.normal(size=shape) * 3, dtype)
    zeros = draw(st.sampled_from([None, rng.integers(-200, 200, grid), floats()]))
    factor = draw(st.sampled_from([1, 1, 0.25, np.float32(0.1), Fraction(1, 3), 0]))
    return Quantized(
        codes, floats(), zeros, block, global_scale=factor, offsets=draw(st.sampled_from([None, floats()]))
    )


@given(tensors())
def test_the_value_is_exact(q):
    expected = by_definition(q)
    assert exact.array(q).tolist() == expected
    assert pickle.loads(pickle.dumps(q)).tolist() == expected
    assert q.T.tolist() == np.array(expected, object).T.tolist()
    if q.ndim:
        assert isinstance(q[::-2], Quantized) and q[::-2].tolist() == expected[::-2]
        assert q[np.array([-1, 0])].tolist() == [expected[-1], expected[0]]


def test_a_layer_keeps_the_codes_until_they_are_read():
    q = Quantized(np.array([[1, -2, 3, 4], [5, 6, 7, -8]], ml_dtypes.int4), [[0.5, 2], [1, 0.25]])
    layer = exact.Layer(q, [1, 0])
    assert exact.Net([layer, "relu"]).layers[0].weights is q and "_form" not in vars(q)
    assert (q.block, str(q.element)) == ((1, 2), "int4")
    assert layer.forward([1, 1, 1, 1]).tolist() == [14.5, 10.75]
    assert layer.forward([1, 1, 1, 1], exact.Floats("float32")).tolist() == [14.5, 10.75]
    assert (q @ q.T).tolist() == (exact.array(q.tolist()) @ exact.array(q.tolist()).T).tolist()


def test_it_keeps_its_own_parts():
    codes, scales = np.ones((2, 2), np.int8), np.ones((2, 1))
    q = Quantized(codes, scales)
    codes[:], scales[:] = 5, 5
    assert q.tolist() == [[1, 1], [1, 1]] and not q.codes.flags.writeable
    with pytest.raises(ExactError, match="immutable"):
        q.scales = scales


@pytest.mark.parametrize(
    ("arguments", "options", "words"),
    [
        ((np.ones((4, 4), "i1"), np.ones(4)), {}, "give block="),
        ((np.ones((4, 6), "i1"), np.ones((3, 4))), {"block": 2}, "one for each block"),
        ((np.ones((4, 4), "i1"), np.ones((4, 1), "u1")), {}, "E8M0 or E4M3"),
        ((np.ones(4, "u1"), 1), {"element": "float4_e2m1fn"}, "bit patterns"),
        ((np.full(4, 16, "u1"), 1), {"element": "uint4"}, "unpack them"),
        (([0.7], 1), {"element": "float4_e2m1fn"}, "not values of"),
        (([1], 1), {"element": "e2m1"}, "write float4_e2m1fn"),
        (([1], 1), {"element": "int33"}, "2 to 32 bits"),
        (([1], np.array([np.nan])), {}, "scales: .*no exact value"),
        (([1], "1/3"), {}, "neither floats nor integers"),
        (([1], 1), {"block": 0}, "block is 0"),
    ],
)
def test_what_is_left_open_is_refused(arguments, options, words):
    with pytest.raises(ExactError, match=words):
        Quantized(*arguments, **options)
