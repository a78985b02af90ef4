"""Saved networks lose nothing, and exports round once."""

import json
from fractions import Fraction

import numpy as np
import pytest
from safetensors.numpy import load_file

import exact
from exact import ExactError, Layer, Net
from exact.files.tensors import read_tensor
from exact.rational import rationals
from tests.files.onnx.sketch import model, normal, runtime


def chain():
    return Net([Layer([["1/3", "0.1"], [2.5, "1e-300"]], [0.1, 7]), "leaky_relu", Layer([["1e-5000", -1]])])


def normalised():
    body = "h = MatMul(x, w) g = BatchNormalization(h, c, c, c, c) y = ArgMax<axis=1>(g)"
    return exact.load(model("float[N,3] x", body, outputs="g y", w=(3, 2), c=(2,)))


def test_json_keeps_every_value(tmp_path):
    exact.save(chain(), tmp_path / "net.json")
    again = exact.load(tmp_path / "net.json")
    assert again.graph.nodes == chain().graph.nodes
    assert again.to_flat().tolist() == chain().to_flat().tolist()


def test_an_irrational_collapse_is_saved_whole(tmp_path):
    flat = normalised().flatten()
    exact.save(flat, tmp_path / "net.json")
    again = exact.load(tmp_path / "net.json")
    assert again.graph.nodes == flat.graph.nodes and again.graph.types == flat.graph.types
    weights = again.layers[0].weights
    weights.refine(500)
    assert (weights.upper - weights.lower < 2.0**-400).all()
    with pytest.raises(ExactError, match="not rational"):
        exact.save(Layer(rationals.apply("sqrt", [[2]])), tmp_path / "root.json")


@pytest.mark.parametrize("ending", [".onnx", ".safetensors"])
def test_an_export_rounds_once(ending, tmp_path):
    weight = 1 + Fraction(1, 2**11) + Fraction(1, 2**80)  # by way of float64 it would become 1
    written = exact.save(Layer([[weight]]), tmp_path / f"net{ending}", "float16")
    for net in (written, exact.load(tmp_path / f"net{ending}")):
        assert net.layers[0].weights.item() == 1 + Fraction(1, 2**10)


def test_other_programs_read_the_exports(tmp_path):
    flat, x = normalised().flatten(), normal(5, 3)
    want = exact.save(flat, tmp_path / "net.onnx").forward(x)
    scores, best = runtime(tmp_path / "net.onnx", x=x)
    assert np.allclose(scores, want["g"].round("float32"), atol=1e-6) and (best == want["y"]).all()
    exact.save(flat, tmp_path / "net.safetensors")
    assert (
        load_file(tmp_path / "net.safetensors")["h.weight"] == flat.layers[0].weights.round("float32")
    ).all()
    pytest.importorskip("onnxruntime", "1.24", reason="Swish needs opset 24")
    exact.save(Net([Layer(normal(4, 3)), "silu", Layer(normal(2, 4)), "softmax"]), tmp_path / "chain.onnx")
    want = exact.load(tmp_path / "chain.onnx").forward(x).round("float32")
    assert np.allclose(runtime(tmp_path / "chain.onnx", input=x)[0], want, atol=1e-6)


@pytest.mark.parametrize(
    ("name", "format", "message"),
    [
        ("net.onnx", "float16", "overflows float16"),
        ("net.onnx", "tf32", "ONNX does not compute in tf32"),
        ("net.safetensors", "tf32", "safetensors has no tf32"),
        ("net.json", "float32", "rounds nothing"),
        ("net.pt", None, "the ending picks the form"),
    ],
)
def test_a_refused_save_writes_nothing(name, format, message, tmp_path):
    with pytest.raises(ExactError, match=message):
        exact.save(Layer([[1e6]]), tmp_path / name, format)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda saved: saved.update(version=3), "format 3.*upgrade"),
        (lambda saved: saved.update(format="other"), "not a saved network"),
        (lambda saved: saved.pop("nodes"), "'nodes' is missing"),
        (lambda saved: saved["nodes"][1].update(op="Det"), "unsupported operators: Det"),
        (lambda saved: saved["nodes"].reverse(), "which nothing makes"),
        (lambda saved: saved["constants"][0].update(shape=[9, 9]), "damaged"),
        (lambda saved: saved["constants"][0].update(shape=[4]), "must be a matrix"),
        (lambda saved: saved["constants"][0]["values"].__setitem__(0, "1e999999999"), "limit"),
        (lambda saved: saved["inputs"][0].update(shape=[10**12]), "limit"),
    ],
)
def test_a_damaged_network_is_refused(damage, message, tmp_path):
    path = tmp_path / "net.json"
    exact.save(chain(), path)
    damage(saved := json.loads(path.read_text()))
    path.write_text(json.dumps(saved))
    with pytest.raises(ExactError, match=f"net.json: .*{message}"):
        exact.load(path)


def test_load_says_what_it_takes(tmp_path):
    exact.save(chain(), tmp_path / "net.json")
    for source, options, message in [
        (tmp_path / "none.onnx", {}, "cannot read"),
        (tmp_path / "model.h5", {}, "a model is expected here"),
        ([[1]], {}, "cannot load a list"),
        (tmp_path / "net.json", {"activations": "relu"}, "activations does not apply"),
    ]:
        with pytest.raises(ExactError, match=message):
            exact.load(source, **options)


@pytest.mark.parametrize("name", ["m.onnx", "m.nnet", "m.pt", "x.npy", "x.csv"])
def test_a_pointer_in_place_of_any_file_is_named(tmp_path, name):
    (tmp_path / name).write_text("version https://git-lfs.github.com/spec/v1\noid sha256:ab\nsize 12\n")
    with pytest.raises(exact.ExactError, match="git lfs pull"):
        (exact.load if name[0] == "m" else read_tensor)(tmp_path / name)
