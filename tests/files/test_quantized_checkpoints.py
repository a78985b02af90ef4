import json
from fractions import Fraction

import ml_dtypes
import numpy as np
import pytest
from safetensors.numpy import save_file

import exact
from exact import ExactError, Quantized, Scheme
from exact.files.tensors import read_tensor

W = np.random.default_rng(0).normal(size=(40, 256)).astype(np.float32)


def write(folder, config=None, **tensors):
    if config is not None:
        (folder / "config.json").write_text(json.dumps({"quantization_config": config}))
    save_file({f"fc.{name}": np.array(t, order="C") for name, t in tensors.items()}, folder / "m.safetensors")
    return folder / "m.safetensors"


def packed(q):
    return q.codes.view(np.uint8)[..., ::2] | q.codes.view(np.uint8)[..., 1::2] << 4


def weights(path, **options):
    found = exact.load(path, **options).layers[0].weights
    assert isinstance(found, Quantized)
    return found


def test_deepseek_asks_for_blocks_that_the_shapes_leave_open(tmp_path):
    q = Scheme("fp8_block").quantize(np.tile(W, (5, 1)))
    path = write(tmp_path, weight=q.codes, weight_scale_inv=q.scales)
    with pytest.raises(ExactError, match=r"leave the blocks open; state it with --quantization"):
        exact.load(path)
    assert (weights(path, quantization="block=128x128") == q).all()
    config = {"quant_method": "fp8", "weight_block_size": [128, 128]}
    assert (weights(write(tmp_path, config, weight=q.codes, weight_scale_inv=q.scales)) == q).all()


def test_a_bare_scale_means_nothing_until_it_is_declared(tmp_path):
    q = Scheme("fp8", block="row").quantize(W)
    path = write(tmp_path, weight=q.codes, weight_scale=q.scales, bias=W[:, 0])
    with pytest.raises(ExactError, match=r"nothing says what its scales mean.*quantization="):
        exact.load(path)
    assert (weights(path, quantization="modelopt") == q).all()
    assert read_tensor(path, "fc.weight").dtype == ml_dtypes.float8_e4m3fn


def test_modelopt_multiplies_and_an_input_scale_is_not_dropped_silently(tmp_path, cli):
    q = Scheme("nvfp4").quantize(W)
    second = np.float32(q.global_scale)
    path = write(tmp_path, weight=packed(q), weight_scale=q.scales, weight_scale_2=second, input_scale=second)
    with pytest.raises(ExactError, match="weights-only"):
        exact.load(path)
    assert (weights(path, layer="fc", quantization="weights-only") == q).all()
    np.save("w.npy", W)
    assert (
        cli("check", "nvfp4", "w.npy", f"{path}:fc.weight", "--quantization", "weights-only").exit_code == 0
    )
    options = "--layer", "fc", "--quantization", "weights-only", "-o", "y.json"
    assert cli("run", path, "--inputs", "w.npy", *options).exit_code == 0


@pytest.mark.parametrize(
    ("preset", "compressor", "scheme"),
    [
        ("NVFP4A16", "nvfp4-pack-quantized", "nvfp4,global_scale=divides"),
        ("MXFP4A16", "mxfp4-pack-quantized", "mxfp4,scale=even-fp4"),
        ("MXFP8A16", "mxfp8-quantized", "mxfp8_e4m3,scale=even-fp4"),
        ("FP8_DYNAMIC", "float-quantized", "fp8,block=row"),
        ("W4A16_ASYM", "pack-quantized", "int4,block=128,scale=range,zero_point=before"),
        ("W8A16", "pack-quantized", "int8,block=128,scale=half-range"),
    ],
)
def test_what_compressed_tensors_writes(tmp_path, preset, compressor, scheme):
    library, torch = pytest.importorskip("compressed_tensors"), pytest.importorskip("torch")
    from safetensors.torch import save_file

    arguments = library.quantization.preset_name_to_scheme(preset, ["Linear"])
    q = Scheme(scheme, **{"block": "row"} if arguments.weights.strategy == "channel" else {}).quantize(W)
    state = {"weight": W, "weight_scale": q.scales.astype(np.float32)}
    state |= {} if q.zeros is None else {"weight_zero_point": q.zeros}
    state |= {} if q.global_scale == 1 else {"weight_global_scale": np.float32([1 / q.global_scale])}
    with torch.compiler.set_stance("force_eager"):
        own = library.compressors.BaseCompressor.get_value_from_registry(compressor)
        state = own.compress({name: torch.tensor(values) for name, values in state.items()}, arguments)
    path = write(tmp_path, {"quant_method": "compressed-tensors"})
    save_file({f"fc.{name}": values.contiguous() for name, values in state.items()}, path)
    assert (weights(path) == q).all()


def test_gpt_oss_as_transformers_decodes_it(tmp_path):
    library, torch = pytest.importorskip("transformers.integrations.mxfp4"), pytest.importorskip("torch")
    rng = np.random.default_rng(0)
    blocks, scales = (
        rng.integers(0, 256, (2, 6, 3, 16), np.uint8),
        rng.integers(120, 130, (2, 6, 3), np.uint8),
    )
    q = Quantized.load(write(tmp_path, up_blocks=blocks, up_scales=scales), "fc.up")
    theirs = library.convert_moe_packed_tensors(torch.tensor(blocks), torch.tensor(scales)).transpose(1, 2)
    assert (q == exact.array(theirs)).all() and isinstance(q[1], Quantized) and (q[-1] == theirs[1]).all()


@pytest.mark.parametrize(
    ("tensors", "words"),
    [
        ({"weight": W, "weight_scale": W[:, :1]}, "float32 fits no known layout"),
        ({"weight": W.astype(np.uint8), "weight_scale": W[:, :1]}, "uint8 fits no known layout"),
        (
            {"weight": W.astype(np.int8), "weight_scale": W[:, :2], "weight_g_idx": W[0]},
            "fc.weight_g_idx",
        ),
        (
            {"weight_packed": W.astype(np.uint8), "weight_scale": W[:, :32].astype("float8_e4m3fn")},
            "no weight_scale_2",
        ),
        (
            {"weight_packed": W.astype(np.uint8), "weight_scale": np.full((40, 16), 255, np.uint8)},
            "nan has no exact",
        ),
        (
            {"weight_packed": W.astype(np.uint8), "weight_scale": np.ones((40, 5), np.uint8)},
            "one for each block",
        ),
    ],
)
def test_other_layouts_are_refused(tmp_path, tensors, words):
    with pytest.raises(ExactError, match=words):
        exact.load(write(tmp_path, **tensors), quantization="compressed-tensors")


def gguf_file(path, data, kind):
    writer = pytest.importorskip("gguf").GGUFWriter(path, "llama")
    writer.add_tensor("blk.0.up.weight", data, raw_dtype=kind)
    (
        writer.write_header_to_file(),
        writer.write_kv_data_to_file(),
        writer.write_tensors_to_file(),
        writer.close(),
    )
    return path


@pytest.mark.parametrize("name", ["Q8_0", "Q4_0", "Q4_K", "Q6_K", "MXFP4", "BF16", "F16"])
def test_gguf_rounds_to_what_its_own_package_decodes(tmp_path, name):
    gguf = pytest.importorskip("gguf")
    kind = gguf.GGMLQuantizationType[name]
    count, size = gguf.GGML_QUANT_SIZES[kind]
    data = np.random.default_rng(0).integers(0, 256, (3, 512 // count, size), np.uint8)
    for at in {"Q4_K": (1, 3), "Q6_K": (209,), "MXFP4": (0,)}.get(name, (1,)):
        data[..., at] &= 0xBF  # keeps the scales finite
    if name == "Q4_K":  # so far apart that float32 rounds their difference
        data[0, 0, :4] = np.float16([1001, 3e-7]).view(np.uint8)
    path = gguf_file(tmp_path / "m.gguf", data.reshape(3, -1), kind)
    ours, theirs = (
        exact.load(path, layer="blk.0.up").layers[0].weights,
        gguf.dequantize(data.reshape(3, -1), kind),
    )
    assert (ours.round("float32") == theirs).all() and (ours == theirs).all() == (name != "Q4_K")
    if name == "Q4_K":
        d, least = (Fraction(float(half)) for half in data[0, 0, :4].view("<f2"))
        scale, minimum, code = (int(data[0, 0, at]) & mask for at, mask in ((4, 63), (8, 63), (16, 15)))
        assert ours[0, 0].item() == d * scale * code - least * minimum


def test_gguf_refuses_other_types_and_damage(tmp_path):
    kind = pytest.importorskip("gguf").GGMLQuantizationType.Q5_0
    path = gguf_file(tmp_path / "m.gguf", np.zeros((2, 22), np.uint8), kind)
    with pytest.raises(ExactError, match="of type Q5_0"):
        Quantized.load(path)
    path.write_bytes(path.read_bytes()[:50])
    with pytest.raises(ExactError, match="GGUF"):
        Quantized.load(path)


FP8, WORDS, ONE = np.ones((4, 32), ml_dtypes.float8_e4m3fn), np.zeros((4, 4), np.int32), np.ones(1, "f")


@pytest.mark.parametrize(
    ("parts", "message"),
    [
        ({"": FP8}, "scales are missing"),
        ({"": FP8, "_scale": ONE, "_shape": np.array([32, 4])}, "the file says"),
        ({"": FP8, "_scale": ONE, "_scale_2": ONE * 0}, "global scale is zero"),
        ({"_packed": WORDS, "_scale": ONE, "_shape": np.array([4, np.nan])}, "as integers"),
    ],
)
def test_an_inconsistent_checkpoint_is_refused(tmp_path, parts, message):
    save_file({f"fc.weight{end}": part for end, part in parts.items()}, path := tmp_path / "m.safetensors")
    with pytest.raises(ExactError, match=message):
        exact.load(path, quantization="modelopt")


def test_certify_takes_the_stated_layout(cli):
    save_file({"fc.weight": FP8, "fc.weight_scale": ONE * 2}, "m.safetensors")
    command = "certify m.safetensors --quantization modelopt --box 0 1 --at-most"
    assert [cli(*command.split(), limit).exit_code for limit in (65, 63)] == [0, 1]
