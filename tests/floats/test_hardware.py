"""Against outside data: Berkeley TestFloat, dot products measured on GPUs, and the mmasim simulator."""

import math

import numpy as np
import pytest

from exact import ExactError, Floats, Format
from exact.formats import round_floats
from tests.formats.oracle import assert_same, corner_floats

TYPES = {"f16": "float16", "bf16": "bfloat16", "f32": "float32", "f64": "float64"}
MODES = {
    "near_even": "nearest-even",
    "near_maxMag": "nearest-away",
    "minMag": "toward-zero",
    "min": "down",
    "max": "up",
    "odd": "odd",
}


def decode(column, name):
    dtype = Format.of(name).dtype
    return np.array([int(word, 16) for word in column], f"u{dtype.itemsize}").view(dtype)


def pairs(floats, a, b, c=None):
    return floats.dot(a[:, None], b[:, None], None if c is None else c[:, None, None])[:, 0, 0]


@pytest.mark.parametrize("mode", MODES)
def test_every_testfloat_case(data, mode):
    paths = sorted((data / "testfloat").glob(f"*.{mode}.txt"))
    assert len(paths) >= 17
    for path in paths:
        source, *_, op = path.name.split(".")[0].split("_")
        *columns, results, _ = zip(*map(str.split, path.read_text().splitlines()), strict=True)
        a, *others = (decode(column, TYPES[source]) for column in columns)
        floats = Floats(TYPES.get(op, TYPES[source]), fma=op == "mulAdd", rounding=MODES[mode])
        if op == "add":
            got = floats.add(a, *others), floats.sum(np.stack([a, *others], 1))
        elif op == "mul":
            got = floats.multiply(a, *others), pairs(floats, a[:, None], others[0][:, None])
        elif op == "mulAdd":
            got = [pairs(floats, a[:, None], others[0][:, None], others[1])]
        else:
            got = [
                floats.divide(a, *others)
                if op == "div"
                else floats.apply(op, a)
                if op == "sqrt"
                else floats.lift(a)
            ]
        for route in got:
            assert_same(route, decode(results, floats.format), path.name)


def test_every_row_measured_on_tensor_cores(data):
    paths = sorted((data / "tensor-cores").glob("*.npz"))
    assert len(paths) >= 24
    for path in paths:
        (gpu, inputs, result), rows = path.stem.split("-"), np.load(path)
        assert_same(
            pairs(Floats(inputs, result, result, gpu), rows["a"], rows["b"], rows["c"]), rows["d"], path.name
        )


@pytest.mark.parametrize(
    ("gpu", "inputs", "result", "arch", "instruction"),
    [
        ("v100", "float16", "float32", "Volta", "m8n8k4.f32.f16.f16.f32"),
        ("v100", "float16", "float16", "Volta", "m8n8k4.f16.f16.f16.f16"),
        ("a100", "bfloat16", "float32", "Ampere", "m16n8k16.f32.bf16.bf16.f32"),
        ("a100", "float32", "float32", "Ampere", "m16n8k8.f32.tf32.tf32.f32"),
        ("ada", "float8_e5m2", "float16", "Ada Lovelace", "m16n8k32.f16.e5m2.e5m2.f16"),
        ("ada", "float8_e4m3fn", "float32", "Ada Lovelace", "m16n8k32.f32.e4m3.e4m3.f32"),
        ("h100", "bfloat16", "float32", "Hopper", "m64n8k16.f32.bf16.bf16"),
        ("h100", "float16", "float16", "Hopper", "m64n8k16.f16.f16.f16"),
        ("h100", "float8_e5m2", "float32", "Hopper", "m64n8k32.f32.e5m2.e5m2"),
        ("h100", "float8_e4m3fn", "float16", "Hopper", "m64n8k32.f16.e4m3.e4m3"),
        ("b200", "tf32", "float32", "Blackwell", "m16n8k8.f32.tf32.tf32.f32"),
    ],
)
def test_corners_agree_with_mmasim(gpu, inputs, result, arch, instruction):
    simulator, torch = pytest.importorskip("mmasim.nv_ptx.sim"), pytest.importorskip("torch")
    unit = (simulator.WGMMA if arch == "Hopper" else simulator.MMA)(arch, instruction)
    floats, rng = Floats(inputs, result, result, gpu), np.random.default_rng(0)
    low, high = floats.format.emin, floats.format.emax
    for near in (0, 0, high // 2, high // 2 - 1, low // 2, low // 2 - 4, low // 2 - 9, low) * 3:
        a, b = (floats.lift(corner_floats(rng, floats.format, (50, 64), near)) for _ in "ab")
        c = round_floats(
            corner_floats(rng, floats.output, 50, rng.choice([2 * near, floats.output.emin])), result
        )
        tensors = (torch.tensor(v.astype(np.float32)).to(getattr(torch, v.dtype.name)) for v in (a, b, c))
        assert_same(pairs(floats, a, b, c), unit.dpa(*tensors).numpy(), near)


def test_a_tensor_core_at_its_corners():
    floats = Floats("bfloat16", "float32", "float32", "h100")
    cases = [
        ([2.0**64], [2.0**64], math.inf),
        ([2.0**64, 2.0**64], [2.0**64, -(2.0**63)], 2.0**127),
        ([0.0], [math.inf], math.nan),
        ([1.0, 1.0], [math.inf, -math.inf], math.nan),
        ([-0.0], [1.0], 0.0),
        ([-(2.0**-76)], [2.0**-76], 0.0),
        ([1.0, -(2.0**-26)], [1.0, 1.0], 1.0),  # cut off, with no sticky bit
        ([1.0, -(2.0**-25)], [1.0, 1.0], 1 - 2.0**-24),  # kept, and the sum is rounded toward zero
    ]
    for x, w, expected in cases:
        assert_same(floats.dot(x, [w]), [expected], (x, w))
    assert Floats("float32", order="a100").dot([1 + 2.0**-10 - 2.0**-23], [[1.0]]) == 1


@pytest.mark.parametrize(
    "recipe",
    ["bfloat16,h100", "bfloat16,accumulate=float32,v100", "float64,a100", "bfloat16,accumulate=float16,b200"],
)
def test_formats_that_a_tensor_core_lacks_are_refused(recipe):
    with pytest.raises(ExactError, match=r"float32|float16"):
        Floats.parse(recipe)
