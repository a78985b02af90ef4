"""The kernels that `exact reveal` knows by name, those that a user names, and inputs for them."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from functools import cache, partial
from importlib import import_module
from typing import Any

import numpy as np
from numpy.typing import NDArray

from exact.errors import ExactError, LimitError
from exact.files.scripts import named_function
from exact.formats import Format
from exact.rational import array
from exact.verify.reveal.black_box import as_tensor

MOST_ELEMENTS = 2**26


def _need(package: str) -> Any:
    try:
        return import_module(package)
    except ImportError:
        raise ExactError(f"this kernel needs {package}; install exact-nn[{package}]") from None


def _torch_sum(x: NDArray[Any]) -> Any:
    return as_tensor(x).sum(-1)


def _torch_linear(x: NDArray[Any], w: NDArray[Any]) -> Any:
    return _need("torch").nn.functional.linear(as_tensor(x), as_tensor(w))


@cache
def _session(dtype: np.dtype[Any]) -> Any:
    from onnx import helper

    kind = helper.np_dtype_to_tensor_dtype(dtype)
    a, b, y = (helper.make_tensor_value_info(name, kind, None) for name in "aby")
    graph = helper.make_graph([helper.make_node("MatMul", ["a", "b"], ["y"])], "matmul", [a, b], [y])
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)], ir_version=8)
    return _need("onnxruntime").InferenceSession(
        model.SerializeToString(), providers=["CPUExecutionProvider"]
    )


def _onnxruntime_matmul(x: NDArray[Any], w: NDArray[Any]) -> Any:
    return _session(x.dtype).run(None, {"a": x, "b": np.ascontiguousarray(w.T)})[0]


SUMS: dict[str, Callable[..., Any]] = {"numpy.sum": partial(np.sum, axis=-1), "torch.sum": _torch_sum}
PRODUCTS: dict[str, Callable[..., Any]] = {
    "numpy.dot": lambda x, w: np.dot(x, w.T),
    "numpy.matmul": lambda x, w: np.matmul(x, w.T),
    "torch.linear": _torch_linear,
    "torch.nn.functional.linear": _torch_linear,
    "onnxruntime.matmul": _onnxruntime_matmul,
}


def known(name: str, sums: bool) -> Callable[..., Any]:
    """A function of x if `sums`, and otherwise of x and w."""
    if name not in SUMS and name not in PRODUCTS:
        names = ", ".join([*SUMS, *PRODUCTS])
        raise ExactError(f"kernel {name!r} is unknown; give FILE.py:NAME, MODULE:NAME or one of: {names}")
    _need(name.partition(".")[0])
    if name in SUMS:
        return SUMS[name] if sums else lambda x, w: SUMS[name](x[..., None, :] * w)
    return (lambda x: PRODUCTS[name](x, np.ones(x.shape[-1], x.dtype))) if sums else PRODUCTS[name]


@contextmanager
def loaded(name: str, sums: bool) -> Iterator[Callable[..., Any]]:
    """A known kernel or the user's own, which can import what lies beside it until the block ends."""
    with named_function(name) if ":" in name[1:] else nullcontext(known(name, sums)) as kernel:
        yield kernel


def operands(batch: int | None, rows: int | None, terms: int, format: str, seed: int) -> list[NDArray[Any]]:
    """Random x and w. Where no number of rows is given, the operand is a vector."""
    m, n = batch or 1, rows or 1
    if max(m * terms, n * terms, m * n) > MOST_ELEMENTS:
        raise LimitError(f"x, w or the result would have over {MOST_ELEMENTS:,} elements; use smaller sizes")
    random, dtype = np.random.default_rng([seed, 1]), Format.of(format).dtype
    return [random.standard_normal((size, terms) if size else terms).astype(dtype) for size in (batch, rows)]


def operand(values: Any, format: str | None) -> NDArray[Any]:
    """What a file held: floats stay as they are unless a format is named, and text becomes float32."""
    if isinstance(values, np.ndarray) and values.dtype.kind in "fV" and not format:
        return values
    return array(values).round(format or "float32")
