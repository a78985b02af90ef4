from fractions import Fraction

import ml_dtypes
import numpy as np
import pytest

import exact
from proofs import rewrites


@pytest.mark.parametrize(
    "theorem",
    [rewrites.batchnorm_fold, rewrites.lora_merge, rewrites.relu_scaling, rewrites.one_pass_variance],
)
def test_it_is_proved_with_floats_beside_it(theorem):
    proof = theorem()
    assert proof.status == "proved" and proof.floats.format == "float32", proof


def test_a_batchnorm_fold_that_leaves_the_bias_unscaled():
    def normalised(w, b, scale, x):
        return scale * (w * x + b)

    def folded(w, b, scale, x):
        return scale * w * x + b

    shapes = dict.fromkeys(("w", "b", "scale", "x"), ())
    proof = exact.prove(normalised, folded, shapes)
    assert proof.status == "refuted" and proof.residual == "b*(scale - 1)"
    at_the_case = exact.prove(
        normalised, folded, shapes, given=lambda w, b, scale, x: [w == 3, b == 1, scale == 2, x == 1]
    )
    assert at_the_case.sides == (8, 7)


def test_a_batchnorm_fold_with_epsilon_outside_the_root_is_refuted():
    proof = exact.prove(
        lambda x, var, eps: x / np.sqrt(var + eps),
        lambda x, var, eps: x / (np.sqrt(var) + eps),
        {"x": (2,), "var": (2,), "eps": ()},
        given=lambda var, eps: [var >= 0, eps > 0],
    )
    assert proof.status == "refuted" and proof.counterexample["eps"].item() > 0


def test_a_given_epsilon_keeps_a_variance_positive():
    sides = lambda x, eps: np.sqrt(x.var() + eps), lambda x, eps: np.sqrt(eps + (x + 1).var())
    assert exact.prove(*sides, {"x": (3,), "eps": ()}, given=lambda eps: eps > 0, floats=None)


def test_a_lora_merge_that_forgets_the_rank_is_refuted():
    proof = exact.prove(
        lambda W, A, B, alpha, x: W @ x + alpha / A.shape[0] * (B @ (A @ x)),
        lambda W, A, B, alpha, x: (W + alpha * (B @ A)) @ x,
        {"W": ("m", "n"), "A": ("r", "n"), "B": ("m", "r"), "alpha": (), "x": ("n",)},
    )
    assert proof.status == "refuted" and len(proof.counterexample["A"].tolist()) > 1


def test_a_lora_merge_is_right_and_yet_loses_the_update():
    def unmerged(w, update, x):
        return (w * x).sum() + (update * x).sum()

    def merged(w, update, x):
        return ((w + update) * x).sum()

    proof = exact.prove(unmerged, merged, {"w": (2,), "update": (2,), "x": (2,)}, floats="bfloat16")
    assert proof.status == "proved" and proof.floats.gap >= 1
    case = [np.array(values, ml_dtypes.bfloat16) for values in ([1, -1], [2**-9, 0], [1, 1])]
    assert (unmerged(*case), merged(*case)) == (2**-9, 0)


def test_scaling_through_relu_needs_a_positive_scale():
    proof = exact.prove(
        lambda x: np.maximum(x, 0),
        lambda s, x: np.maximum(s * x, 0) / s,
        {"s": (), "x": ()},
        given=lambda s: s != 0,
    )
    assert proof.status == "refuted" and proof.counterexample["s"].item() == -1


def test_one_pass_variance_is_proved_and_yet_cancels():
    found = rewrites.one_pass_variance(2).floats
    a, b = map(Fraction, found.inputs["x"].tolist())
    assert found.exact == float((a - b) ** 2 / 4) and found.gap >= 1 > 1e5 * found.typical
    x = np.float32([4096, 4097])
    assert (x.var(), (x**2).mean() - x.mean() ** 2) == (1 / 4, 0)


def test_a_variance_with_the_wrong_count_is_refuted():
    proof = exact.prove(lambda x: x.var(ddof=1), lambda x: (x**2).mean() - x.mean() ** 2, {"x": (2,)})
    assert proof.status == "refuted" and proof.sides == (Fraction(1, 2), Fraction(1, 4))
