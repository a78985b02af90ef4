"""A large weight file loads into little more memory than its own bytes, with every value as it is stored."""

import tracemalloc

import numpy as np
import onnx
import pytest
from ml_dtypes import bfloat16
from onnx import helper, numpy_helper
from safetensors.numpy import save_file

import exact
from exact.files.onnx import wire
from exact.files.parts import with_parts

W = np.random.default_rng(0).normal(size=(600, 1000))
FORMS = ["m.safetensors", "m.npz", "m.onnx", "external.onnx"]


@pytest.fixture(autouse=True)
def small_tiles(monkeypatch):
    monkeypatch.setattr("exact.threads.TILE", 2**13)


def product(w):
    kind = helper.np_dtype_to_tensor_dtype(w.dtype)
    x, y = (helper.make_tensor_value_info(*each) for each in (("x", kind, [None, 1000]), ("y", kind, None)))
    node = helper.make_node("MatMul", ["x", "w"], ["y"])
    return helper.make_model(helper.make_graph([node], "g", [x], [y], [numpy_helper.from_array(w.T, "w")]))


def saved(path, w):
    if path.suffix == ".onnx":
        onnx.save(product(w), path, save_as_external_data=path.stem == "external", location="data")
    else:
        np.savez(path, weight=w) if path.suffix == ".npz" else save_file({"weight": w}, path)
    return path


@pytest.mark.parametrize("dtype", [bfloat16, np.float16, np.float32])
@pytest.mark.parametrize("name", FORMS)
def test_the_weights_are_held_once_and_apart_from_the_file(name, dtype, tmp_path):
    path = saved(tmp_path / name, w := W.astype(dtype))
    exact.load(path)  # for the imports
    tracemalloc.start()
    net = exact.load(path)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert w.nbytes <= peak < w.nbytes + 580_000  # an .npz takes two buffers of 256 KiB
    for file in with_parts(path):
        file.write_bytes(bytes(file.stat().st_size))
    held = net.layers[0].weights
    assert held.stored == dtype and (held.floats == w).all()


@pytest.mark.parametrize("name", FORMS)
def test_a_nan_in_the_last_tile_is_refused(name, tmp_path):
    w = W.astype(bfloat16)
    w[-1, -1] = np.nan
    with pytest.raises(exact.ExactError, match=r"at \[.*999.*\]: nan"):
        exact.load(saved(tmp_path / name, w))


def test_a_matrix_that_stays_narrow_acts_as_any_other(tmp_path):
    w, x = W.astype(np.float16), W[:2].astype(np.float16)
    net, plain = exact.load(saved(tmp_path / "m.npz", w)), exact.Net([exact.Layer(w)])
    assert (net.forward(x) == plain.forward(x)).all()
    for floats in map(exact.Floats.parse, ("bfloat16", "float32,weights=nvfp4")):
        assert (net.forward(x, floats) == plain.forward(x, floats)).all()
    drawn = net.stored(exact.Floats("bfloat16", rounding="stochastic"))
    assert (drawn.forward(x) == drawn.forward(x)).all()
    exact.save(net, tmp_path / "again.safetensors")
    assert (exact.load(tmp_path / "again.safetensors").layers[0].weights == w).all()


def test_a_large_model_parses_as_protobuf_parses_it(tmp_path):
    """Through a link too, as a model in a download cache is."""
    model = product(W.astype(np.float32))
    model.graph.initializer.extend(numpy_helper.from_array(np.arange(n), f"unused{n}") for n in (3, 10**4))
    content = model.SerializeToString() + b"\xfd\x7f\x01\x02\x03\x04"  # an unknown field of 32 bits
    (tmp_path / "blob").write_bytes(content)
    (path := tmp_path / "m.onnx").symlink_to("blob")
    assert (exact.load(path).layers[0].weights == W.astype(np.float32)).all()
    parsed = wire.parsed(path)
    assert not parsed.graph.initializer[0].raw_data
    parsed.graph.initializer[0].CopyFrom(model.graph.initializer[0])
    assert parsed == onnx.load_model_from_string(content)
    for length in (10**6, len(content) - 1):
        path.write_bytes(content[:length])
        with pytest.raises(exact.ExactError, match="cut short"):
            exact.load(path)
