"""A pass is earned, and a right rewrite is never wrong."""

from dataclasses import replace

import ml_dtypes
import numpy as np
import pytest

from exact import Layer, Net, diff, equivalent, lora
from exact.verify.equivalence import search
from tests.verify.diff.mutations import Case
from tests.verify.equivalence.samples import Draft, chain, mlp, normal

BF16, FP8 = ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def matrices(rng, count, size, dtype=np.float32):
    return [(rng.standard_normal((size, size)) / np.sqrt(size)).astype(dtype) for _ in range(count)]


def stack(weights):
    return Net([Layer(w) for w in weights])


def product(weights):
    result = weights[0]
    for w in weights[1:]:
        result = (w.astype(np.float32) @ result.astype(np.float32)).astype(w.dtype)
    return result


@pytest.mark.parametrize("seed", [3, 8, 10, 14, 19, 1028, 3179])
def test_an_honest_fold_holds_and_a_visible_mutant_does_not(seed):
    case = Case(seed)
    assert diff(case.before, case.net(case.layers)), case
    name, layers = next(found for found in (case.mutant() for _ in range(50)) if case.visible(found[1]))
    assert not diff(case.before, case.net(layers)), (case, name)


def test_eight_layers_are_not_a_matrix_of_zeros(rng):
    weights = matrices(rng, 8, 64)
    assert diff(stack(weights), Layer(product(weights))).verdict == "rounding"
    assert diff(stack(weights), Layer(0 * weights[0])).verdict == "wrong"
    result = diff(stack(weights), stack([0 * weights[0], *weights[1:]]))
    assert (result.verdict, [tensor.name for tensor in result.off]) == ("wrong", ["0.weight"])


def test_one_zeroed_neuron_of_256_shows_in_bfloat16(rng):
    weights = matrices(rng, 3, 256, BF16)
    broken = [w.copy() for w in weights]
    broken[1][7] = 0
    assert diff(stack(weights), stack(broken)).verdict == "wrong"
    assert not diff(stack(weights), Layer(product(broken)))
    assert diff(stack(weights), Layer(product(weights))).verdict == "rounding"


@pytest.mark.parametrize("dtype", [np.float32, BF16])
@pytest.mark.parametrize("kind", ["constant", "positive", "positive after signed"])
def test_errors_that_agree_in_sign_are_allowed_for(rng, dtype, kind):
    positive = [rng.uniform(0, 1 / 16, (32, 32)).astype(dtype) for _ in range(6)]
    weights = {
        "constant": [np.full((32, 32), 0.03, dtype)] * 8,
        "positive": positive,
        "positive after signed": matrices(rng, 3, 32, dtype) + positive,
    }[kind]
    assert diff(stack(weights), Layer(product(weights))).verdict == "rounding"


def test_a_cast_that_flushes_a_layer_to_zero_does_not_hold(rng):
    w = normal(rng, 8, 8) * np.float32(1e-4)
    result = diff(Layer(w), Layer(w.astype(FP8)))
    assert result.verdict == "inconclusive" and "too wide" in result.reason


@pytest.mark.parametrize(
    ("wide", "narrow"), [(np.float32, BF16), (np.float64, np.float32), (np.float32, np.float16), (BF16, FP8)]
)
def test_weights_that_were_cut_and_widened_hold_only_if_that_is_declared(rng, wide, narrow):
    w, name = rng.standard_normal((8, 8)).astype(wide), np.dtype(narrow).name
    before, after = Layer(w), Layer(w.astype(narrow).astype(wide))
    result = diff(before, after)
    assert not result and f"--format {name}" in result.notes[0]
    assert diff(before, after, format=name).verdict == "rounding"


@pytest.mark.parametrize("activation", ["relu", "identity"])
@pytest.mark.parametrize("cast", [False, True])
def test_each_tensor_has_its_own_format(rng, activation, cast):
    w, v = matrices(rng, 2, 16)
    before = mlp([(w,), (v if cast else v.astype(FP8),)], activation)
    assert diff(before, mlp([(w,), (v.astype(FP8),)], activation))
    result = diff(before, mlp([(w * np.float32(1.05),), (v.astype(FP8),)], activation))
    assert (result.verdict, [(t.name, str(t.format)) for t in result.off]) == (
        "wrong",
        [("0.weight", "float32")],
    )


def zeroing_rows_from(row, w):
    draft = Draft(None, w.shape[1])
    y = draft("Dense", "x", w)
    count = draft("Gather", draft("Shape", "x"), np.array(0))
    kept = draft("Less", draft("Range", np.array(0), count, np.array(1)), np.array(row))
    draft("Where", draft("Unsqueeze", kept, np.array([1])), y, 0.0)
    return draft.net()


@pytest.mark.parametrize(("row", "given"), [(2, 8), (2, None), (8, 8), (300, None), (20, 21)])
def test_one_batch_size_does_not_stand_for_all(rng, row, given):
    w = normal(rng, 3, 4)
    before, after = chain((None, 4), ("Dense", w)), zeroing_rows_from(row, w)
    result = diff(before, after, given and normal(rng, given, 4))
    assert result.verdict == "wrong"
    assert (before.forward(result.counterexample) != after.forward(result.counterexample)).any()
    assert result.split.total.largest > 0 or given == row
    assert equivalent(before, after).status == "refuted"


def test_a_pass_names_the_sizes_that_it_is_for(rng):
    w = normal(rng, 3, 4)
    nets = [chain((None, 4), ("Dense", v), ("Softmax", {"axis": 0})) for v in (w, w.astype(np.float16))]
    result = diff(*nets, normal(rng, 5, 4))
    assert result.verdict == "rounding" and "batches of 5" in result.notes[0]
    whole, start = (
        chain((1, None), "Relu"),
        chain((1, None), ("Slice", np.array([0]), np.array([4]), np.array([1]))),
    )
    start = Net([start, "relu"])
    assert "shape (4,)" in equivalent(whole, start, input_shape=(4,)).conditions[0]
    assert "shape (4,)" in diff(whole, start, input_shape=(4,)).notes[0]


def right_rewrites(rng, dtype):
    def rounded(*values):
        return [np.asarray(v).astype(dtype) for v in values]

    w, v = (m.astype(float) for m in matrices(rng, 2, 16, dtype))
    b, c = (m.astype(float) for m in rounded(*rng.standard_normal((2, 16))))
    h = np.array([[(-1) ** (i & j).bit_count() / 4 for i in range(16)] for j in range(16)])
    q = np.linalg.qr(rng.standard_normal((16, 16)))[0]
    for name, turn in (("hadamard", h), ("rotation", q)):
        for middle in ([], [("RMSNormalization", np.ones(16, dtype))]):
            sides = (w, v), (turn @ w, v @ turn.T)
            nets = [chain((16,), ("Dense", *rounded(m)), *middle, ("Dense", *rounded(n))) for m, n in sides]
            yield name + " across a norm" * len(middle), nets
    for name, after in (("centred", (w - w.mean(0), b - b.mean())), ("shifted", (w, b + 3))):
        yield name, [chain((16,), ("Dense", *rounded(*side)), "Softmax") for side in ((w, b), after)]
    yield "no bias", [chain((16,), ("Dense", *rounded(*side)), "Softmax") for side in ((w, 0 * b + 2), (w,))]
    (base,), (update,) = rounded(w), rounded(rng.normal(0, 0.3, (16, 4)) @ rng.normal(0, 0.3, (4, 16)))
    yield "unmerged", [mlp([(m,), rounded(v)]) for m in (base, base + update - update)]
    pool, k = ("MaxPool", {"kernel_shape": (2,)}), w[:, :, None]
    yield (
        "pool",
        [
            chain((1, 16, 2), ("Conv", *rounded(k, first)), pool, "Flatten", ("Dense", *rounded(v, second)))
            for first, second in ((b, c), (0 * b, c + v @ b))
        ],
    )
    norm = ("LayerNormalization", np.ones(16, dtype))
    yield "mean", [chain((16,), ("Dense", *rounded(m)), norm) for m in (w, w - w.mean(0))]
    yield (
        "sigmoid",
        [
            chain((16,), ("Dense", *rounded(s * w)), "Sigmoid", ("Dense", *rounded(s * v, bias)))
            for s, bias in ((1, c), (-1, c + v.sum(1)))
        ],
    )


@pytest.mark.parametrize("dtype", [np.float32, BF16])
def test_a_right_rewrite_is_never_wrong(rng, dtype, monkeypatch):
    monkeypatch.setattr(search, "ROUNDS", 1)
    assert [name for name, nets in right_rewrites(rng, dtype) if diff(*nets).verdict == "wrong"] == []


def test_a_rotation_that_is_not_undone_is_wrong(rng):
    _, (before, after) = next(right_rewrites(rng, BF16))
    constants = {**after.graph.constants, "dense1.1": before.graph.constants["dense1.1"]}
    assert diff(before, Net(replace(after.graph, constants=constants))).verdict == "wrong"


def test_a_merge_that_was_forgotten_does_not_hold_however_small_the_update(rng):
    w, down, up = (rng.uniform(1, 2, shape).astype(BF16) for shape in ((8, 8), (2, 8), (8, 2)))
    result = diff(lora(w, down, up, 2.0**-14), Layer(w))
    assert (result.verdict, result.lost) == ("inconclusive", 1)


def test_a_broken_neuron_that_drawn_inputs_never_activate_is_found(rng):
    w, b, v = normal(rng, 4, 3), np.array([0, 0, 0, -40], np.float32), normal(rng, 2, 4)
    broken = v.astype(np.float16)
    broken[:, 3] *= -1
    assert diff(mlp([(w, b), (v,)]), mlp([(w, b), (broken,)])).verdict == "wrong"


def plus_nothing(*steps):
    """x + 0·f(x)."""
    draft, value = Draft(2), "x"
    for op, *operands in steps:
        value = draft(op, value, *operands)
    draft("Add", "x", draft("Mul", value, 0.0))
    return draft.net()


NOWHERE = [("Mul", "x"), ("Neg",), ("Sub", 1.0), ("Sqrt",)]


@pytest.mark.parametrize(
    "steps", [NOWHERE, [("Sqrt",)], [("Log",)], [("Reciprocal",)], [("Pow", 0.5)], [("Relu",), ("Log",)]]
)
def test_nothing_is_proved_where_one_side_is_undefined(steps):
    partial, total = plus_nothing(*steps), chain((2,), "Identity")
    assert equivalent(partial, total, time_limit=5).status == equivalent(total, partial).status == "unknown"
    assert not diff(total, partial)


def test_nothing_is_proved_of_networks_that_are_defined_nowhere():
    assert "defined" in equivalent(plus_nothing(*NOWHERE), plus_nothing(*NOWHERE)).reason
    assert diff(plus_nothing(*NOWHERE), chain((2,), "Identity")).verdict == "inconclusive"


@pytest.mark.parametrize("steps", [[("Softplus",)], [("Softmax",)], [("Relu",), ("Sqrt",)], [("Pow", 2.0)]])
def test_a_step_that_is_defined_everywhere_may_be_dropped(steps):
    proof = equivalent(plus_nothing(*steps), chain((2,), "Identity"))
    assert (proof.status, proof.conditions) == ("proved", ())
