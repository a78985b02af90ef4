"""Windows of any geometry against onnxruntime, on small integers, so that its floats are exact too."""

from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import exact
from tests.files.onnx.sketch import model, runtime


@st.composite
def geometries(draw, dilated=True):
    """The attributes as text, the kernel's sizes and the image's."""
    axes = range(draw(st.integers(1, 3)))
    mode = draw(st.sampled_from(["NOTSET", "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"]))
    kernel, strides = ([draw(st.integers(1, 3)) for _ in axes] for _ in range(2))
    if "SAME" in mode:  # onnxruntime's pools pad by a negative amount past this
        strides = list(map(min, kernel, strides))
    dilations = [draw(st.integers(1, 2)) if dilated and "SAME" not in mode else 1 for _ in axes]
    image = [(k - 1) * d + draw(st.integers(1, 4)) for k, d in zip(kernel, dilations, strict=True)]
    pads = (
        f"pads={[draw(st.integers(0, k - 1)) for k in kernel * 2]}"
        if mode == "NOTSET"
        else f'auto_pad="{mode}"'
    )
    return f"kernel_shape={kernel}, strides={strides}, dilations={dilations}, {pads}", kernel, image


def integers(*shape):
    return np.float32(np.random.default_rng(len(shape)).integers(-9, 10, shape))


def both(body, x, **constants):
    proto = model(f"float[N,{str(list(x.shape[1:]))[1:]} x", body, **constants)
    net = exact.load(proto)
    got = net.forward(x)
    assert got.tolist() == net.forward(x, exact.fractions).tolist()
    return got.round("float32"), runtime(proto, x=x)[0]


@given(geometries(), st.integers(1, 3), st.integers(1, 2), st.integers(1, 2))
def test_convolutions(geometry, groups, channels, outputs):
    attributes, kernel, image = geometry
    constants = {"w": integers(groups * outputs, channels, *kernel), "b": integers(groups * outputs)}
    body = f"y = Conv<{attributes}, group={groups}>(x, w, b)"
    np.testing.assert_array_equal(
        *both(body, integers(2, groups * channels, *image), **constants), strict=True
    )


@given(geometries(), st.integers(0, 1))
def test_max_pools(geometry, ceil):
    attributes, _, image = geometry
    body = f"y = MaxPool<{attributes}, ceil_mode={ceil * ('pads' in attributes)}>(x)"
    np.testing.assert_array_equal(*both(body, integers(2, 2, *image) - 10), strict=True)


@given(geometries(dilated=False), st.integers(0, 1), st.integers(0, 1))
def test_average_pools(geometry, ceil, counted):
    attributes, _, image = geometry
    options = f"ceil_mode={ceil * ('pads' in attributes)}, count_include_pad={counted}"
    got, want = both(f"y = AveragePool<{attributes}, {options}>(x)", integers(2, 2, *image))
    np.testing.assert_allclose(got, want, 2e-7, strict=True)


def test_an_attribute_means_its_float32():
    net = exact.load(model("float[1] x", "y = LeakyRelu<alpha=0.1>(x)"))
    assert net.forward([-1]).item() == -Fraction(float(np.float32(0.1))) != Fraction(-1, 10)


def test_a_mask_of_the_least_float_gives_zeros():
    net = exact.load(model("float[3] x", "h = Add(x, mask) y = Softmax(h)", mask=np.float32([0, 0, -3e38])))
    assert (
        net.forward([0, 1, 5]).round("float32").tolist()
        == np.float32([1 / (1 + np.e), 1 / (1 + 1 / np.e), 0]).tolist()
    )


def test_operators_run_over_enclosures_and_decide_comparisons():
    body = "t = Tanh(x) above = Greater(t, half) y = Where(above, x, half)"
    net = exact.load(model("float[2] x", body, half=np.float32(0.5)))
    assert net.forward(["0.5493", "0.5494"]).to_text() == ["1/2", "2747/5000"]  # atanh(1/2) = 0.549306…


def test_algebraic_operators_run_over_symbols():
    from exact.symbolic.arrays import symbols

    body = """h = Conv<pads=[1,0,0,0]>(x, k, c) p = AveragePool<kernel_shape=[2,1]>(h) f = Flatten(p)
              t = Transpose(f) g = Gemm<alpha=0.5>(f, t) y = ReduceMean(g)"""
    net, x = (
        exact.load(model("float[N,1,2,2] x", body, k=integers(1, 1, 2, 2), c=integers(1))),
        integers(1, 1, 2, 2),
    )
    (unknowns,) = symbols(x=x.shape)
    polynomial = net.forward(unknowns).to_sympy()[0, 0]
    point = {entry: int(x[entry.indices]) for entry in polynomial.free_symbols if entry.is_Indexed}
    assert polynomial.subs(point) == net.forward(x).to_sympy()[0, 0]


@pytest.mark.parametrize("body", ["Conv(x, w)", "MaxPool<kernel_shape=[2,2]>(x)", "LRN<size=3>(x)"])
def test_windows_in_a_format_whose_type_code_numpy_cannot_read(body):
    net = exact.load(model("float[N,1,3,3] x", f"y = {body}", w=np.ones((1, 1, 2, 2), np.float32)))
    x = np.arange(9.0).reshape(1, 1, 3, 3) / 4
    y, wider = (
        net.forward(x, exact.Floats(name)).astype(float) for name in ("float8_e5m2", "p3emin-20emax20")
    )
    assert y.tolist() == wider.tolist()
