"""The peer is what a test does today: a float64 reference and `torch.testing.assert_close`. That gives no
bound, cause or exact value, so a verdict may cost 4× as much, a cause 20×, and a whole model 3× its float64
copy. An honest result of modest size is timed to its verdict, before its details are read."""

from contextlib import suppress
from copy import deepcopy
from importlib.util import find_spec

import numpy as np
import torch
from torch import nn

import exact
from tests.benchmarks.harness import Case, Process, command, scratch

PEER, COST = "float64 + assert_close", 1 / 4
SCRIPT = """
import numpy as np, onnx, torch
from onnx.numpy_helper import to_array
stored = sorted(onnx.load("m.onnx").graph.initializer, key=lambda tensor: len(tensor.dims))
b, w = (torch.tensor(to_array(tensor)).double() for tensor in stored)
x, y = (torch.from_numpy(np.load(name)) for name in ("x.npy", "y.npy"))
reference = x.double() @ (w.T if w.shape[1] == x.shape[1] else w) + b
torch.testing.assert_close(y, reference.float(), atol=1e-3, rtol=1e-3)
"""


def compare(observed, reference):
    """An honest result may fail, and a failure takes longer, so the tolerance is one that passes."""
    with suppress(AssertionError):
        torch.testing.assert_close(observed, reference.to(observed.dtype), atol=1.0, rtol=0.1)


def dense(rows, length, outputs, dtype, fault=False):
    x, w, b = (torch.randn(shape).to(dtype) for shape in ((rows, length), (outputs, length), (outputs,)))
    y = nn.functional.linear(x, w, None if fault else b)

    def ours():
        assert exact.check(exact.Layer(w, b), x, y).verdict == ("wrong" if fault else "rounding")

    name = f"{'Faulty' if fault else 'Honest'} {rows}×{length}×{outputs}, {str(dtype).removeprefix('torch.')}"

    def theirs():
        compare(y, nn.functional.linear(x.double(), w.double(), b.double()))

    if rows < 10:  # fixed costs decide, and no user would weigh them against a peer
        return Case(name, ours, main=True, most_seconds=1e-3)
    return Case(name, ours, PEER, theirs, COST, main=rows == 512 and dtype == torch.float32)


def module(name, model, shape):
    x = torch.randn(shape)
    y, wide = model.requires_grad_(False)(x), deepcopy(model).double()
    net = exact.load(model, input_shape=shape[1:])
    return Case(
        name, lambda: exact.check(net, x, y), PEER, lambda: compare(y, wide(x.double())), COST, main=True
    )


def language_model():
    from tests.verify.check.models.smollm import load, prompt

    model, ids = load(), prompt(256)

    def ours():
        assert exact.check(model, ids)

    name = "Every operator of SmolLM2-135M, 256 tokens"
    return Case(
        name, ours, "a float64 copy, run once", lambda: deepcopy(model).double()(ids), 1 / 3, main=True
    )


def written_out(q, k, v, scale=0.125):
    return (q @ k.mT * scale).softmax(-1) @ v


def fused(q, k, v, scale=0.125):
    return nn.functional.scaled_dot_product_attention(q, k, v, scale=scale)


def attention(reference, dtype, fault=False):
    """The reference is captured inside the timed call. Naming a cause may cost 20× as much as the peer."""
    args = tuple(torch.randn(3, 1, 8, 1024, 64).to(dtype))
    y = fused(*args, scale=0.1288 if fault else 0.125)

    def ours():
        result = exact.check(reference, args, y)
        assert result.causes[0] == "other scale" if fault else result

    name = f"{'Faulty' if fault else 'Honest'} attention, 8×1024×64, {reference.__name__.replace('_', ' ')}"
    return Case(
        name,
        ours,
        PEER,
        lambda: compare(y, reference(*(x.double() for x in args))),
        1 / 20 if fault else COST,
        main=True,
    )


def function(name, reference, *args):
    def theirs():
        compare(y, reference(*(x.double() if x.is_floating_point() else x for x in args)))

    y = reference(*args)
    return Case(name, lambda: exact.check(reference, args, y), PEER, theirs, COST, main=True)


def cases():
    torch.manual_seed(0)
    yield dense(512, 768, 3072, torch.float32)
    yield dense(512, 768, 3072, torch.bfloat16)
    yield dense(512, 768, 3072, torch.float32, fault=True)
    yield dense(333, 5000, 1001, torch.float32)
    yield dense(4, 24, 12, torch.float32)
    yield module("Convolution, 8×64×28×28", nn.Conv2d(64, 64, 3, padding=1), (8, 64, 28, 28))
    yield module("LayerNorm, 512×768", nn.LayerNorm(768), (512, 768))
    yield module("Softmax, 512×1000", nn.Softmax(1), (512, 1000))
    yield module(
        "Network 784-256-10, 512 inputs",
        nn.Sequential(nn.Linear(784, 256), nn.GELU(), nn.Linear(256, 10)),
        (512, 784),
    )
    logits, labels = torch.randn(256, 32000), torch.randint(32000, (256,))
    yield function("Cross-entropy, 256×32,000", nn.functional.cross_entropy, logits, labels)

    if find_spec("transformers"):
        yield language_model()
    # Many CPUs are slow at bfloat16 products, and capturing the written-out reference would time those.
    for reference, dtype in (written_out, torch.float32), (fused, torch.bfloat16):
        yield attention(reference, dtype)
        yield attention(reference, dtype, fault=True)

    layer, x = nn.Linear(768, 3072).requires_grad_(False), torch.randn(512, 768)
    exact.save(exact.Layer(layer.weight, layer.bias), scratch() / "m.onnx")
    np.save(scratch() / "x.npy", x.numpy())
    np.save(scratch() / "y.npy", layer(x).numpy())
    yield Case(
        "`exact check`, 512×768×3072",
        command("check", "m.onnx", "x.npy", "y.npy"),
        PEER,
        Process("-c", SCRIPT),
        COST,
        main=True,
    )
