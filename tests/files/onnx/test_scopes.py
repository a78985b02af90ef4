"""Local functions, ONNX's own functions, branches and loops."""

import numpy as np
import pytest

import exact
from tests.files.onnx.sketch import model, normal, runtime

LOCAL = '<domain: "local", opset_import: ["": 20, "local": 1]>'
LEAKY = f"""{LOCAL} Leaky <slope: float = 0.5> (a) => (b) {{ b = LeakyRelu<alpha: float = @slope>(a) }}
            {LOCAL} Outer <slope> (a) => (b) {{ b = local.Leaky<slope: float = @slope>(a) }}"""


@pytest.mark.parametrize(
    ("call", "want"),
    [("Leaky", -1), ("Leaky<slope=2.0>", -4), ("Outer", -1), ("Outer<slope=0.25>", -0.5)],
)
def test_a_function_has_its_default_attributes(call, want):
    assert (
        exact.load(model("float[1] x", f"y = local.{call}(x)", functions=LEAKY)).forward([-2]).item() == want
    )


@pytest.mark.parametrize(("opset", "outer", "share"), [(20, None, 1 / 2), (11, None, 1 / 4), (11, 20, 1 / 4)])
def test_a_function_has_its_own_opset(opset, outer, share):
    function = f'<domain: "local", opset_import: ["": {opset}]> Soft (a) => (b) {{ b = Softmax(a) }}'
    proto = model("float[1,2,2] x", "y = local.Soft(x)", functions=function)
    if outer is None:
        del proto.opset_import[0]
    assert exact.load(proto).forward(np.zeros((1, 2, 2))).round("float32").flat[0] == share


def test_a_function_sees_only_its_own_names():
    function = f"{LOCAL} Cap (y, high) => (x) {{ h = Neg(y) x = Clip(h, , high) }}"
    net = exact.load(
        model("float[1] x", "h = local.Cap(x) y = Mul(h, x)", functions=function, high=np.float32(1))
    )
    assert net.forward([-3]).item() == -9


def test_a_function_that_calls_itself_is_refused():
    function = f"{LOCAL} Again (a) => (b) {{ b = local.Again(a) }}"
    with pytest.raises(exact.LimitError, match="nest over"):
        exact.load(model("float[1] x", "y = local.Again(x)", functions=function))


def test_a_function_of_onnx_is_refused_by_its_own_name():
    with pytest.raises(exact.ExactError, match=r"operators: Bernoulli \(at y\);"):
        exact.load(model("float[1] x", "y = Bernoulli(x)"))


def test_a_function_of_onnx_may_not_cut_an_attribute_to_an_integer():
    with pytest.raises(exact.ExactError, match=r"operators: Shrink \(at y\);"):
        exact.load(model("int32[1] x", "y = Shrink<bias=1.5, lambd=1.5>(x)"))


BRANCHES = """y = If(c) <then_branch = a () => (float[] p) { p = Neg(x) },
                         else_branch = b () => (float[] q) { q = Abs(x) }>"""


@pytest.mark.parametrize(
    ("inputs", "condition", "want"),
    [
        ("float[2] x", "n = Size(x) c = Equal(n, two)", [-1, 2]),
        ("float[N] x", "s = Shape(x) n = Size(s) c = Equal(n, two)", [1, 2]),
        ("float[N,2] x", "h = Neg(x) s = Shape(h) n = Gather(s, one) c = Equal(n, two)", [[-1, 2]]),
        ("float[N,2] x", "h = Transpose(x) s = Shape(h) n = Gather(s, one) c = Equal(n, two)", None),
        ("float[N] x", "n = Size(x) c = Equal(n, two)", None),
        ("float[2] x", "n = ArgMax<keepdims=0>(x) c = Equal(n, two)", None),
    ],
)
def test_a_branch_is_taken_only_if_all_inputs_take_it(inputs, condition, want):
    proto = model(inputs, f"{condition} {BRANCHES}", one=1, two=2)
    if want:
        assert exact.load(proto).forward(np.reshape([1, -2], np.shape(want))).tolist() == want
    else:
        with pytest.raises(exact.ExactError, match="If on a condition that depends on the input"):
            exact.load(proto)


@pytest.mark.parametrize(
    "body",
    [
        """s, y = Loop(nine, true, x) <body = b (int64 i, bool c, float[] h) => (bool d, float[] g, float[] o)
           { d = Less(i, two) g = Mul(h, x) o = Add(g, h) }>""",
        """s, y = Scan(start, x) <num_scan_inputs=1, scan_input_axes=[1], scan_input_directions=[1],
           scan_output_axes=[-1], body = b (float[] h, float[] e) => (float[] g, float[] o) {
           g = Sub(e, h) o = Mul(g, g) }>""",
        "q = SplitToSequence<axis=1>(x, two) n = SequenceLength(q) i = Sub(n, two) s = SequenceAt(q, i) "
        "p = SequenceInsert(q, x, i) y = ConcatFromSequence<axis=-1>(p)",
        "q = SplitToSequence<axis=1, keepdims=0>(x) s = SequenceAt(q, two) p = SequenceConstruct(s, start) "
        "y = ConcatFromSequence<axis=1, new_axis=1>(p)",
    ],
)
def test_loops_and_sequences_are_written_out(body):
    proto, x = model("float[2,3] x", body, outputs="s y", nine=9, two=2, true=True, start=(2,)), normal(2, 3)
    for got, want in zip(exact.load(proto).forward(x).values(), runtime(proto, x=x), strict=True):
        np.testing.assert_allclose(got.round("float32"), want, 1e-5, strict=True)


@pytest.mark.parametrize(
    "call",
    [
        'RNN<hidden_size=2, direction="reverse", activations=["LeakyRelu"], activation_alpha=[0.3]>',
        'GRU<hidden_size=2, direction="bidirectional", clip=0.9>',
        "GRU<hidden_size=2, linear_before_reset=1>",
        'LSTM<hidden_size=2, direction="bidirectional", clip=0.9>',
        'LSTM<hidden_size=2, input_forget=1, activations=["HardSigmoid", "Softsign", "Tanh"], '
        "activation_alpha=[0.3], activation_beta=[0.4]>",
    ],
)
def test_recurrent_layers_over_rows_of_different_lengths(call):
    ways, rows = 1 + ("bidirectional" in call), {"R": 2, "G": 6, "L": 8}[call[0]]
    weights = {"w": normal(ways, rows, 3), "r": normal(ways, rows, 2), "b": normal(ways, 2 * rows)}
    weights |= {"h": (ways, 3, 2), "p": (ways, 6), "lengths": np.int32([4, 2, 1])}
    results, more = ("y, s, t", ", h, p") if rows == 8 else ("y, s", "")
    body = f"{results} = {call}(x, w, r, b, lengths, h{more})"
    proto, x = model("float[T,3,3] x", body, outputs=results.replace(",", ""), **weights), normal(4, 3, 3)
    for got, want in zip(exact.load(proto).forward(x).values(), runtime(proto, x=x), strict=True):
        np.testing.assert_allclose(got.round("float32"), want, 1e-4, 1e-6, strict=True)
