"""Tasks that no other tool does, through Python and through the command, each small and large. A
transformer is a stack of PyTorch's encoder layers, 64 wide on 16 tokens (small) or 512 wide on 128 (large).
Its port has another epsilon in its last LayerNorm. Every verdict is asserted."""

import warnings
from copy import deepcopy
from functools import partial

import numpy as np
import torch
from safetensors.torch import save_file
from torch import nn

import exact
from tests.benchmarks.harness import Case, command, data, scratch
from tests.verify.certify.acasxu import files

CODE = """
import torch, exact

def attention(q, k, v):
    scores = q @ k.mT * q.shape[-1] ** -0.5
    future = torch.ones(scores.shape[-2:], dtype=torch.bool).triu(1)
    return scores.masked_fill(future, -torch.inf).softmax(-1) @ v

def norm(x):
    return torch.nn.functional.layer_norm(x, x.shape[-1:])

def norm_backward(x, dy):
    r = torch.rsqrt(x.var(-1, correction=0, keepdim=True) + 1e-5)
    h = (x - x.mean(-1, keepdim=True)) * r
    return r * (dy - dy.mean(-1, keepdim=True) - h * (dy * h).mean(-1, keepdim=True))

@exact.theorem
def backward(n=4):
    return exact.prove(exact.gradient(norm), norm_backward, {"x": (2, n), "dy": (2, n)})
"""


def asserting(function, *args, **options):
    def run():
        assert function(*args, **options)

    return run


def kernels(code, size, shape):
    args = dict(zip("qkv", torch.randn(3, *shape), strict=True))
    y = nn.functional.scaled_dot_product_attention(*args.values(), is_causal=True)
    save_file({name: x.clone() for name, x in args.items()}, scratch() / "args.safetensors")
    np.save(scratch() / "y.npy", y.numpy())
    name = f"causal attention, {'×'.join(map(str, shape))}"
    yield Case(f"`check`, {name}", asserting(exact.check, code["attention"], args, y), main=size == "small")
    job = command("check", "kernel.py:attention", "args.safetensors", "y.npy")
    yield Case(f"`exact check`, {name}", job, main=size == "small")


def transformers(size, width, tokens, depth):
    def layer():
        return nn.TransformerEncoderLayer(width, 4, 4 * width, 0, "gelu", batch_first=True)

    model, x = nn.Sequential(*(layer() for _ in range(depth))).eval(), torch.randn(1, tokens, width)
    port, name, main = deepcopy(model), f"{size} transformer of {depth} layers", size == "large"
    port[-1].norm2.eps = 1e-3

    def finds_the_norm():
        assert exact.check(port, x, reference=model).first == f"{depth - 1}.norm2"

    yield Case(f"`load`, {name}", partial(exact.load, model, example=x), main=main)
    yield Case(f"`check` of every operator, {name}", asserting(exact.check, model, x), main=main)
    yield Case(f"`check` of a port, {name}", finds_the_norm, main=main)
    with warnings.catch_warnings(action="ignore"):
        for module, path in (model, "model.onnx"), (port, "port.onnx"):
            torch.onnx.export(module, (x,), scratch() / path, dynamo=False)
    np.save(scratch() / "x.npy", x.numpy())
    yield Case(f"`exact check` of every node, {name}", command("check", "model.onnx", "x.npy"), main=main)
    job = command("check", "port.onnx", "x.npy", "--reference", "model.onnx", code=1)
    yield Case(f"`exact check` of a port, {name}", job, main=main)


def quantizers(shape):
    x, name = np.random.default_rng(0).standard_normal(shape, np.float32), "×".join(map(str, shape))
    y = (scheme := exact.Scheme("nvfp4")).quantize(x).round("float32")
    np.save(scratch() / "x.npy", x)
    np.save(scratch() / "y.npy", y)
    yield Case(
        f"`check` of an NVFP4 quantizer, {name}", asserting(exact.check, scheme, x, y), main=x.size > 1e6
    )
    yield Case(f"`exact check nvfp4`, {name}", command("check", "nvfp4", "x.npy", "y.npy"))


def boxes(folder):
    model, prop = files(folder, 3, 2)
    yield Case(
        "`certify` in float32, ACAS Xu 1_2, property 3", asserting(exact.certify, model, prop, "float32")
    )
    job = command("certify", model, prop, "--floats", "float32")
    yield Case("`exact certify` in float32, ACAS Xu 1_2, property 3", job, main=True)


def cases():
    torch.manual_seed(0)
    (scratch() / "kernel.py").write_text(CODE)
    exec(compile(CODE, scratch() / "kernel.py", "exec"), code := {})
    yield from kernels(code, "small", (1, 2, 32, 16))
    yield from kernels(code, "large", (2, 12, 700, 80))
    yield from transformers("small", 64, 16, 2)
    yield from transformers("large", 512, 128, 6)
    for n in 4, 24:
        yield Case(f"`prove` LayerNorm's backward formula, 2×{n}", asserting(code["backward"], n), main=n > 4)
    yield Case("`exact prove`, the same at 2×4", command("prove", "kernel.py"), main=True)
    yield from quantizers((8, 64))
    yield from quantizers((3000, 2048))
    yield Case("`exact sweep softmax`", command("sweep", "softmax", "--floats", "bfloat16"))
    if folder := data():
        yield from boxes(folder)
