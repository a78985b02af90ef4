from pathlib import Path

import numpy as np
import pytest

import exact


@pytest.fixture
def files(cli):
    rng = np.random.default_rng(0)
    x, w, b = (rng.normal(size=shape).astype(np.float32) for shape in ((8, 40), (20, 40), 20))
    exact.save(exact.Layer(w, b), "m.onnx")
    for name, values in {"x": x, "good": x @ w.T + b, "bad": x @ w.T}.items():
        np.save(f"{name}.npy", values)
    np.savetxt("good.csv", x @ w.T + b, delimiter=",")
    np.savetxt("short.csv", x @ w.T + b, "%.4f", delimiter=",")
    np.save("odd.npy", (x @ w.T + b) * np.float32(1 + 2**-20))


@pytest.mark.parametrize(
    ("arguments", "code", "text"),
    [
        ("x.npy good.npy", 0, "Rounding"),
        ("--inputs x.npy --observed bad.npy", 1, "missing bias"),
        ("x.npy odd.npy", 3, "Suspect"),
        ("x.npy good.npy bad.npy", 1, "The observed result is closer"),
        ("x.npy good.npy --atol 100", 0, "Zeros would pass"),
        ("x.npy good.csv --format float32", 0, "Assumed: float32"),
        ("x.npy short.csv --format float32", 3, "too few digits"),
        ("x.npy good.csv", 2, "--format"),
        ("x.npy x.npy", 2, "has shape"),
        ("x.npy missing.npy", 2, "missing.npy"),
        ("x.npy --layer fc", 2, "--layer needs"),
        ("", 2, "give the model's inputs"),
        ("x.npy x.npy x.npy good.npy", 2, "give --inputs before each"),
    ],
)
def test_verdicts_and_exit_codes(cli, files, arguments, code, text):
    result = cli("check", "m.onnx", *arguments.split())
    assert (result.exit_code, text in " ".join(result.output.split())) == (code, True)


def test_a_widened_result_holds_once_its_format_is_declared(cli, files):
    np.save("wide.npy", np.load("good.npy").astype(np.float64))
    result = cli("check", "m.onnx", "x.npy", "wide.npy")
    assert result.exit_code == 1 and "float32 result" in result.stdout
    assert cli("check", "m.onnx", "x.npy", "wide.npy", "--format", "float32").exit_code == 0


def test_layer_by_layer(cli, files):
    pytest.importorskip("onnxruntime")
    result = cli("check", "m.onnx", "x.npy", "-o", "r.json")
    assert result.exit_code == 0 and "1 layer checked" in result.output
    assert "1 layer checked" in cli("show", "r.json").output


def test_every_form_is_saved_and_json_comes_back(cli, files):
    forms = [word for ending in ("json", "html", "md", "xml") for word in ("-o", f"r.{ending}")]
    assert cli("check", "m.onnx", "x.npy", "bad.npy", "good.npy", *forms).exit_code == 1
    shown = cli("show", "r.json")
    assert shown.exit_code == 1 and "missing bias" in shown.output


REFERENCE = """
from scales import SCALE


def attention(q, k, v, scale=SCALE):
    return (q @ k.mT * scale).softmax(-1) @ v


class Port: ...
"""


def test_a_function_is_checked_from_files(cli):
    torch = pytest.importorskip("torch")
    from safetensors.torch import save_file

    Path("ref.py").write_text(REFERENCE)
    Path("scales.py").write_text("SCALE = 0.25")
    q, k, v = (x.clone() for x in torch.randn(3, 12, 16, generator=torch.Generator().manual_seed(0)))
    save_file({"v": v, "q": q, "k": k}, "args.safetensors")
    for name, scale in ("honest", 0.25), ("faulty", 0.3):
        out = torch.nn.functional.scaled_dot_product_attention(q, k, v, scale=scale)
        save_file({"out": out}, f"{name}.safetensors")
    assert (
        cli("check", "ref.py:attention", "args.safetensors", "honest.safetensors", "-o", "r.md").exit_code
        == 0
    )
    assert "ref.py" in Path("r.md").read_text().split("sha256sum")[1]
    each = [word for name in "qkv" for word in ("--inputs", f"args.safetensors:{name}")]
    assert cli("check", "ref.py:attention", *each, "honest.safetensors").exit_code == 0
    assert cli("check", "ref.py:attention", "args.safetensors", "faulty.safetensors").exit_code == 1
    torch.save((q, k, v), "args.pt")
    np.savez("args.npz", q, k, v)
    for saved in "args.pt", "args.npz":
        assert cli("check", "ref.py::attention", saved, "honest.safetensors").exit_code == 0
    np.savez("swapped.npz", k, q, v)
    assert cli("check", "ref.py:attention", "swapped.npz", "honest.safetensors").exit_code == 1
    assert "export the model to ONNX" in cli("report", "ref.py:attention").output
    for model, inputs, message in [
        ("ref.py", "args.safetensors", "name the function"),
        ("ref.py:flash", "args.safetensors", "has no function 'flash'"),
        ("ref.py:attention", "honest.safetensors", "takes q, k, v, scale, and got honest.safetensors"),
        ("ref.py:Port", "args.safetensors", "is a class; name an instance"),
    ]:
        result = cli("check", model, inputs, "honest.safetensors")
        assert result.exit_code == 2 and message in result.output


PORTS = """
import torch

torch.manual_seed(0)
original = torch.nn.Sequential(torch.nn.Linear(40, 20), torch.nn.SiLU())
port = torch.nn.Sequential(original[0], torch.nn.GELU())
"""


def test_a_port_against_its_reference(cli, files):
    pytest.importorskip("torch")
    pytest.importorskip("onnxruntime")
    Path("ports.py").write_text(PORTS)
    result = cli("check", "ports.py:port", "x.npy", "--reference", "ports.py:original", "-o", "r.md")
    assert result.exit_code == 1 and "off is 1. No order of operations" in " ".join(result.output.split())
    assert cli("check", "m.onnx", "x.npy", "--reference", "m.onnx").exit_code == 0
    assert cli("check", "m.onnx", "x.npy", "good.npy", "--reference", "m.onnx").exit_code == 2
    np.savez("dump.npz", **{"0": np.load("good.npy")})
    assert "off is 0." in " ".join(cli("check", "ports.py:original", "x.npy", "dump.npz").output.split())


def test_values_dumped_by_node(cli, files):
    pytest.importorskip("onnxruntime")
    layer = exact.load("m.onnx").layers[0]
    net = exact.save(exact.Net([layer, "relu"]), "deep.onnx")
    for name, code in ("good", 0), ("bad", 1):
        np.savez("dump.npz", **{net.graph.nodes[0].outputs[0]: np.load(f"{name}.npy")})
        result = cli("check", "deep.onnx", "x.npy", "dump.npz")
        assert result.exit_code == code and "1 layer checked" in result.output


def test_the_absolute_error_comes_before_the_ulps_and_the_scaled_figure():
    text = " ".join(str(exact.check(exact.Layer([[1, 1]]), np.float32([1, 2]), np.float32([3.25]))).split())
    assert "is off by 0.25 (1,048,576 ulps)." in text and "+0.25; +1,048,576 ulps; 1,398,101 u·Σ|w·x|" in text
