"""What PyTorch's flags let a GPU kernel do. They are read when the check is made."""

import sys
from dataclasses import dataclass
from typing import Any

from exact.capture.trees import leaves

MATMUL_TF32 = "torch.backends.cuda.matmul.allow_tf32"
CONV_TF32 = "torch.backends.cudnn.allow_tf32"
NARROW_REDUCTIONS = {
    "float16": "torch.backends.cuda.matmul.allow_fp16_reduced_precision_reduction",
    "bfloat16": "torch.backends.cuda.matmul.allow_bf16_reduced_precision_reduction",
}
NARROW_ACCUMULATOR = "torch.backends.cuda.matmul.allow_fp16_accumulation"

_CORES = {(7, 0): "v100", (8, 0): "a100", (8, 9): "ada", (9, 0): "h100", (10, 0): "b200"}
"""By compute capability."""


@dataclass(frozen=True)
class Gpu:
    flags: frozenset[str]
    """Those that are on."""
    tensor_core: str | None


def gpu_of(*given: object) -> Gpu | None:
    """For the first CUDA tensor among these, however they are nested."""
    tensor = next((leaf for _, leaf in leaves(given) if getattr(leaf, "is_cuda", False) is True), None)
    if tensor is None:
        return None
    torch = sys.modules["torch"]
    matmul, cudnn = torch.backends.cuda.matmul, torch.backends.cudnn
    flags = {
        MATMUL_TF32: _uses_tf32(matmul, matmul),
        CONV_TF32: _uses_tf32(getattr(cudnn, "conv", None), cudnn),
    }
    for flag in (*NARROW_REDUCTIONS.values(), NARROW_ACCUMULATOR):
        flags[flag] = bool(getattr(matmul, flag.rpartition(".")[2], False))
    core = None if torch.version.hip else _CORES.get(tuple(torch.cuda.get_device_capability(tensor.device)))
    return Gpu(frozenset(flag for flag, on in flags.items() if on), core)


def _uses_tf32(operator: Any, backend: Any) -> bool:
    """Releases that have `fp32_precision` refuse to give the older flag once that has been set."""
    precision = getattr(operator, "fp32_precision", None)
    return bool(backend.allow_tf32 if precision is None else precision == "tf32")
