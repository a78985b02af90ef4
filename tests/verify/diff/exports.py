"""Tiny transformers against their own ONNX exports, before and after one weight is changed.

`python -m tests.verify.diff.exports [NAME ...]` prints both verdicts for each model whose name starts so.
"""

import sys
import tempfile
import time
import warnings
from pathlib import Path

import exact
from tests.capture.real import torch
from tests.capture.test_transformers import MODELS, built

NAMES = ("Llama", "GPT2", "Mixtral", "Bert", "ViT", "Whisper")


def verdicts(start, folder):
    """The results for the model as it was exported, and with one weight of a matrix changed."""
    name = next(name for name in MODELS if name.startswith(start))
    model, draw = built(name)
    model.config.use_cache = False  # the exporter takes no cache
    if hasattr(model.config, "num_local_experts"):
        model.set_experts_implementation("batched_mm")  # nor a grouped product
    inputs, path = draw(2), folder / f"{name}.onnx"
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(model, (), path, kwargs=inputs, verbose=False)
    same = exact.diff(model, path, inputs)
    matrices = [weights for weights in model.parameters() if weights.ndim == 2]
    matrices[len(matrices) // 2].data[1, 2] += 0.01
    return same, exact.diff(model, path, inputs)


def main(names):
    failed = False
    for name in names:
        start = time.process_time()
        with tempfile.TemporaryDirectory() as folder:
            same, changed = verdicts(name, Path(folder))
        off = ", ".join(f"{tensor.off} in {tensor.layer}" for tensor in changed.off)
        seconds = time.process_time() - start
        print(f"{name}: {same.verdict}; changed: {changed.verdict}, {off} ({seconds:.0f} s)", flush=True)
        failed |= not same or bool(changed)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:] or NAMES))
