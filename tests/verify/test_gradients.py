"""`gradient` on numbers against PyTorch's autograd, and as a side of `prove`."""

import numpy as np
import pytest

import exact

torch = pytest.importorskip("torch")
F = torch.nn.functional
CAUSAL = torch.ones(3, 3, dtype=torch.bool).triu(1)


def attention(q, k, v):
    return (q @ k.mT / 2).masked_fill(CAUSAL, -torch.inf).softmax(-1) @ v


FUNCTIONS = {
    "attention": (attention, [(2, 3, 4), (3, 4), (2, 3, 2)]),
    "fused attention": (
        lambda q, k, v: F.scaled_dot_product_attention(q, k, v, is_causal=True),
        [(1, 2, 3, 4)] * 3,
    ),
    "layer norm": (lambda x, g, b: F.layer_norm(x, (4,), g, b), [(3, 4), (4,), (4,)]),
    "convolution": (
        lambda x, w: F.max_pool2d(F.conv2d(x, w, padding=1).relu(), 2),
        [(2, 2, 4, 4), (3, 2, 3, 3)],
    ),
    "activations": (lambda x: F.gelu(x) + F.softplus(x) * F.elu(x) - x.sin().abs() + x.clamp(-1, 1), [(9,)]),
    "powers": (lambda x, y: (x**2 + 1) ** y / y.exp() + x.square().rsqrt(), [(2, 3), (3,)]),
    "choices": (lambda x: x.topk(2).values * x.max(-1, keepdim=True).values + x.cumsum(1)[:, 1:3], [(2, 5)]),
    "layout": (lambda x, s: torch.cat([x.T, x.T * s]).flip(0)[[0, 0, 3]].where(x[:, 0] > 0, s), [(2, 3), ()]),
    "loss": (lambda x, w: F.cross_entropy(x @ w, torch.tensor([2, 0])), [(2, 4), (4, 3)]),
    "unused": (lambda x, y: x.logsumexp(0), [(3,), (2,)]),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_it_agrees_with_autograd(name):
    function, shapes = FUNCTIONS[name]
    rng = np.random.default_rng(0)
    xs = [torch.tensor(rng.standard_normal(shape), requires_grad=True) for shape in shapes]
    dy = torch.tensor(rng.standard_normal(tuple((y := function(*xs)).shape)))
    found = exact.gradient(function)(*xs, dy)
    wanted = torch.autograd.grad(y, xs, dy, materialize_grads=True)
    torch.testing.assert_close(found if len(xs) > 1 else (found,), wanted, rtol=1e-10, atol=1e-12)


def test_it_is_the_derivative_of_the_values_whatever_autograd_is_told():
    x = np.array([0.3, 1.7])
    assert exact.gradient(lambda x: (x * x.detach()).sum())(x).tolist() == [0.6, 3.4]


def test_smooth_functions_that_are_written_with_a_kink_have_their_slope_there():
    zero, one = np.zeros(1), np.ones(1)
    assert exact.gradient(lambda x: np.maximum(x, 0) + np.log1p(np.exp(-abs(x))))(zero, one) == 0.5
    assert exact.gradient(lambda x: torch.relu(x))(zero, one) == 0


def test_plain_values_and_integers_get_no_gradient():
    found = exact.gradient(lambda x, i, scale: (x[i] * scale, x.sum()))
    assert found(np.ones(3), np.array([0, 0]), 3.0, (np.ones(2), 1.0)).tolist() == [7, 1, 1]


def test_a_wrong_dy_is_refused():
    with pytest.raises(exact.ExactError, match=r"dy has shape \(\) and the result \(2,\)"):
        exact.gradient(lambda x: x * x)(np.ones(2))


def softmax(x):
    e = np.exp(x - x.max(-1, keepdims=True))
    return e / e.sum(-1, keepdims=True)


def layer_norm(x, g, b):
    return (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5) * g + b


def softmax_backward(xp, wrong):
    def backward(x, dy):
        p = softmax(x) if xp is np else x.softmax(-1)
        return p * (dy - (dy if wrong else dy * p).sum(-1, keepdims=True))

    return backward


def layer_norm_backward(xp, wrong):
    def backward(x, g, b, dy):
        centred = x - x.mean(-1, keepdims=True)
        rstd = 1 / xp.sqrt((centred**2).mean(-1, keepdims=True) + 1e-5)
        xhat, dxhat = centred * rstd, dy * g
        along = (dxhat * xhat).sum(-1, keepdims=True) / (3 if wrong else 4)
        return rstd * (dxhat - dxhat.mean(-1, keepdims=True) - xhat * along), (dy * xhat).sum(0), dy.sum(0)

    return backward


@pytest.mark.parametrize("wrong", [False, True])
@pytest.mark.parametrize(
    ("xp", "forward", "backward"),
    [
        (np, softmax, softmax_backward),
        (torch, lambda x: x.softmax(-1), softmax_backward),
        (np, layer_norm, layer_norm_backward),
        (torch, lambda x, g, b: F.layer_norm(x, (4,), g, b), layer_norm_backward),
    ],
)
def test_backward_passes_are_proved_and_their_twins_refuted(xp, forward, backward, wrong):
    shapes = {"x": (2, 4), "dy": (2, 4)} | ({"g": 4, "b": 4} if backward is layer_norm_backward else {})
    proof = exact.prove(exact.gradient(forward), backward(xp, wrong), shapes, floats=None)
    assert proof.status == ("refuted" if wrong else "proved"), proof


def relu(x):
    return np.maximum(x, 0)


CLAIMS = {
    "off at the kink": (relu, lambda x, dy: dy * (x > 0), "proved"),
    "on at the kink": (relu, lambda x, dy: dy * (x >= 0), "proved"),
    "always on": (relu, lambda x, dy: dy, "refuted"),
    "a tie on a half line": (lambda x: relu(relu(x)), lambda x, dy: dy, "unknown"),
    "wrong at a smooth point": (lambda x: x * x, lambda x, dy: 2 * x * dy + (x == 0), "refuted"),
    "a mask": (lambda x: np.where(x > 1, x * x, x), lambda x, dy: dy * np.where(x > 1, 2 * x, 1), "proved"),
    "the mask's one path": (lambda x: np.where(x > -99, x, 0), lambda x, dy: dy, "refuted"),
    "a branch's one path": (lambda x: x if x[0] * 977 != 13 else 2 * x, lambda x, dy: dy, "unknown"),
    "an index's one path": (
        lambda x: x[(x * [1, 1e-30]).argmax()] + 0 * x, lambda x, dy: dy.sum() * np.eye(2)[0], "unknown"
    ),
    "no value": (lambda x: x + np.sign(np.log(x)), lambda x, dy: dy, "unknown"),
    "no value below 0": (lambda x: x + 0 * np.log(x * x * x), lambda x, dy: dy, "unknown"),
    "a power of 0": (lambda x: x ** np.arange(2), lambda x, dy: dy * [0, 1], "proved"),
    "a chosen constant": (
        lambda x: np.array([1.0, 2])[np.argmax(x)] * x, lambda x, dy: dy + dy * (x[1] > x[0]), "proved"
    ),
    "a tie along a step": (
        lambda x: relu(x * (np.floor(x) - 77777)) * (x > 1),
        lambda x, dy: dy * relu(np.floor(x) - 77777) + dy * (np.floor(x) * 977 == 977 * 77777),
        "unknown",
    ),
    "gelu": (
        lambda x: F.gelu(x),
        lambda x, dy: dy * ((1 + torch.erf(x / 2**0.5)) / 2 + x * torch.exp(-x * x / 2) / (2 * np.pi) ** 0.5),
        "rounding",
    ),
    "masked softmax": (
        lambda x: softmax(x + np.array([0, -np.inf])), lambda x, dy: 0 * dy, "proved"
    ),
}  # fmt: skip


@pytest.mark.parametrize("name", CLAIMS)
def test_claims_about_gradients(name):
    forward, backward, status = CLAIMS[name]
    proof = exact.prove(exact.gradient(forward), backward, {"x": 2, "dy": 2}, floats=None)
    assert proof.status == status, proof
    if "kink" in name:
        assert any("tie" in condition for condition in proof.conditions)


def test_a_number_that_python_reads_is_not_taken_for_a_constant():
    with pytest.raises(exact.ExactError, match=r"reads a value by float\(\)"):
        exact.gradient(lambda x: x / float(x.sum()))(np.ones(2), np.ones(2))


def test_the_backward_pass_of_normalize_holds_above_its_eps():
    def backward(x, dy):
        return (dy - x * (x @ dy) / (x @ x)) / x.norm()

    slope, shapes = exact.gradient(lambda x: F.normalize(x, dim=0)), {"x": 2, "dy": 2}
    for given in lambda x: x.norm() > 1e-12, lambda x: x @ x > 1:
        assert exact.prove(slope, backward, shapes, given=given, floats=None).status == "proved"
    assert not exact.prove(slope, backward, shapes, given=lambda x: x @ x > 0, floats=None)


def test_a_side_that_it_cannot_be_part_of_is_told_why():
    def among_tensors(x):
        return exact.gradient(torch.tanh)(x, x) * torch.ones(2)

    def closing_over(x):
        return exact.gradient(lambda w: w @ x)(x)

    for left, reason in (among_tensors, "among PyTorch's operators"), (closing_over, "its arguments only"):
        assert reason in exact.prove(left, lambda x: x, {"x": 2}, floats=None).reason


def test_it_composes_within_a_side():
    slope = exact.gradient(lambda w, x: ((x @ w) ** 2).mean())

    def accumulated(w, x):
        return (slope(w, x[:1])[0] + 2 * slope(w, x[1:])[0]) / 3

    assert exact.prove(lambda w, x: slope(w, x)[0], accumulated, {"w": 2, "x": (3, 2)}, floats=None)


def variance(x):
    """PyTorch divides by n − 1, and NumPy by n."""
    return x.var()


def test_code_that_runs_under_either_library_goes_by_its_arguments():
    def annotated(x: torch.Tensor):
        return x.var()

    x = np.array([0.0, 2.0])
    assert exact.gradient(variance)(x).tolist() == [-1, 1]
    assert exact.gradient(variance)(torch.tensor(x)).tolist() == [-2, 2]
    assert exact.gradient(annotated)(x).tolist() == [-2, 2]
    assert exact.gradient(lambda x: np.var(np.asarray(x)))(torch.tensor(x)).tolist() == [-1, 1]


@pytest.mark.parametrize("xp, factor, words", [(np, 1, "NumPy's arrays"), (torch, 2, "PyTorch's tensors")])
def test_a_function_is_read_as_its_backward_formula_is(xp, factor, words):
    def prove(factor):
        def backward(x):
            return factor * (x - xp.mean(x))

        return exact.prove(exact.gradient(variance), backward, {"x": 2}, floats=None)

    assert (proof := prove(factor)).status == "proved" and f"the sides take {words}" in proof.conditions
    assert prove(3 - factor).status == "refuted"


def test_a_backward_formula_is_read_as_its_function_is():
    def backward(x, s):
        return 2 * s * (x - x.mean()), x.var()

    slope = exact.gradient(lambda x, s: s * torch.var(x))
    assert exact.prove(slope, backward, {"x": 2, "s": ()}, floats=None).status == "proved"


def test_an_upstream_gradient_under_another_name_is_told_the_remedy():
    with pytest.raises(exact.ExactError, match=r'gradient\(f, "dout"\)'):
        exact.prove(
            exact.gradient(lambda x: torch.exp(x)), lambda x, grad: grad * x.exp(), {"x": 2, "grad": 2}
        )


def test_named_sizes_are_told_the_cause():
    proof = exact.prove(exact.gradient(lambda x: x * x), lambda x, dy: 2 * x * dy, {"x": "n", "dy": "n"})
    assert proof.status == "unknown" and "takes a gradient, which is for fixed shapes" in proof.reason
