import json
import tracemalloc

import numpy as np
import pytest
from safetensors.numpy import save_file

from exact import ExactError, load
from exact.files.parts import with_parts
from exact.files.state_dict import read_state_dict

RNG = np.random.default_rng(0)


def dense(name, n, m, words=("weight", "bias")):
    """Small integers, so that NumPy's own result is exact."""
    return {f"{name}.{words[0]}": whole(m, n), f"{name}.{words[1]}": whole(m)}


def whole(*shape):
    return RNG.integers(-3, 4, shape).astype(np.float64)


def run(tensors, names, x):
    for i, name in enumerate(names):
        x = (np.maximum(x, 0) if i else x) @ tensors[f"{name}.weight"].T + tensors[f"{name}.bias"]
    return x.tolist()


@pytest.fixture(params=[".safetensors", ".npz"])
def read(request, tmp_path):
    def read(tensors, *args, **options):
        path = tmp_path / f"m{request.param}"
        np.savez(path, **tensors) if request.param == ".npz" else save_file(tensors, path)
        return read_state_dict(path, *args, **options)

    return read


def test_numbers_in_names_give_the_order(read):
    tensors, x = dense("net.10", 3, 3) | dense("net.2", 3, 3) | dense("net.0", 3, 3), whole(4, 3)
    net = read(tensors, "relu")
    assert net.forward(x).tolist() == run(tensors, ["net.0", "net.2", "net.10"], x)
    assert [node.name for node in net.graph.nodes if node.op == "Dense"] == ["net.0", "net.2", "net.10"]


def test_shapes_give_the_order_where_only_one_fits(read):
    tensors, x = dense("head", 4, 2) | dense("middle", 4, 4) | dense("stem", 3, 4), whole(4, 3)
    assert read(tensors, "relu").forward(x).tolist() == run(tensors, ["stem", "middle", "head"], x)


def test_an_open_order_is_asked_for(read):
    tensors, x = dense("decode", 2, 5) | dense("encode", 5, 2), whole(4, 5)
    with pytest.raises(ExactError, match="settle the order"):
        read(tensors, "relu")
    assert read(tensors, "relu", "encode, decode").forward(x).tolist() == run(
        tensors, ["encode", "decode"], x
    )
    with pytest.raises(ExactError, match="fc1 gives 4 values but fc2 takes 5"):
        read(dense("fc1", 3, 4) | dense("fc2", 5, 3), "relu")


def test_activations_are_asked_for(read):
    tensors = dense("0", 2, 3) | dense("1", 3, 4) | dense("2", 4, 2)

    def between(activations):
        return " ".join(node.op for node in read(tensors, activations).graph.nodes)

    assert between("none") == "Dense Dense Dense"
    assert between("ReLU,none") == "Dense Relu Dense Dense"
    assert between(["relu", "tanh", "softmax"]) == "Dense Relu Dense Tanh Dense Softmax"
    for activations, message in [
        (None, "stores no activations"),
        ("rleu", "no activation"),
        (["relu"] * 4, "do not fit"),
    ]:
        with pytest.raises(ExactError, match=message):
            between(activations)


def test_orientation_from_a_name_or_a_bias(read):
    w, b, x = whole(3, 3), whole(3), whole(2, 3)
    assert read({"d/kernel:0": w, "d/bias:0": b}).forward(x).tolist() == (x @ w + b).tolist()
    first, zero = whole(2, 3), np.zeros((1, 3))
    net = read({"W1": first, "b1": zero, "W2": w, "b2": b}, "none")
    assert net.forward(x[:, :2]).tolist() == (x[:, :2] @ first @ w + b).tolist()
    with pytest.raises(ExactError, match="nothing says whether W1"):
        read({"W1": w, "b1": b})
    with pytest.raises(ExactError, match="does not fit"):
        read({"a.weight": w, "a.bias": whole(4)})


def test_a_file_that_breaks_pytorchs_convention_is_not_trusted(read):
    w, b, x = whole(3, 3), whole(3), whole(2, 3)
    gpt2 = {"c_attn.weight": whole(3, 9), "c_attn.bias": whole(9), "c_proj.weight": w, "c_proj.bias": b}
    assert read(gpt2, layer="c_attn").input_shape == (3,)
    with pytest.raises(ExactError, match="--layer c_proj:out-in or"):
        read(gpt2, layer="c_proj")
    assert read(gpt2, layer="c_proj:in-out").forward(x).tolist() == (x @ w + b).tolist()


def test_no_tensor_is_dropped_silently(read):
    norm = {"bn.weight": whole(3), "bn.bias": whole(3), "bn.running_mean": whole(3)}
    with pytest.raises(ExactError, match=r"no dense layer \(bn\."):
        read(dense("fc", 2, 3) | norm)
    assert read(dense("fc", 2, 3) | norm, layer="fc.weight").input_shape == (2,)
    with pytest.raises(ExactError, match=r"also has fc\.weight_scale"):
        read(dense("fc", 2, 3) | {"fc.weight_scale": whole(1)}, layer="fc")
    with pytest.raises(ExactError, match=r"also has fc\.lora_A\.weight"):
        read(dense("fc", 2, 3) | {"fc.lora_A.weight": whole(1, 2)}, layer="fc")
    with pytest.raises(ExactError, match="not a dense layer"):
        read({"conv.weight": whole(2, 1, 3, 3)}, layer="conv")
    with pytest.raises(ExactError, match=r"fc\.weight: at \[0, 1\]: nan"):
        read({"fc.weight": np.array([[1, np.nan]])})


def test_one_layer_is_read_without_the_rest(read, tmp_path):
    read(dense("small", 2, 2) | dense("large", 1000, 1000), layer="small")
    tracemalloc.start()
    read_state_dict(next(tmp_path.iterdir()), layer="small")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1_000_000


def test_a_sharded_checkpoint_needs_only_the_layers_shard(tmp_path):
    tensors, x = dense("a", 3, 3), whole(2, 3)
    save_file(tensors, tmp_path / "1.safetensors")
    homes = dict.fromkeys(tensors, "1.safetensors") | dict.fromkeys(dense("b", 3, 3), "2.safetensors")
    index = tmp_path / "model.safetensors.index.json"
    index.write_text(json.dumps({"weight_map": homes}))
    assert read_state_dict(index, layer="a").forward(x).tolist() == run(tensors, ["a"], x)
    with pytest.raises(ExactError, match=r"2\.safetensors: cannot read"):
        read_state_dict(index, layer="b")


@pytest.mark.parametrize("ending", [".safetensors", ".bin"])
def test_a_shard_stands_for_its_whole_checkpoint(tmp_path, ending):
    tensors, x = dense("0", 3, 3) | dense("2", 3, 2), whole(4, 3)
    first, second = (tmp_path / f"model-0000{i}-of-00002{ending}" for i in (1, 2))
    homes = dict.fromkeys(tensors, second.name) | {"0.weight": first.name}
    for shard in (first, second):
        part = {name: values for name, values in tensors.items() if homes[name] == shard.name}
        if ending == ".bin":
            torch = pytest.importorskip("torch")
            torch.save({name: torch.tensor(values) for name, values in part.items()}, shard)
        else:
            save_file(part, shard)
    for layer in (None, "0"):
        with pytest.raises(ExactError, match="one shard of 2"):
            load(first, layer=layer)
    (index := tmp_path / f"model{ending}.index.json").write_text(json.dumps({"weight_map": homes}))
    assert load(first, activations="relu").forward(x).tolist() == run(tensors, ["0", "2"], x)
    assert load(first, layer="0").forward(x).tolist() == run(tensors, ["0"], x)
    assert with_parts(first) == [first, index, second]
    save_file(dense("other", 3, 5), tmp_path / "other.safetensors")
    assert load(tmp_path / "other.safetensors").forward(x).shape == (4, 5)


@pytest.mark.parametrize("where", ["file", "shard", "index"])
def test_a_tensor_that_safetensors_left_out_is_missed(tmp_path, where):
    tensors, x = dense("0", 3, 3) | {"2.bias": whole(3), "4.weight": whole(3, 3)}, whole(2, 3)
    aliases, path = {"2.weight": "0.weight", "4.bias": "0.bias"}, tmp_path / "m.safetensors"
    save_file(tensors, path, {"format": "pt"} | ({} if where == "index" else aliases))
    if where != "file":
        index = {
            "metadata": aliases if where == "index" else {},
            "weight_map": dict.fromkeys(tensors, path.name),
        }
        (path := tmp_path / "m.safetensors.index.json").write_text(json.dumps(index))
    for layer in (None, "2", "4"):
        with pytest.raises(ExactError, match=r"left out because it shared memory with 0\."):
            read_state_dict(path, "relu", layer)
    assert read_state_dict(path, layer="0").forward(x).tolist() == run(tensors, ["0"], x)


@pytest.mark.parametrize(
    ("weight", "extra"),
    [
        ("weight", "weight_scale"),
        ("weight", "SCB"),
        ("weight", "lora_A.weight"),
        ("kernel", "scale"),
        ("W", "scale"),
        ("W1", "W1_s"),
        ("W1", "scale1"),
        ("net.W1", "net.zero_point_1"),
        ("fc_weight", "fc_weight_g"),
        ("fc_weight", "fc_scale"),
        ("d/kernel:0", "d/kernel_scale:0"),
    ],
)
def test_a_scale_is_seen_however_its_layer_is_named(read, weight, extra):
    with pytest.raises(ExactError, match=f"also has {extra}"):
        read({weight: whole(3, 2), extra: whole(1)}, layer=f"{weight}:out-in")


def test_another_layers_scale_is_not_in_the_way(read):
    tensors = {"W1": whole(3, 2), "W10": whole(2, 3), "W10_scale": whole(1), "inputs": whole(4, 2)}
    assert read(tensors, layer="W1:out-in").input_shape == (2,)


def test_pytorch_files(tmp_path):
    torch = pytest.importorskip("torch")
    model = torch.nn.Sequential(torch.nn.Linear(3, 4), torch.nn.ReLU(), torch.nn.Linear(4, 2)).bfloat16()
    tensors, x, path = dense("0", 3, 4) | dense("2", 4, 2), whole(5, 3), tmp_path / "m.pt"
    model.load_state_dict({name: torch.tensor(values) for name, values in tensors.items()})
    optimizer = {"state": {0: {"exp_avg": torch.zeros(4, 3)}}}
    for saved, zipped in [
        (model.state_dict(), False),
        ({"model": model.state_dict(), "optimizer": optimizer, "epoch": 3}, True),
    ]:
        torch.save(saved, path, _use_new_zipfile_serialization=zipped)
        assert read_state_dict(path, "relu").forward(x).tolist() == run(tensors, ["0", "2"], x)
    path.write_bytes(path.read_bytes()[:200])
    with pytest.raises(ExactError, match="not a whole PyTorch file"):
        read_state_dict(path, "relu")
    torch.save(model, tmp_path / "module.pt")
    with pytest.raises(ExactError, match=r"torch\.save\(model\.state_dict"):
        read_state_dict(tmp_path / "module.pt", "relu")


def test_the_mnist_network_reads_digits(data):
    net = read_state_dict(data / "models" / "mnist_mlp.npz", "relu")
    mnist = np.load(data / "patterns" / "mnist100.npz")
    logits = net.forward(mnist["images"].reshape(100, 784) / 255).round("float64")
    assert (logits.argmax(1) == mnist["labels"]).sum() >= 90
