"""Holds each operator that PyTorch runs equal to its lowering, computed in plain float64."""

import numpy as np
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from exact.arithmetic import Arithmetic
from exact.capture.torch.aten import Traced, lower
from exact.capture.torch.aten.private import functional
from exact.files.drafts import Draft, Unsupported
from exact.nets.evaluate import evaluate
from exact.nets.graph import Graph
from exact.nets.operators.traits import WEAK

TOLERANCES = {torch.float64: 1e-10, torch.float32: 1e-4, torch.float16: 1e-2, torch.bfloat16: 5e-2}
SCRATCH = {"mkldnn_rnn_layer": 3, "_embedding_bag": 1, "_embedding_bag_forward_only": 1}
"""From this result on, a kernel returns notes to itself."""


def plain(x):
    return x if isinstance(x, np.ndarray | np.generic) else np.array(x.tolist(), float).reshape(x.shape)


def lifted(rule):
    return staticmethod(lambda *values: np.asarray(rule(*map(plain, values))))


class Float64(Arithmetic):
    holds_infinities = True
    lift = store = lower = lifted(lambda x: x)
    add, negate, multiply, divide = map(lifted, (np.add, np.negative, np.multiply, np.divide))
    power, maximum, square = map(lifted, (np.power, np.maximum, np.square))
    sum, argmax = lifted(lambda x: x.sum(-1)), lifted(lambda x: x.argmax(-1))

    def dot(self, x, w, bias=None):
        return plain(x) @ plain(w).swapaxes(-1, -2) + (0 if bias is None else plain(bias))

    def apply(self, function, x):
        x = torch.from_numpy(np.array(plain(x)))
        if function.startswith("gelu"):
            return torch.nn.functional.gelu(x, approximate=function[5:] or "none").numpy()
        return getattr(torch, function)(x).numpy()

    def join(self, parts, axis):
        return np.concatenate([plain(part) for part in parts], axis)


def as_array(tensor):
    tensor = tensor.detach()
    return np.array((tensor.double() if tensor.is_floating_point() else tensor).numpy(force=True))


def computed(op, args, kwargs):
    """Each result of the lowering with its value, and the graph, whose inputs are the tensors given."""
    draft, inputs = Draft({}, {}), {}
    draft.place = "y"

    def traced(tensor):
        name = draft.name("x")
        if tensor.is_complex() or tensor.layout != torch.strided:
            raise Unsupported("complex or sparse tensors")
        draft.inputs[name], draft.types[name] = tuple(tensor.shape), str(tensor.dtype).removeprefix("torch.")
        inputs[name] = as_array(tensor)[None]
        return Traced(name, tuple(tensor.shape), tensor.dtype)

    results = tree_leaves(lower(draft, op, *tree_map_only(torch.Tensor, traced, (args, kwargs))))
    names = tuple(draft.add("Identity", y.name) for y in results if isinstance(y, Traced))
    constants = {k: v if v.dtype.kind in "biu" else v.astype(float) for k, v in draft.constants.items()}
    graph = Graph(draft.inputs, tuple(draft.nodes), constants, names, draft.types).pruned()
    assert_typed(graph, [y for y in results if isinstance(y, Traced)])
    with np.errstate(all="ignore"):
        values = iter(evaluate(graph, inputs, Float64()))
    return [(y, plain(next(values))[0] if isinstance(y, Traced) else y) for y in results], graph


def assert_typed(graph, results):
    """The graph gives each result PyTorch's dtype, and no node mixes float types."""
    for name, y in zip(graph.outputs, results, strict=True):
        assert f"torch.{graph.dtypes[name]}" == str(y.dtype), f"{y} is {graph.dtypes[name]} in the graph"
    for node in graph.nodes:
        floats = {graph.dtypes[name] for name in node.inputs if name and name not in graph.discrete} - {WEAK}
        assert len(floats) < 2, f"{node} mixes {floats}"


def assert_same(op, found, real, tolerance):
    for i, ((y, value), wanted) in enumerate(zip(found, tree_leaves(real), strict=True)):
        if not isinstance(wanted, torch.Tensor):
            assert wanted is None or value == wanted, f"{op}: {value} for {wanted}"
            continue
        if op._opname in SCRATCH and i >= SCRATCH[op._opname]:
            continue
        assert y is not None, f"{op}: result {i} is missing"
        outline = (tuple(wanted.shape), wanted.dtype)
        assert (y.shape, y.dtype) == outline, f"{op}: result {i} is {y}, not {outline}"
        assert value.shape == y.shape, f"{op}: result {i} has shape {value.shape}, not {y.shape}"
        expected = as_array(wanted)
        assert value.dtype == expected.dtype, f"{op}: result {i} holds {value.dtype}, not {expected.dtype}"
        if "empty" in str(op):
            continue
        own = max(tolerance, TOLERANCES[wanted.dtype]) if wanted.is_floating_point() else 0
        scale = np.abs(expected[np.isfinite(expected)]).max(initial=1) if own else 0
        with np.errstate(all="ignore"):
            rounded = as_array(torch.as_tensor(np.array(value)).to(wanted.dtype))
        np.testing.assert_allclose(rounded, expected, own, own * scale / 4, err_msg=f"{op}: result {i}")


class Comparing(TorchDispatchMode):
    """`seen` holds the graph's operators, and `refused` what was not lowered."""

    def __init__(self):
        super().__init__()
        self.seen, self.refused = set(), set()

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if torch.Tag.inplace_view in op.tags:
            return op(*args, **kwargs)
        pure = (op._schema.is_mutable and functional(op)) or op
        options = {name: value for name, value in kwargs.items() if name != "out"}
        before = tree_map_only(torch.Tensor, torch.clone, (args, options))
        real = op(*args, **kwargs)
        try:
            found, graph = computed(pure, *before)
        except Unsupported as error:
            self.refused.add(str(error) + (f" ({error.__cause__!r:.200})" if "these" in str(error) else ""))
            return real
        self.seen.update(node.op for node in graph.nodes)
        dtypes = [x.dtype for x in tree_leaves(before) if isinstance(x, torch.Tensor)]
        assert_same(op, found, real, max((TOLERANCES.get(dtype, 0) for dtype in dtypes), default=0))
        return real
