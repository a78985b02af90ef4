"""Quantizing one large matrix, against the libraries whose bits it reproduces."""

from functools import partial

import gguf
import numpy as np
import torch
from torchao.prototype.mx_formats.mx_tensor import to_mx

import exact
from tests.benchmarks.harness import Case


def cases():
    x = np.random.default_rng(0).standard_normal((4096, 4096), np.float32)
    mxfp4, q4_0 = (partial(exact.Scheme(name).quantize, x) for name in ("mxfp4", "q4_0"))
    theirs = partial(to_mx, torch.from_numpy(x), torch.float4_e2m1fn_x2, 32)
    yield Case("Quantize 4096×4096 to MXFP4", mxfp4, "torchao", theirs, main=True)
    theirs = partial(gguf.quantize, x, gguf.GGMLQuantizationType.Q4_0)
    yield Case("Quantize 4096×4096 to Q4_0", q4_0, "gguf", theirs, main=True)
