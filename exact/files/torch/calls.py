"""PyTorch's functions and tensor methods, by name. Each takes the draft, then PyTorch's own arguments."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from exact.files.drafts import Draft, Unsupported
from exact.files.torch import layers
from exact.files.torch.values import Ref, Size, each, node, rank, real, sizes, whole

Call = Callable[..., Any]


def _unary(op: str, **attributes: Any) -> Call:
    return lambda draft, input: node(draft, op, input, **attributes)


def _binary(op: str, on_sizes: bool = True) -> Call:
    def call(draft: Draft, input: Any, other: Any) -> Ref:
        if on_sizes and all(isinstance(value, int | Size) for value in (input, other)):
            if any(isinstance(value, Size) and draft.rank(value) for value in (input, other)):
                raise Unsupported("arithmetic on a whole shape")
            return Size(draft.add(op, whole(draft, input), whole(draft, other)))
        if op == "Div":  # of integers too, it is a true division
            input, other = (node(draft, "Cast", v, to=1) for v in (input, other))
        return node(draft, op, input, other)

    return call


def _floor_divide(draft: Draft, a: Any, b: Any) -> Ref:
    if not isinstance(a, Size) or not isinstance(b, int) or b < 1:
        raise Unsupported("floor division, other than of a size by a positive number")
    multiple = draft.add("Sub", a, draft.add("Mod", a, whole(draft, b)))
    return Size(draft.add("Div", multiple, whole(draft, b)))


def _reduction(op: str) -> Call:
    def call(draft: Draft, input: Ref, dim: Any = None, keepdim: bool = False) -> Ref:
        axes = "" if dim is None else whole(draft, each(dim, 1))
        return Ref(draft.add(op, input, axes, keepdims=int(keepdim)))

    return call


def _softmax(op: str) -> Call:
    def call(
        draft: Draft, input: Ref, dim: int | None = None, _stacklevel: int = 0, dtype: Any = None
    ) -> Ref:
        return node(draft, op, input, axis=int(rank(draft, input) not in (0, 1, 3)) if dim is None else dim)

    return call


def _prelu(draft: Draft, input: Ref, weight: Ref) -> Ref:
    after = [1] * (rank(draft, input) - 2)
    return node(draft, "PRelu", input, Ref(draft.add("Reshape", weight, whole(draft, [-1, *after]))))


def _hard_sigmoid(draft: Draft, input: Ref) -> Ref:
    return node(draft, "Div", node(draft, "Clip", node(draft, "Add", input, 3), 0, 6), 6)


def _softplus(draft: Draft, input: Ref, beta: float = 1.0, threshold: float = 20.0) -> Ref:
    """PyTorch's is the identity past the threshold."""
    scaled = input if beta == 1 else node(draft, "Mul", input, beta)
    soft = node(draft, "Softplus", scaled)
    soft = soft if beta == 1 else node(draft, "Div", soft, beta)
    return node(draft, "Where", node(draft, "Greater", scaled, threshold), input, soft)


def _size(draft: Draft, x: Ref, dim: int | None = None) -> Size:
    shape = draft.add("Shape", x)
    return Size(shape if dim is None else draft.add("Gather", shape, whole(draft, dim)))


def _attribute(draft: Draft, x: Ref, name: str) -> Any:
    match name:
        case "shape":
            return _size(draft, x)
        case "T":
            return node(draft, "Transpose", x)
        case "mT":
            return _swap(draft, x, -1, -2)
        case "dtype":  # `to` takes a tensor for its dtype
            return x
        case "device":
            return None
    raise Unsupported(f"the attribute {name}")


def _to(draft: Draft, x: Ref, *targets: Any, dtype: Any = None, device: Any = None) -> Ref:
    for target in (*targets, dtype):
        if isinstance(target, Ref):
            return Ref(draft.add("CastLike", x, target))
        if isinstance(target, torch.dtype):
            if not target.is_floating_point:
                raise Unsupported(f"a conversion to {target}")
            draft.types[result := node(draft, "Cast", x, to=1)] = str(target).removeprefix("torch.")
            return result
    return x


def _reshape(draft: Draft, input: Ref, *shape: Any) -> Ref:
    return Ref(draft.add("Reshape", input, sizes(draft, shape), allowzero=0))


def _replaced(draft: Draft, x: Ref, first: int, last: int, new: Any) -> Ref:
    """With the axes from first to last given new sizes. A 0 keeps the size in its place."""
    n = rank(draft, x)
    after = [_size(draft, x, i) for i in range(last % n + 1, n)]
    return _reshape(draft, x, [*[0] * (first % n), *new, *after])


def _flatten(draft: Draft, input: Ref, start_dim: int = 0, end_dim: int = -1) -> Ref:
    if (start_dim, end_dim) == (1, -1):
        return node(draft, "Flatten", input)
    return _replaced(draft, input, start_dim, end_dim, [-1])


def _swap(draft: Draft, input: Ref, dim0: int, dim1: int) -> Ref:
    order = list(range(rank(draft, input)))
    order[dim0], order[dim1] = order[dim1], order[dim0]
    return node(draft, "Transpose", input, perm=tuple(order))


def _permute(draft: Draft, input: Ref, *dims: Any) -> Ref:
    order = each(dims[0] if isinstance(dims[0], tuple | list) else dims, 1)
    return node(draft, "Transpose", input, perm=tuple(axis % len(order) for axis in order))


def _squeeze(draft: Draft, input: Ref, dim: int | None = None) -> Ref:
    if dim is not None and (draft.shape(input) or {dim: None})[dim] not in (1, None):
        return input
    return Ref(draft.add("Squeeze", input, "" if dim is None else whole(draft, [dim])))


def _unsqueeze(draft: Draft, input: Ref, dim: int) -> Ref:
    return Ref(draft.add("Unsqueeze", input, whole(draft, [dim])))


def _expand(draft: Draft, input: Ref, *shape: Any) -> Ref:
    return Ref(draft.add("Expand", input, sizes(draft, [1 if n == -1 else n for n in _spread(shape)])))


def _spread(parts: Any) -> Any:
    return parts[0] if len(parts) == 1 and isinstance(parts[0], tuple | list) else parts


def _split(draft: Draft, input: Ref, split_size_or_sections: Any, dim: int = 0) -> list[Ref]:
    lengths = split_size_or_sections
    if isinstance(lengths, int):
        size = _known_size(draft, input, dim)
        lengths = [min(lengths, size - start) for start in range(0, size, lengths)]
    outputs = [draft.name(f"{draft.place}.part") for _ in lengths]
    draft.add("Split", input, whole(draft, each(lengths, 1)), outputs=outputs, axis=dim)
    return [Ref(name) for name in outputs]


def _known_size(draft: Draft, x: Ref, dim: int) -> int:
    if (shape := draft.shape(x)) is None or shape[dim] is None:
        raise Unsupported("cutting an axis whose size is not known")
    return int(shape[dim])


def _item(draft: Draft, x: Any, index: Any) -> Any:
    if not isinstance(x, Ref):
        return x[index]
    items, kind = index if isinstance(index, tuple) else (index,), type(x)
    axis, from_end = 0, False
    for i, item in enumerate(items):
        if item is Ellipsis:
            axis, from_end = -sum(later is not None for later in items[i + 1 :]), True
        elif item is None:
            x, axis = _unsqueeze(draft, x, axis - from_end), axis + (not from_end)
        elif isinstance(item, slice):
            if item != slice(None):
                ends = (item.start or 0, 2**62 if item.stop is None else item.stop, axis, item.step or 1)
                x = Ref(draft.add("Slice", x, *(sizes(draft, [end]) for end in ends)))
            axis += 1
        elif type(item) in (int, Size):
            x, axis = Ref(draft.add("Gather", x, whole(draft, item), axis=axis)), axis + from_end
        else:
            raise Unsupported("indexing by a tensor or a list")
    return kind(x)


def _pad(draft: Draft, input: Ref, pad: Any, mode: str = "constant", value: float | None = None) -> Ref:
    pad, mode = each(pad, 1), {"replicate": "edge", "circular": "wrap"}.get(mode, mode)
    widths, axes = whole(draft, [*pad[::2], *pad[1::2]]), whole(draft, range(-1, -1 - len(pad) // 2, -1))
    return Ref(draft.add("Pad", input, widths, real(draft, value or None), axes, mode=mode))


def _cat(draft: Draft, tensors: Any, dim: int = 0) -> Ref:
    return node(draft, "Concat", *tensors, axis=dim)


_UNARY = {
    "abs": "Abs", "clone": "Identity", "erf": "Erf", "exp": "Exp", "hardswish": "HardSwish", "log": "Log",
    "neg": "Neg", "reciprocal": "Reciprocal", "relu": "Relu", "sigmoid": "Sigmoid", "silu": "Swish",
    "softsign": "Softsign", "sqrt": "Sqrt", "tanh": "Tanh",
}  # fmt: skip
_BINARY = {
    "bmm": "MatMul", "div": "Div", "eq": "Equal", "matmul": "MatMul", "maximum": "Max", "minimum": "Min",
    "mm": "MatMul", "pow": "Pow", "truediv": "Div",
}  # fmt: skip

_VIEWS: dict[str, Call] = {
    **{name: partial(_to, dtype=getattr(torch, name)) for name in ("bfloat16", "double", "float", "half")},
    **dict.fromkeys(("alpha_dropout", "dropout", "dropout1d", "dropout2d", "dropout3d"), layers.dropout),
    **dict.fromkeys(("contiguous", "detach"), _unary("Identity")),
    "batched": layers.batched,
    "chunk": lambda draft, input, chunks, dim=0: _split(
        draft, input, -(-_known_size(draft, input, dim) // chunks), dim
    ),
    "expand": _expand,
    "flatten": _flatten,
    "getattr": _attribute,
    "getitem": _item,
    "permute": _permute,
    "reshape": _reshape,
    "split": _split,
    "squeeze": _squeeze,
    "t": _unary("Transpose"),
    "to": _to,
    "transpose": _swap,
    "type_as": _to,
    "unflatten": lambda draft, input, dim, sizes: _replaced(draft, input, dim, dim, sizes),
    "unsqueeze": _unsqueeze,
    "view": _reshape,
}
VIEWS = frozenset(_VIEWS)
"""The calls whose result may share memory with their first argument."""

CALLS: dict[str, Call] = {
    **_VIEWS,
    **{name: _unary(op) for name, op in _UNARY.items()},
    **{name: _binary(op, on_sizes=False) for name, op in _BINARY.items()},
    **{name: _binary(name.capitalize()) for name in ("add", "mul", "sub")},
    **{f"conv{n}d": layers.convolution(n) for n in (1, 2, 3)},
    **{f"max_pool{n}d": layers.max_pool(n) for n in (1, 2, 3)},
    **{f"avg_pool{n}d": layers.average_pool(n) for n in (1, 2, 3)},
    **{f"adaptive_avg_pool{n}d": layers.adaptive_pool("AveragePool", n) for n in (1, 2, 3)},
    **{f"adaptive_max_pool{n}d": layers.adaptive_pool("MaxPool", n) for n in (1, 2, 3)},
    **dict.fromkeys(
        ("clamp", "clip"), lambda draft, input, min=None, max=None: node(draft, "Clip", input, min, max)
    ),
    **dict.fromkeys(("cat", "concat"), _cat),
    "amax": _reduction("ReduceMax"),
    "argmax": lambda draft, input, dim, keepdim=False: node(
        draft, "ArgMax", input, axis=dim, keepdims=int(keepdim)
    ),
    "batch_norm": layers.batch_norm,
    "elu": lambda draft, input, alpha=1.0: node(draft, "Elu", input, alpha=float(alpha)),
    "embedding": layers.embedding,
    "floordiv": _floor_divide,
    "gelu": lambda draft, input, approximate="none": node(draft, "Gelu", input, approximate=approximate),
    "group_norm": layers.group_norm,
    "hardsigmoid": _hard_sigmoid,
    "hardtanh": lambda draft, input, min_val=-1.0, max_val=1.0: node(draft, "Clip", input, min_val, max_val),
    "instance_norm": layers.instance_norm,
    "layer_norm": layers.layer_norm,
    "leaky_relu": lambda draft, input, negative_slope=0.01: node(
        draft, "LeakyRelu", input, alpha=float(negative_slope)
    ),
    "linear": layers.linear,
    "log_softmax": _softmax("LogSoftmax"),
    "masked_fill": layers.masked_fill,
    "mean": _reduction("ReduceMean"),
    "mish": lambda draft, input: node(
        draft, "Mul", input, node(draft, "Tanh", node(draft, "Softplus", input))
    ),
    "pad": _pad,
    "pixel_shuffle": lambda draft, input, factor: node(
        draft, "DepthToSpace", input, blocksize=factor, mode="CRD"
    ),
    "prelu": _prelu,
    "relu6": lambda draft, input: node(draft, "Clip", input, 0, 6),
    "rms_norm": layers.rms_norm,
    "rsqrt": lambda draft, input: node(draft, "Reciprocal", node(draft, "Sqrt", input)),
    "scaled_dot_product_attention": layers.attention,
    "selu": _unary("Selu", alpha=1.6732632423543772, gamma=1.0507009873554805),
    "size": _size,
    "softmax": _softmax("Softmax"),
    "softplus": _softplus,
    "square": lambda draft, input: node(draft, "Mul", input, input),
    "stack": lambda draft, tensors, dim=0: _cat(draft, [_unsqueeze(draft, x, dim) for x in tensors], dim),
    "sum": _reduction("ReduceSum"),
}
