"""Old opsets, other exporters' habits, external data, and files that are broken."""

import warnings

import numpy as np
import onnx
import pytest
from hypothesis import given
from hypothesis import strategies as st

import exact
from exact import ExactError, LimitError
from tests.files.onnx.sketch import model, normal, runtime

CONSTANTS = {"c": (3,), "w": (4, 2), "k": (2, 4, 2, 2), "low": np.float32(-np.inf), "high": np.float32(0.5)}
OLD = [
    (7, "y = Softmax(x)"),
    (11, "y = LogSoftmax<axis=2>(x)"),
    (11, "y = Softmax<axis=3>(x)"),
    (13, "y = Softmax<axis=1>(x)"),
    (7, "y = Clip<min=-0.1>(x)"),
    (11, "y = Clip(x, low, high)"),
    (7, "y = Pad<pads=[0,0,1,-1,0,1,2,0], value=1.5>(x)"),
    (7, 'y = Pad<pads=[0,0,1,2,0,0,2,0], mode="reflect">(x)'),
    (9, "y = Slice<starts=[1,-3], ends=[9,-1], axes=[1,3]>(x)"),
    (9, "y, i = TopK<k=2, axis=1>(x)"),
    (11, "y = Hardmax<axis=2>(x)"),
    (7, 'y = Upsample<mode="linear", scales=[1.0,1.0,2.0,1.5]>(x)'),
    (10, "s = Constant<value=float[4] {1,1,0.7,0.6}>() y = Resize(x, s)"),
    (9, "a, y = Split<axis=3, split=[1,3]>(x)"),
    (11, "h = Unsqueeze<axes=[0,-1]>(x) y = Squeeze<axes=[0]>(h)"),
    (11, "y = ReduceSum<axes=[1,-1], keepdims=0>(x)"),
    (17, "y = ReduceMean<axes=[2]>(x)"),
    (7, "h, mask = Dropout<ratio=0.5>(x) y = BatchNormalization<spatial=1>(h, c, c, c, c)"),
    (
        13,
        't = Transpose<perm=[0,3,1,2]>(x) y = Conv<auto_pad="SAME_LOWER">(t, k)',
    ),
]


@pytest.mark.parametrize(("opset", "body"), OLD)
def test_each_opset_keeps_its_own_meaning(opset, body, tmp_path):
    proto, x = model("float[N,3,3,4] x", body, opset, **CONSTANTS), normal(2, 3, 3, 4)
    net, (want,) = exact.load(proto), runtime(proto, x=x)
    np.testing.assert_allclose(net.forward(x).round("float32"), want, 1e-5, 1e-6, strict=True)
    exact.save(net, tmp_path / "again.onnx")
    np.testing.assert_allclose(runtime(tmp_path / "again.onnx", x=x)[0], want, 1e-5, 1e-6, strict=True)


def test_broadcasting_by_axis_before_opset_7():
    body = "h = Add<broadcast=1, axis=1>(x, c) g = PRelu(h, c) y = Reshape<shape=[0,-1]>(g)"
    net = exact.load(model("float[1,2,2] x", body, 4, c=np.float32([2, 3])))
    assert net.forward([[[1, -5], [1, -5]]]).tolist() == [[3, -6, 4, -6]]


@pytest.mark.parametrize(
    ("opset", "body", "x", "want"),
    [
        (1, "y = Selu(x)", 1, np.float32(1.0507)),
        (6, "y = Selu(x)", 1, np.float32(1.0507009873554805)),
        (6, "y = Clip<min=0.0>(x)", 1e300, np.finfo(np.float32).max),
    ],
)
def test_each_opset_keeps_its_own_defaults(opset, body, x, want):
    assert exact.load(model("double[1] x", body, opset)).forward([x]).round("float64").item() == float(want)


def test_a_window_that_hangs_over_the_end_is_averaged_as_runtimes_do():
    body = "y = AveragePool<kernel_shape=[3], strides=[2], pads=[1,1], ceil_mode=1, count_include_pad=1>(x)"
    assert exact.load(model("float[1,1,6] x", body)).forward([[[6] * 6]]).tolist() == [[[4, 6, 6, 3]]]


def test_local_functions_are_inlined():
    twice = '<domain: "local", opset_import: ["": 20]> Twice (a) => (b) { b = Add(a, a) }'
    proto = model("float[2] x", "h = local.Twice(x) y = local.Twice(h)", functions=twice)
    assert exact.load(proto).forward([1, "1/3"]).to_text() == ["4", "4/3"]


@pytest.mark.parametrize(("kind", "dtype"), [("float16", np.float16), ("double", np.float64)])
def test_other_float_types_arrive_whole(kind, dtype):
    w = np.array([[0.1]], dtype)
    net = exact.load(model(f"{kind}[1] x", "h = MatMul(x, w) y = Cast<to=1>(h)", w=w))
    assert net.forward([1]).item() == float(w[0, 0])
    assert (net.graph.format, net.graph.dtypes["x"], net.graph.dtypes["y"]) == (dtype.__name__,) * 2 + (
        "float32",
    )


def test_layout_on_constants_is_folded_and_arithmetic_is_not():
    body = "t = Transpose(w) h = MatMul(x, t) g = Add(h, b) twice = Add(b, b) y = Mul(g, twice)"
    net = exact.load(model("float[N,2] x", body, w=(4, 2), b=(1, 4)))
    assert [node.op for node in net.graph.nodes] == ["Dense", "Add", "Mul"]


@pytest.mark.parametrize("kind", ["regressor", "two classes", "named classes", "logistic", "linear"])
def test_scikit_learn_exports_load(kind):
    to_onnx = pytest.importorskip("skl2onnx").to_onnx
    from sklearn import linear_model, neural_network, pipeline, preprocessing

    x, small = normal(40, 3), {"hidden_layer_sizes": (4,), "max_iter": 5, "random_state": 0}
    estimator, y = {
        "regressor": (neural_network.MLPRegressor(activation="tanh", **small), x.sum(1)),
        "two classes": (neural_network.MLPClassifier(**small), np.where(x[:, 0] > 0, 7, 3)),
        "named classes": (neural_network.MLPClassifier(**small), np.array(["a", "b", "c"])[x.argmax(1)]),
        "logistic": (linear_model.LogisticRegression(), x.argmax(1)),
        "linear": (linear_model.Ridge(), x[:, :2]),
    }[kind]
    with warnings.catch_warnings(action="ignore"):
        fitted = pipeline.make_pipeline(preprocessing.StandardScaler(), estimator).fit(x, y)
    net = exact.load(to_onnx(fitted, x[:1]))
    got = net.forward(x)
    if hasattr(fitted, "predict_proba"):
        labels, scores = got.values()
        assert labels.tolist() == fitted.predict(x).tolist()
        assert np.allclose(scores.round("float64"), fitted.predict_proba(x), atol=1e-5)
    else:
        assert np.allclose(got.round("float64").ravel(), fitted.predict(x).ravel(), atol=1e-5)
    assert net.separates(x) and net.layers


@pytest.fixture
def external(tmp_path):
    (tmp_path / "model").mkdir()
    path, proto = tmp_path / "model/m.onnx", model("float[2] x", "y = MatMul(x, w)", w=np.float32([[1], [2]]))
    onnx.save(proto, path, save_as_external_data=True, location="m.data", size_threshold=0)
    return path


def test_external_data_is_read_from_the_models_folder(external):
    assert exact.load(external).forward([3, 4]).tolist() == [11]
    with pytest.raises(ExactError, match="load the model by its path"):
        exact.load(onnx.load(external, load_external_data=False))


@pytest.mark.parametrize("fault", ["missing", "short", "outside", "absolute", "link"])
def test_external_data_elsewhere_is_refused(external, fault):
    inside, outside = external.with_name("m.data"), external.parent.with_name("m.data")
    inside.rename(outside)
    if fault == "short":
        inside.write_bytes(outside.read_bytes()[:5])
    elif fault == "link":
        inside.symlink_to(outside)
    elif fault != "missing":
        proto = onnx.load(external, load_external_data=False)
        proto.graph.initializer[0].external_data[0].value = (
            "../m.data" if fault == "outside" else str(outside)
        )
        external.write_bytes(proto.SerializeToString())
    with pytest.raises(ExactError, match=r"m\.onnx: tensor w cannot be read .* in the model's folder"):
        exact.load(external)


def test_everything_unsupported_is_listed_at_once():
    body = "a = DFT(x) b = DFT(a) c = local.Magic(b) d = Relu<slope=2>(c) e = Cast<to=24>(d) y = Det(e)"
    with pytest.raises(ExactError) as caught:
        exact.load(model("float[2,2] x", body))
    listed = "DFT (at a, b), local.Magic (at c), Relu with attribute slope (at d), "
    listed += "Cast to ONNX type 24 (at e), Det (at y);"
    assert listed in str(caught.value)


@pytest.mark.parametrize(
    ("inputs", "body", "kind", "message"),
    [
        ("float[2] x", "y = Add(x, bad)", ExactError, r"constant bad: at \[1\]: nan"),
        ("float[1,3] x", "y = MatMul(x, w)", ExactError, r"node y \(MatMul\): it sums 4 terms"),
        ("float[2] x", "y = Add(x, c)", ExactError, r"node y \(Add\) cannot take shapes \(2,\), \(3,\)"),
        ("float[2] x", "y = Add(x, nowhere)", ExactError, "reads nowhere"),
        ("float[2] x", "y = Softmax<axis=3>(x)", ExactError, "axis 3 is outside"),
        ("float[2] x", "y = ReduceSum(x, c)", ExactError, "axes are not integers"),
        ("float[2] x", "y = Softmax(x, x)", ExactError, "Softmax with 2 inputs"),
        ("float[2] x", "y = Add(x)", ExactError, "Add as written"),
        ("float[99999,99999,99999] x", "y = Relu(x)", LimitError, "past the limit"),
        ("float[1] x", "h = ConstantOfShape(huge) y = Add(x, h)", LimitError, "past the limit"),
        ("float[1,1] x", "y = Tile(x, huge)", LimitError, "past the limit"),
        ("float[99999,1] x", "t = Transpose(x) y = Add(x, t)", LimitError, r"node y \(Add\).*past the limit"),
        (
            "float[1,1,1] x",
            "y = MaxPool<kernel_shape=[99999999999], pads=[99999999998,0]>(x)",
            LimitError,
            "limit",
        ),
    ],
)
def test_a_bad_model_is_refused_at_load(inputs, body, kind, message):
    constants = {**CONSTANTS, "bad": np.float32([1, np.nan]), "huge": np.int64([10**6, 10**6])}
    with pytest.raises(kind, match=message):
        exact.load(model(inputs, body, **constants))


SMALL = model(
    "float[N,4,3,3] x",
    """h = Conv<pads=[1,1,0,0], strides=[1,1]>(x, k) p = MaxPool<kernel_shape=[2,2]>(h) r = Reshape(p, to)
       g = Gemm<transB=0, alpha=2.0>(r, w) y = Softmax<axis=1>(g)""",
    11,
    k=(1, 4, 2, 2),
    w=(4, 1),
    to=np.int64([-1, 4]),
).SerializeToString()


def test_a_file_cut_anywhere_is_refused(tmp_path):
    for length in range(0, len(SMALL) - 30, 7):
        (tmp_path / "m.onnx").write_bytes(SMALL[:length])
        with pytest.raises(ExactError, match=r"m\.onnx: .*cut short"):
            exact.load(tmp_path / "m.onnx")


@given(st.integers(0, len(SMALL) - 1), st.integers(0, 255))
def test_a_damaged_byte_never_gives_a_traceback(tmp_path_factory, place, byte):
    path = tmp_path_factory.getbasetemp() / "damaged.onnx"
    path.write_bytes(SMALL[:place] + bytes([byte]) + SMALL[place + 1 :])
    try:
        assert exact.load(path).forward(np.ones((1, 4, 3, 3))).size >= 0
    except ExactError as error:
        assert ";" in str(error)


@pytest.mark.parametrize("dilation", [1, 2])
def test_neither_reading_of_an_overhanging_window_is_wrong(dilation):
    options = f"kernel_shape=[3], strides=[2], dilations=[{dilation}], ceil_mode=1, count_include_pad=1"
    proto, x = model("float[1,1,8] x", f"y = AveragePool<{options}>(x)"), normal(1, 1, 8)
    (seen,) = runtime(proto, x=x)
    verdicts = []
    for divisor in (2, 3, 4):  # the last window has two elements, and hangs over by one
        observed = seen.copy()
        observed[..., -1] *= np.float32(2 / divisor)
        verdicts.append(exact.check(proto, x, observed).verdict)
    assert verdicts == ["rounding", "rounding", "wrong"]
    assert exact.check(proto, x).verdict == "rounding"
