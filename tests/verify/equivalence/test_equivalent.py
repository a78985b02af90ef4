from dataclasses import replace
from fractions import Fraction

import numpy as np
import pytest

import exact
from exact import Layer, Net, equivalent
from exact.nets.graph import Graph, Node
from exact.verify.equivalence import indices
from tests.verify.equivalence.samples import (
    Draft,
    chain,
    changed,
    convnet,
    convnet_weights,
    mlp,
    moved_channels,
    normal,
    nudged,
    weights,
)

POOL = ("MaxPool", {"kernel_shape": (2, 2), "strides": (2, 2)})


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(scope="module")
def cntk(data):
    return [exact.load(data / "models" / f"mnist_cntk_{name}.onnx") for name in ("8", "opt")]


def assert_refuted(a, b):
    proof = equivalent(a, b)
    assert proof.status == "refuted"
    assert (a.forward(proof.counterexample) != b.forward(proof.counterexample)).any()
    return proof


def test_a_refutation_says_when_rounding_a_constant_would_explain_it(rng):
    """onnxruntime fuses the two scales of an attention into one float32."""
    w, s = normal(rng, 4, 4), np.float32(8**-0.25)
    apart, fused, wrong = (
        chain((1, 4), ("Dense", w), *(("Mul", scale) for scale in scales), "Softmax")
        for scales in ([s, s], [s * s], [s])
    )
    slight, large = equivalent(apart, fused), equivalent(apart, wrong)
    assert slight.status == large.status == "refuted" and not large.reason
    assert "fused scale to float32" in slight.reason and exact.diff(apart, fused).verdict == "rounding"


def test_the_two_cntk_graphs_are_equal(cntk):
    assert equivalent(*cntk).status == "proved"


def test_one_ulp_in_any_tensor_of_cntk_is_refuted(cntk, rng):
    for name, values in weights(cntk[1]).items():
        assert_refuted(cntk[0], nudged(cntk[1], name, rng.integers(values.size)))


def test_cntk_shuffled_and_rescaled_is_equal(cntk, rng):
    nodes = [node for node in cntk[1].graph.nodes if node.op in ("Conv", "Gemm", "Dense")]
    names = [name for node in nodes for name in node.inputs[1:]]
    parts = [cntk[1].graph.constants[name].round("float64") for name in names]
    moved = moved_channels(rng, *parts, lambda n: 2.0 ** rng.integers(-8, 9, n))
    assert equivalent(cntk[0], changed(cntk[1], dict(zip(names, moved, strict=True)))).status == "proved"


def test_acas_xu_ulps_are_refuted_though_its_neurons_mostly_sleep(data, rng):
    net = exact.load(data / "models" / "acasxu_1_1.onnx")
    for name, values in list(weights(net).items())[::3]:
        assert_refuted(net, nudged(net, name, rng.integers(values.size)))


def test_channels_may_be_rescaled_by_any_positive_rationals(rng):
    parts = [np.asarray(exact.array(part)) for part in convnet_weights(rng)]

    def scales(n):
        return np.array([Fraction(*rng.integers(1, 50, 2).tolist()) for _ in range(n)])

    assert equivalent(convnet(*parts), convnet(*moved_channels(rng, *parts, scales))).status == "proved"
    assert_refuted(convnet(*parts), convnet(*moved_channels(rng, *parts, lambda n: -scales(n))))


def test_the_paper_network_collapses_unless_a_relu_is_between():
    net = Net.from_flat(["1", "2", "-0.5", "0.4", "0.1", "-0.2", "3", "1", "0.05"], (2, 2, 1))
    collapsed = Layer([["2.5", "6.4"]], ["0.15"])
    assert equivalent(net, collapsed).status == "proved"
    assert_refuted(Net([net.layers[0], "relu", net.layers[1]]), collapsed)
    assert_refuted(net, Layer([[2.5, 6.4]], [0.15]))  # the floats are other numbers


def test_dead_and_duplicate_neurons_change_nothing():
    plain = mlp([([[1, 2], [3, -1]], [1, 0]), ([[1, -1], [2, 1]], [0, 1]), ([[5, 7]], [3])])
    first = (
        [[1, 2], [3, -1], [2, 4], [9, 9], [0, 0], [0, 0]],
        [1, 0, 2, 5, -1, 2],
    )  # a copy, unread, two constants
    second = (
        [[3, -1, -1, 0, 8, 1], [0, 1, 1, 0, 8, 0], [-1, -2, 0, -1, 0, 0]],
        [-2, 1, -1],
    )  # the last is never active
    assert equivalent(plain, mlp([first, second, ([[5, 7, 11]], [3])])).status == "proved"


def test_branches_that_join_are_merged(rng):
    w, a, b, last = (exact.array(normal(rng, *shape)) for shape in ((6, 6), (2, 6), (6, 2), (3, 6)))
    unmerged = Net([exact.lora(w, a, b, "1/3"), "relu", Layer(last)])
    assert equivalent(unmerged, [Layer(w + b @ a / 3), "relu", Layer(last)]).status == "proved"
    assert_refuted(unmerged, Net([Layer(w + b @ a), "relu", Layer(last)]))
    residual = Draft(6)
    residual("Relu", residual("Add", "x", residual("Dense", "x", w)))
    assert equivalent(residual.net(), [Layer(w + np.eye(6)), "relu"]).status == "proved"


def test_three_convolution_branches_are_one_kernel(rng):
    big, small = rng.integers(-9, 9, (3, 3, 3, 3)) / 4, rng.integers(-9, 9, (3, 3, 1, 1)) / 4
    draft = Draft(1, 3, 5, 5)
    draft("Relu", draft("Sum", draft("Conv", "x", big, pads=(1,) * 4), draft("Conv", "x", small), "x"))
    big[:, :, 1, 1] += small[:, :, 0, 0] + np.eye(3)
    assert equivalent(draft.net(), chain((1, 3, 5, 5), ("Conv", big, {"pads": (1,) * 4}), "Relu"))


def test_a_convolution_equals_its_dense_matrix(rng):
    conv = chain((1, 2, 4, 4), ("Conv", normal(rng, 3, 2, 3, 3), {"pads": (1, 0, 1, 2)}), "Flatten")
    matrix = conv.forward(np.eye(32).reshape(32, 2, 4, 4)).T
    assert equivalent(conv, Layer(matrix)).status == "proved"


def test_a_shift_cannot_be_folded_through_zero_padding():
    w = np.ones((1, 1, 3, 3))
    for pads, status in (((0,) * 4, "proved"), ((1,) * 4, "refuted")):
        shifted = chain((1, 1, 4, 4), ("Add", 2.0), ("Conv", w, {"pads": pads}))
        assert equivalent(shifted, chain((1, 1, 4, 4), ("Conv", w, [18.0], {"pads": pads}))).status == status


def test_layout_steps_are_absorbed_and_relu_commutes_with_pooling(rng):
    conv, w = ("Conv", normal(rng, 3, 2, 3, 3)), normal(rng, 2, 3, 2, 2)
    a = chain((1, 2, 6, 6), conv, "Relu", POOL, "Flatten", ("Dense", w.reshape(2, -1)))
    last = ("Transpose", {"perm": (0, 2, 3, 1)}), "Flatten", "Relu", "Relu"
    b = chain((1, 2, 6, 6), conv, POOL, *last, ("Dense", w.transpose(0, 2, 3, 1).reshape(2, -1)))
    assert equivalent(a, b).status == "proved"
    assert_refuted(a, chain((1, 2, 6, 6), conv, POOL, *last, ("Dense", w.reshape(2, -1))))


@pytest.mark.parametrize(
    ("activation", "doubled", "negated"),
    [
        ("leaky_relu", "proved", "refuted"),
        ("tanh", "refuted", "proved"),
        ("sigmoid", "refuted", "refuted"),
        ("silu", "refuted", "refuted"),
    ],
)
def test_each_activation_has_only_its_own_symmetries(rng, activation, doubled, negated):
    w, b, v = normal(rng, 4, 3), normal(rng, 4), normal(rng, 2, 4)
    a = mlp([(w, b), (v,)], activation)
    for s, status in ((1, "proved"), (2, doubled), (-1, negated)):
        assert (
            equivalent(a, mlp([(s * w[::-1], s * b[::-1]), (v[:, ::-1] / s,)], activation)).status == status
        )


def test_a_neuron_that_random_inputs_never_activate_is_activated(rng):
    # It is active only where the inputs are all near 3, and it is read only where the first is above 3.
    bumps = np.vstack([np.eye(12), -np.eye(12)]), np.repeat([-3.0, 3.0], 12)
    gate = np.vstack([-np.ones(24), np.eye(24)[0]]), np.array([0.5, 0])
    net = mlp([bumps, gate, ([[1.0, 4.0]], [-0.55]), ([[1.0]],)])
    other = nudged(net, "2.bias", 0)
    x = rng.standard_normal((2000, 12)) * 3
    assert (net.forward(x) == other.forward(x)).all()
    assert_refuted(net, other)


def test_a_window_a_millionth_wide_is_found():
    edges = [[1.0], [1.0], [1.0]], [-77, -77 - 2.0**-20, -77 - 2.0**-19]
    assert_refuted(mlp([edges, ([[1, -2, 1]],), ([[1.0]],)]), Layer([[0]]))


def test_enclosures_refute_only_when_disjoint_and_never_prove():
    assert equivalent([Layer([[1]]), "gelu"], [Layer([[1]]), "gelu_tanh"]).status == "refuted"
    half = chain((1,), ("Mul", 0.5), "Tanh", ("Mul", 0.5), ("Add", 0.5))
    assert equivalent(chain((1,), "Sigmoid"), half).status == "proved"  # by an identity that `prove` has
    norm = chain((1, 1), ("Dense", [[3.0]]), ("BatchNormalization", [1.0], [0.0], [0.0], [2.0]))
    assert equivalent(norm, norm).status == "proved"
    proof = equivalent(norm, norm.flatten())
    assert proof.status == "unknown"
    assert "enclosures" in proof.reason
    assert equivalent(norm, nudged(norm, "batchnormalization1.4", 0)).status == "refuted"


def test_inputs_outside_a_domain_refute_nothing():
    proof = equivalent(chain((1,), "Log"), chain((1,), ("Mul", 1.0), "Log"))
    assert (proof.status, proof.conditions) == ("proved", ("both networks are defined at the input",))
    assert equivalent(chain((1,), "Sqrt"), chain((1,), "Abs", "Sqrt")).status == "unknown"


def test_labels_are_compared_through_their_scores(rng):
    w = normal(rng, 3, 3)
    a, b = (chain((3,), *steps, "ArgMax") for steps in ([("Dense", w), ("Mul", 2.0)], [("Dense", 2 * w)]))
    assert equivalent(a, b).status == "proved"
    assert equivalent(a, chain((3,), ("Dense", 4 * w), "ArgMax")).status == "proved"
    assert_refuted(a, chain((3,), ("Dense", 2 * w), "ArgMin"))
    ties = chain((3,), ("Dense", 2 * w), ("ArgMax", {"select_last_index": 1}))
    assert equivalent(a, ties).status != "proved"


def test_one_row_proves_nothing_about_a_model_that_mixes_rows():
    mixing = chain((None, 2), ("ReduceMax", np.array([0])), ("Add", "x"))
    assert_refuted(mixing, chain((None, 2), ("Mul", 2.0)))
    assert equivalent(mixing, mixing).status == "unknown"


def test_several_inputs_and_outputs_are_matched_by_name():
    draft = Draft(2)
    outputs = draft("Sub", "x", "y"), draft("Relu", "y")
    graph = replace(draft.net(*outputs).graph, inputs={"x": (2,), "y": (2,)})
    turned = replace(graph, inputs={"y": (2,), "x": (2,)}, outputs=outputs[::-1])
    assert equivalent(Net(graph), Net(turned)).status == "proved"
    nodes = (replace(graph.nodes[0], inputs=("y", "x")), graph.nodes[1])
    assert set(equivalent(Net(graph), Net(replace(graph, nodes=nodes))).counterexample) == {"x", "y"}


def test_torch_modules_are_taken_as_they_are():
    torch = pytest.importorskip("torch")
    torch.manual_seed(0)
    module = torch.nn.Sequential(torch.nn.Linear(3, 4), torch.nn.ReLU(), torch.nn.Linear(4, 2))
    assert equivalent(module, mlp([(m.weight, m.bias) for m in module[::2]])).status == "proved"
    conv = torch.nn.Conv2d(1, 2, 3)
    assert equivalent(conv, conv, input_shape=(1, 4, 4)).status == "proved"
    with pytest.raises(exact.ExactError, match="input_shape"):
        equivalent(conv, conv)


def test_limits_give_unknown(rng, monkeypatch):
    net = convnet(*convnet_weights(rng))
    assert "time limit" in equivalent(net, net, time_limit=1e-9).reason
    monkeypatch.setattr(indices, "MOST_ENTRIES", 100)
    assert "past the limit" in equivalent(net, net).reason


@pytest.mark.parametrize(
    ("b", "options", "message"),
    [
        (Layer([[1, 2, 3]]), {}, "same input"),
        (Layer([[1, 2], [3, 4]]), {}, "same outputs"),
        (3, {}, "cannot load"),
        (Layer([[1, 2]]), {"time_limit": 0}, "time_limit"),
        (Layer([[1, 2]]), {"seed": -1}, "seed"),
        (Layer([[1, 2]]), {"input_shape": (0,)}, "input_shape"),
        (Layer([[1, 2]]), {"input_shape": 2}, "input_shape"),
    ],
)
def test_bad_input_is_named(b, options, message):
    with pytest.raises(exact.ExactError, match=message):
        equivalent(Layer([[1, 2]]), b, **options)


@pytest.mark.parametrize("limit", [65504.0, 2.0**40])
def test_a_clamp_to_the_range_of_a_format_is_refuted(rng, limit):
    layer = ("Dense", normal(rng, 3, 4))
    assert_refuted(chain((4,), layer, "Relu"), chain((4,), layer, ("Clip", 0.0, limit)))


def test_a_divisor_that_is_always_zero_is_named():
    nodes = (Node("Sub", ("x", "x"), ("zero",)), Node("Div", ("x", "zero"), ("y",)))
    proof = equivalent(Net(Graph({"x": (2,)}, nodes, {}, ("y",))), Layer(np.eye(2)))
    assert proof.status == "unknown" and "always zero" in proof.reason
