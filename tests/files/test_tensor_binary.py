"""Binary tensor files, written by the libraries that own each format, and `write_tensor`."""

import io
import json
import zipfile
from fractions import Fraction

import ml_dtypes
import numpy as np
import onnx
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes
from safetensors.numpy import save_file

import exact
from exact import ExactError, LimitError
from exact.files.tensors import read_tensor, tensor_names, write_tensor

X = np.arange(-3, 3, dtype=np.float32).reshape(2, 3) / 4


def same(a, b):
    return (a.dtype, a.shape, a.tobytes()) == (b.dtype, b.shape, b.tobytes())


def every_value(name):
    size = np.dtype(name).itemsize
    return np.arange(256**size).astype(f"u{size}").view(name)


def npy_header(shape):
    buffer = io.BytesIO()
    np.lib.format.write_array_header_1_0(buffer, {"descr": "<f4", "fortran_order": False, "shape": shape})
    return buffer.getvalue()


def safetensors_bytes(entry, data):
    header = json.dumps({"x": {**entry, "data_offsets": [0, len(data)]}}).encode()
    return len(header).to_bytes(8, "little") + header + data


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_npy_is_mapped_and_cannot_be_changed():
    np.save("x.npy", X)
    values = read_tensor("x.npy")
    assert same(values, X) and type(values) is np.ndarray
    assert isinstance(values.base, np.memmap) and not values.flags.writeable


@pytest.mark.parametrize("values", [X.T, X.astype(">f8"), X > 0, X[:0], np.array(2**63 + 1, np.uint64)])
def test_npy_layouts(values):
    np.save("x.npy", values)
    assert same(read_tensor("x.npy"), values.astype(values.dtype.newbyteorder("=")))


def test_narrow_floats_in_npy():
    np.save("x.npy", every_value("bfloat16"))
    assert same(read_tensor("x.npy"), every_value("bfloat16"))
    np.save("y.npy", every_value("float8_e4m3fn"))
    assert same(read_tensor("y.npy", format="float8_e4m3fn"), every_value("float8_e4m3fn"))
    with pytest.raises(ExactError, match="which 8-bit format"):
        read_tensor("y.npy")


@pytest.mark.parametrize("name", ["bfloat16", "float16", "float8_e4m3fn", "float8_e5m2"])
def test_every_bit_pattern_arrives_from_onnx_and_pytorch(name):
    values = every_value(name)
    onnx.save_tensor(onnx.numpy_helper.from_array(values), "x.pb")
    assert same(read_tensor("x.pb"), values)
    torch = pytest.importorskip("torch")
    from safetensors.torch import save_file

    tensor = torch.from_numpy(values.view(f"i{values.itemsize}")).view(getattr(torch, name))
    save_file({"x": tensor}, "x.safetensors")
    torch.save(tensor, "x.pt")
    assert same(read_tensor("x.safetensors"), values) and same(read_tensor("x.pt"), values)


def test_packed_four_bit_floats(tmp_path):
    (tmp_path / "x.safetensors").write_bytes(safetensors_bytes({"dtype": "F4", "shape": [4]}, b"\x21\xf7"))
    assert read_tensor("x.safetensors").astype(float).tolist() == [0.5, 1, 6, -6]


@pytest.mark.parametrize("path", ["x.npz", "x.safetensors"])
def test_names(path):
    tensors = {"a": X, "b:0": X + 1}
    np.savez_compressed(path, **tensors) if path == "x.npz" else save_file(tensors, path)
    assert tensor_names(path) == ["a", "b:0"]
    assert same(read_tensor(path, "a"), X) and same(read_tensor(f"{path}:b:0"), X + 1)
    with pytest.raises(ExactError, match=f"pick one, as in {path}:a"):
        read_tensor(path)
    with pytest.raises(ExactError, match="no tensor 'c'"):
        read_tensor(path, "c")


@pytest.mark.parametrize("ending", [".npy", ".npz", ".safetensors", ".pb"])
def test_a_file_cut_anywhere_is_refused(tmp_path, ending):
    np.save("x.npy", X)
    np.savez("x.npz", x=X)
    save_file({"x": X}, "x.safetensors")
    onnx.save_tensor(onnx.numpy_helper.from_array(X), "x.pb")
    whole = (tmp_path / f"x{ending}").read_bytes()
    for length in range(0, len(whole), 3):
        (tmp_path / f"cut{ending}").write_bytes(whole[:length])
        with pytest.raises(ExactError, match=f"^cut{ending}"):
            read_tensor(f"cut{ending}")


@pytest.mark.parametrize("shape", [(10**6, 10**6), (0, 10**15)])
def test_a_huge_declared_shape_is_refused_before_any_allocation(tmp_path, shape):
    (tmp_path / "x.npy").write_bytes(npy_header(shape))
    with zipfile.ZipFile("x.npz", "w") as archive:
        archive.writestr("x.npy", npy_header(shape))
    onnx.save_tensor(onnx.TensorProto(dims=shape, data_type=1), "x.pb")
    for path in ("x.npy", "x.npz", "x.pb"):
        with pytest.raises(LimitError, match="limit"):
            read_tensor(path)
    (tmp_path / "x.safetensors").write_bytes(safetensors_bytes({"dtype": "F32", "shape": shape}, b""))
    with pytest.raises(ExactError):
        read_tensor("x.safetensors")


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (np.array([{}]), "never loaded"),
        (X * 1j, "complex"),
        (np.array(["1"]), "not real"),
        (np.zeros(1, "f4,f4"), "not real"),
    ],
)
def test_only_real_numbers(values, message):
    np.save("x.npy", values)
    with pytest.raises(ExactError, match=message):
        read_tensor("x.npy")


def test_wrong_paths(tmp_path):
    (tmp_path / "d.csv").mkdir()
    (tmp_path / "x.xlsx").touch()
    (tmp_path / "x.safetensors").write_text("version https://git-lfs.github.com/spec/v1\n")
    messages = {"no.npy": "No such file", "d.csv": "cannot read", "x.xlsx": "ending", "x.safetensors": "LFS"}
    for path, message in messages.items():
        with pytest.raises(ExactError, match=message):
            read_tensor(path)


@given(st.data(), array_shapes(min_dims=0, max_side=3), st.sampled_from([".csv", ".json"]))
def test_exact_arrays_read_back_whole(tmp_path_factory, data, shape, ending):
    numbers = st.fractions() | st.integers(0, 2) | st.decimals(-9, 9, places=3) | st.floats(-1, 1)
    size = int(np.prod(shape))
    values = exact.array(data.draw(st.lists(numbers, min_size=size, max_size=size))).reshape(shape)
    path = tmp_path_factory.getbasetemp() / f"written{ending}"
    write_tensor(path, values)
    assert read_tensor(path).tolist() == values.tolist()


def test_what_is_written(tmp_path):
    write_tensor("x.csv", exact.array([["3/4", "-1/3"], ["1e-3", 20]]))
    assert (tmp_path / "x.csv").read_text() == "0.75,-1/3\n0.001,20\n"
    for values in ([[0, 1], [0.5, 1.5]], [[1, "1/3"], [Fraction(1, 3**10_000), 2]], np.zeros((0, 3))):
        write_tensor("x.csv", exact.array(values))
        assert read_tensor("x.csv").shape == np.shape(values) and (read_tensor("x.csv") == values).all()


def test_floats_read_back_bit_for_bit():
    values = np.array([0.1, -0.0, np.inf, np.nan, 1e-40], np.float32)
    for ending in (".npy", ".safetensors", ".csv", ".json"):
        write_tensor(f"x{ending}", values)
        assert same(read_tensor(f"x{ending}", format="float32"), values)
    write_tensor("x.csv", values[:1])
    assert read_tensor("x.csv").item() == Fraction(float(values[0]))
    for dtype in (ml_dtypes.bfloat16, ml_dtypes.float8_e5m2):
        write_tensor("x.safetensors", X.astype(dtype).T)
        write_tensor("x.npy", X.astype(dtype))
        assert same(read_tensor("x.safetensors"), X.astype(dtype).T) and same(np.load("x.npy"), X)


def test_writing_never_rounds(tmp_path):
    with pytest.raises(ExactError, match="cannot hold exact values"):
        write_tensor("x.npy", exact.array(["1/3"]))
    with pytest.raises(ExactError, match="irrational"):
        write_tensor("x.csv", exact.Enclosure(exact.array([1]), exact.array([2])))
    assert not list(tmp_path.iterdir())
