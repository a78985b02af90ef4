"""oneDNN's LSTM layer, unrolled. PyTorch runs every other recurrent layer on the CPU as plain operators."""

from typing import Any

import torch
from torch.nn.functional import linear

from exact.capture.torch.aten.private import pullback
from exact.capture.torch.aten.symbols import Table, Tensor
from exact.files.drafts import Unsupported

rows = Table()

LSTM = 2
"""oneDNN's `mode`."""


def _unrolled(reverse: bool, mode: int, x: Tensor, *tensors: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    if mode != LSTM:
        raise Unsupported("other than an LSTM")
    input_weights, state_weights, input_bias, state_bias, h, c = tensors
    inputs, outputs = linear(x, input_weights, input_bias).unbind(), []
    for now in inputs[::-1] if reverse else inputs:
        gates = now + linear(h, state_weights, state_bias)
        input_gate, forget_gate, candidate, output_gate = gates.chunk(4, -1)
        c = forget_gate.sigmoid() * c + input_gate.sigmoid() * candidate.tanh()
        h = output_gate.sigmoid() * c.tanh()
        outputs.append(h)
    return torch.stack(outputs[::-1] if reverse else outputs), h, c


@rows.formula("mkldnn_rnn_layer")
def lstm(*args: Any) -> Any:
    """The last result is the kernel's scratch memory, which only its own gradient reads."""
    tensors, (reverse, _, mode, _, _, biased) = list(args[:7]), args[7:13]
    if not biased:
        tensors[3:5] = None, None
    return *_unrolled(reverse, mode, *tensors), None


@rows.formula("mkldnn_rnn_layer_backward")
def lstm_back(*args: Any) -> Any:
    tensors, results, grads = list(args[:7]), args[7:10], args[10:13]
    reverse, mode, _, _, biased = args[13:18]
    if not biased:
        tensors[3:5] = (args[1].new_zeros(len(args[1])) for _ in range(2))
    grads = tuple(
        torch.zeros_like(y) if grad is None else grad for y, grad in zip(results, grads, strict=True)
    )
    return pullback(lambda *given: _unrolled(reverse, mode, *given), tensors, grads)
