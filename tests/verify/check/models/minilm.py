"""all-MiniLM-L6-v2, quantized by onnxruntime in several ways, and checked a node at a time.

`python -m tests.verify.check.models.minilm [KIND...]` downloads the model. Each form must be `rounding` with
nothing unchecked, and a kernel that reads the wrong scales in one node must be found there and nowhere else.
On x86 without VNNI, onnxruntime's products with full int8 weights saturate. They must then get that cause.
"""

import logging
import re
import sys
import tempfile
import time
from collections import Counter
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import numpy as np
import onnx
from onnx import numpy_helper

import exact
from exact.capture import onnxruntime as capture

KINDS = ("dynamic", "dynamic-int8", "qdq", "qoperator", "int4")
TEXTS = ["The two outputs differ in the fourth digit.", "Is that a bug, or only rounding?"]


def quantized(source, kind, batch):
    """By onnxruntime, with a scale for each output channel. Weights of 7 bits cannot saturate."""
    from onnxruntime import quantization as q
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

    if kind == "int4":
        quantizer = MatMulNBitsQuantizer(onnx.load(source), block_size=32, is_symmetric=False)
        quantizer.process()
        return quantizer.model.model
    channels = kind != "qdq" or onnx.load(source).opset_import[0].version >= 13  # DequantizeLinear's axis
    with tempfile.TemporaryDirectory() as folder:
        target, batches = Path(folder, "quantized.onnx"), iter([batch])
        options = {"per_channel": channels, "reduce_range": kind in ("dynamic", "qoperator")}
        if kind.startswith("dynamic"):
            q.quantize_dynamic(source, target, **options)
        else:
            form = q.QuantFormat.QDQ if kind == "qdq" else q.QuantFormat.QOperator
            only = None if kind == "qdq" else ["MatMul"]
            reader = SimpleNamespace(get_next=lambda: next(batches, None))
            q.quantize_static(source, target, reader, form, op_types_to_quantize=only, **options)
        return onnx.load(target)


def scaled_nodes(model):
    """The nodes that read a stored weight's scales, each with the name of those."""
    stored = {tensor.name for tensor in model.graph.initializer}
    return [
        (node.name, name)
        for node in model.graph.node
        for name in node.input
        if name in stored and re.search(r"MatMul_[a-z0-9]+_scales?$", name)
    ]


@contextmanager
def misreading(scales):
    """The runtime gives each channel or block the scale of the one before it, or takes 128 steps for 127."""
    honest = capture.session

    def session(model):
        for tensor in (tensor for tensor in model.graph.initializer if tensor.name == scales):
            own = numpy_helper.to_array(tensor)
            wrong = np.roll(own, 1, -1) if own.size > 1 else np.asarray(own * np.float32(127 / 128))
            tensor.CopyFrom(numpy_helper.from_array(wrong, scales))
        return honest(model)

    with mock.patch.object(capture, "session", session):
        yield


def off(result):
    return [name for name, check in result.layers.items() if not check]


def main(*kinds):
    from huggingface_hub import hf_hub_download
    from tokenizers import Tokenizer

    logging.disable(logging.WARNING)
    source, words = (
        hf_hub_download("Xenova/all-MiniLM-L6-v2", n) for n in ("onnx/model.onnx", "tokenizer.json")
    )
    tokenizer = Tokenizer.from_file(words)
    tokenizer.enable_padding()
    fields = {"input_ids": "ids", "attention_mask": "attention_mask", "token_type_ids": "type_ids"}
    texts = tokenizer.encode_batch(TEXTS)
    batch = {name: np.array([getattr(text, field) for text in texts]) for name, field in fields.items()}
    failed = False
    for kind in kinds or KINDS:
        model, start = quantized(source, kind, batch), time.process_time()
        result = exact.check(model, batch)
        counts = f"{len(result.layers)} nodes, {len(result.unchecked)} unchecked"
        print(f"{kind}: {result.verdict}, {counts}, {time.process_time() - start:.0f} s", flush=True)
        if kind == "dynamic-int8":
            causes = Counter(result.layers[name].causes for name in off(result))
            print(f"  Causes of the nodes that are off: {dict(causes)}")
            failed |= bool(result.unchecked) or not causes.keys() <= {("saturating sums",)}
            continue
        candidates = scaled_nodes(model)
        node, scales = candidates[len(candidates) // 2]
        with misreading(scales):
            faulty = exact.check(model, batch)
        print(f"  With a fault in {node}: {faulty.verdict} at {off(faulty)}, causes {faulty.causes}")
        if not result or result.unchecked or off(faulty) != [node]:
            failed = True
            print(f"  FAILED. Off in the honest run: {off(result)}. Unchecked: {result.unchecked}")
    return failed


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
