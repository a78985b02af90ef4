"""oneDNN's LSTM layer, unrolled. PyTorch runs every other recurrent layer on the CPU as plain operators."""

from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch.nn.functional import linear

from exact.capture.torch.aten.symbols import Table, Tensor
from exact.files.drafts import Unsupported

rows = Table()

LSTM = 2
"""oneDNN's `mode`."""


def _steps(
    x: Tensor, weights: Sequence[Tensor], h: Tensor, c: Tensor, reverse: bool, mode: int, biased: bool
) -> Iterator[tuple[int, list[Tensor], Tensor, Tensor]]:
    """Each time, in the order that it is computed, with its gates and the two states after it."""
    if mode != LSTM:
        raise Unsupported("other than an LSTM")
    from_input, from_state, *biases = weights if biased else (*weights[:2], None, None)
    inputs = linear(x, from_input, biases[0])
    for time in range(len(x))[:: -1 if reverse else 1]:
        admit, keep, new, show = (inputs[time] + linear(h, from_state, biases[1])).chunk(4, -1)
        admit, keep, new, show = gates = [admit.sigmoid(), keep.sigmoid(), new.tanh(), show.sigmoid()]
        c = keep * c + admit * new
        h = show * c.tanh()
        yield time, gates, h, c


def _in_time(values: Sequence[Tensor], reverse: bool) -> Tensor:
    return torch.stack(list(values[::-1] if reverse else values))


@rows.formula("mkldnn_rnn_layer")
def lstm(x: Tensor, *args: Any) -> Any:
    """The last result is the kernel's scratch memory, which only its own gradient reads."""
    weights, (h, c, reverse, _, mode, _, _, biased) = args[:4], args[4:12]
    *_, hidden, cells = zip(*_steps(x, weights, h, c, reverse, mode, biased), strict=True)
    return _in_time(hidden, reverse), hidden[-1], cells[-1], torch.zeros(0, dtype=torch.uint8)


@rows.formula("mkldnn_rnn_layer_backward")
def lstm_back(x: Tensor, *args: Any) -> Any:
    weights, (h, c), (reverse, mode, _, _, biased) = args[:4], args[4:6], args[12:17]
    times, gates, hidden, cells = zip(*_steps(x, weights, h, c, reverse, mode, biased), strict=True)
    d_output, d_h, d_c = (
        torch.zeros_like(y) if grad is None else grad for y, grad in zip(args[6:9], args[9:12], strict=True)
    )
    d_gates: list[Tensor] = []
    for time, own, before, after in reversed(list(zip(times, gates, (c, *cells), cells, strict=False))):
        admit, keep, new, show = own
        d_h, shown = d_h + d_output[time], after.tanh()
        d_c = d_c + d_h * show * (1 - shown * shown)
        parts = [
            d_c * new * admit * (1 - admit),
            d_c * before * keep * (1 - keep),
            d_c * admit * (1 - new * new),
            d_h * shown * show * (1 - show),
        ]
        d_gates.insert(0, torch.cat(parts, -1))
        d_h, d_c = d_gates[0] @ weights[1], d_c * keep
    d_all = _in_time(d_gates, reverse)
    terms = d_all.flatten(0, 1)
    d_weights = (terms.T @ read.flatten(0, 1) for read in (x, _in_time((h, *hidden[:-1]), reverse)))
    return d_all @ weights[0], *d_weights, terms.sum(0), terms.sum(0), d_h, d_c
