import copy

import ml_dtypes
import numpy as np
import pytest

import exact
from exact import ExactError, Hopfield

MEMORY, NOISY = [1, -1, 1, 1, -1, -1], [1, -1, 1, 1, -1, 1]


def letters(v):
    return "".join("X" if x > 0 else "O" for x in v)


def alike(a, b):
    assert type(a) is type(b)
    if isinstance(a, np.ndarray):
        assert (a.dtype, a.shape) == (b.dtype, b.shape)
        assert a.tolist() == b.tolist()
    elif isinstance(a, list | tuple):
        for x, y in zip(a, b, strict=True):
            alike(x, y)
    else:
        assert np.all(a == b)


XO = {"hit": "X", "miss": "O"}
KINDS = {
    "list": (list, {}),
    "tuple": (tuple, {}),
    "0/1": (lambda v: [int(x > 0) for x in v], {}),
    "booleans": (lambda v: [x > 0 for x in v], {}),
    "bool array": (lambda v: np.array(v).reshape(2, 3) > 0, {}),
    "uint8 array": (lambda v: (np.array(v) > 0).astype(np.uint8), {}),
    "float32 cube": (lambda v: np.float32(v).reshape(3, 1, 2), {}),
    "bfloat16": (lambda v: np.array(v, ml_dtypes.bfloat16), {}),
    "exact": (exact.array, {}),
    "jagged": (lambda v: [v[:1], tuple(v[1:4]), [], v[4:]], {}),
    "uneven depth": (lambda v: [v[0], [v[1:3], [v[3]]], v[4:]], {}),
    "jagged arrays": (lambda v: [np.int8(v[:2]), np.int8(v[2:])], {}),
    "string": (letters, XO),
    "lines": (lambda v: f"\n  {letters(v[:2])}\r\n  {letters(v[2:])}\n", XO),
    "spaced letters": (lambda v: " ".join(letters(v[:3])) + "\n" + " ".join(letters(v[3:])), XO),
    "blank misses": (
        lambda v: f"{letters(v[:3])}\n{letters(v[3:])}".replace("O", " "),
        {"hit": "X", "miss": " "},
    ),
    "list of strings": (lambda v: [letters(v[:5]), letters(v[5:])], XO),
    "array of strings": (lambda v: np.array([letters(v[:3]), letters(v[3:])]), XO),
    "array of letters": (lambda v: np.array(list(letters(v))), XO),
    "words": (lambda v: ["on" if x > 0 else "off" for x in v], {"hit": "on", "miss": "off"}),
    "colours": (lambda v: [(9, 9) if x > 0 else (0, 0) for x in v], {"hit": (9, 9), "miss": (0, 0)}),
}


@pytest.mark.parametrize("name", KINDS)
def test_states_come_back_in_the_shape_and_kind_given(name):
    kind, options = KINDS[name]
    memory, state = Hopfield([kind(MEMORY)], **options), kind(NOISY)
    before = copy.deepcopy(state)
    for result in (memory.step(state), memory.update(state, 5), memory.recall(state), memory.written(MEMORY)):
        alike(result, kind(MEMORY))
    alike(memory.update(state, 0), before)
    alike(memory.step([state, state]), [kind(MEMORY)] * 2)
    alike(state, before)
    assert memory.signs(state).tolist() == NOISY


def test_array_batches_flat_states_and_empty_batches():
    memory = Hopfield(np.reshape(MEMORY, (1, 2, 3)))
    for shape in [(6,), (1, 6), (2, 3), (1, 2, 3)]:
        alike(memory.step(np.int16(NOISY).reshape(shape)), np.int16(MEMORY).reshape(shape))
    assert memory.step(np.ones((0, 2, 3))).shape == (0, 2, 3) and memory.step([]) == memory.run([]) == []
    assert memory.update(np.array([NOISY, NOISY]), (1, 2)).tolist() == [MEMORY, MEMORY]


def test_a_dtype_that_cannot_hold_a_miss_is_widened():
    assert Hopfield([[1, 1, 1, -1]]).step(np.ones(4, np.uint8)).tolist() == [1, 1, 1, -1]


def test_tensors():
    torch = pytest.importorskip("torch")
    after = Hopfield(torch.tensor([MEMORY])).step(torch.tensor([NOISY], dtype=torch.bfloat16))
    assert after.dtype == torch.bfloat16 and after.tolist() == [MEMORY]


def test_objects_are_read_by_a_predicate_and_rewritten_from_their_old_value():
    words = Hopfield([[["A", "b"], ["C", "D", "e"]]], is_hit=str.isupper, hit=str.upper, miss=str.lower)
    assert words.step([["THE", "CAT"], ["SAT", "ON", "it"]]) == [["THE", "cat"], ["SAT", "ON", "it"]]
    text = Hopfield(["Ab CDe"], is_hit=str.isupper, hit=str.upper, miss=str.lower)
    assert text.step(["QR STu", "Vw XYZ"]) == ["Qr STu", "Vw XYz"]
    grey = Hopfield(
        np.uint8([[200, 9, 130, 250]]),
        is_hit=lambda v: v > 127,
        hit=lambda v: v | 128,
        miss=lambda v: v & 127,
    )
    alike(grey.step(np.uint8([140, 135, 150, 160])), np.uint8([140, 7, 150, 160]))


def test_only_the_updated_cell_is_rewritten():
    cells = [{"on": v > 0, "visits": 0} for v in NOISY]
    memory = Hopfield(
        [[{"on": v > 0} for v in MEMORY]],
        is_hit=lambda cell: cell["on"],
        hit=lambda cell: {"on": True, "visits": cell["visits"] + 1},
        miss=lambda cell: {"on": False, "visits": cell["visits"] + 1},
    )
    after = memory.update(cells, 5)
    assert after[5] == {"on": False, "visits": 1} and all(after[i] is cells[i] for i in range(5))


def test_neurons_are_named_by_their_indices():
    memory = Hopfield([[1, [[-1, 1], [1]], [-1, -1]]], degree=1)
    assert memory.ties([-1, [[1, -1], [-1]], [1, 1]]) == (
        (0,),
        (1, 0, 0),
        (1, 0, 1),
        (1, 1, 0),
        (2, 0),
        (2, 1),
    )
    assert [memory.core.layout.index(n) for n in [(0,), (1, 1, 0), np.array([2, 1]), np.int8(4)]] == [
        0,
        3,
        5,
        4,
    ]


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: Hopfield([]), "empty"),
        (lambda: Hopfield("XOX", **XO), "list or an array of patterns"),
        (lambda: Hopfield([1, -1]), "even for one"),
        (lambda: Hopfield([[]]), "not a pattern"),
        (lambda: Hopfield(["XOX"]), "'X' at neuron 0, which is neither hit=1"),
        (lambda: Hopfield([[1, -1], [1, 0]]), "memory 1 has 0 at neuron 1"),
        (lambda: Hopfield(np.array([[1, -1], [np.nan, 1]])), "memory 1 has nan at neuron 0"),
        (lambda: Hopfield([[1, -1], [1]]), "memory 1 has one row of 1"),
        (lambda: Hopfield([[1, 1]], hit=1, miss=1), "two different"),
        (lambda: Hopfield([["a"]], hit=str.upper), "is_hit"),
        (lambda: Hopfield([[1]], is_hit=str.isupper), "must take every cell"),
        (lambda: Hopfield([[9, 0]], is_hit=lambda v: v > 5).step([9, 0]), "make them agree"),
        (
            lambda: Hopfield(["XO XOX"], **XO).step("XOX XO"),
            "rows of 3, 2 but the memories have rows of 2, 3",
        ),
        (lambda: Hopfield(["XO XOX"], **XO).step("XO XQX"), r"'Q' at neuron \(1, 1\)"),
        (lambda: Hopfield(["XO XOX"], **XO).update("XO XOX", (0, 2)), r"no neuron \(0, 2\)"),
        (lambda: Hopfield([[1, -1]]).update([1, 1], -1), "no neuron -1"),
        (lambda: Hopfield([[1, -1]]).step(None), "give one pattern"),
        (lambda: Hopfield([[1, -1]]).roc([[1, 1], [1, 1]], 0), "give one state"),
    ],
)
def test_bad_patterns(call, words):
    with pytest.raises(ExactError, match=words):
        call()
