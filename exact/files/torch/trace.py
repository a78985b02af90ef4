"""Reads a module by tracing its `forward` down to PyTorch's functions. Nothing is folded or rounded."""

import inspect
import operator
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import fx

from exact.errors import ExactError
from exact.files.drafts import Draft, Unsupported
from exact.files.torch.calls import CALLS, VIEWS
from exact.files.torch.layers import STAND_INS
from exact.files.torch.values import Ref, Size
from exact.nets.checks import refuse
from exact.nets.graph import Shape
from exact.nets.net import Net
from exact.nets.rows import along_last_axis
from exact.rational import as_numpy

_IN_PLACE = ("iadd", "isub", "imul", "itruediv", "ipow")
_ASSUMED = "; if its input has other axes than were assumed, pass input_shape="


def from_module(module: Any, input_shape: Sequence[Any] | None = None, as_base: bool = False) -> Net:
    """`input_shape` is that of one input, or a list with one for each argument of `forward`.

    `as_base` reads a layer as the class of torch.nn that it derives from, without its hooks or overrides.
    """
    kind = type(module)
    if as_base:
        kind = next(cls for cls in kind.__mro__ if cls.__module__.startswith("torch.nn.modules"))
    if isinstance(module, torch.jit.ScriptModule):
        raise ExactError("a TorchScript module cannot be traced; load the original module, or export to ONNX")
    parameters = list(inspect.signature(kind.forward).parameters.values())[1:]
    names = [p.name for p in parameters if p.default is p.empty and p.kind is p.POSITIONAL_OR_KEYWORD] or [
        "input"
    ]
    root = _Root(module, kind if as_base else None, len(names))
    generator = torch.get_rng_state()
    try:
        nodes = list(_Tracer().trace(root).nodes)
    except ExactError:
        raise
    except Exception as error:  # the user's own code runs here, and may raise anything
        cause = " ".join(str(error).split())[:200]
        raise ExactError(
            f"cannot trace {kind.__name__} ({cause}); export it to ONNX and load that"
        ) from error
    if not torch.equal(generator, torch.get_rng_state()):  # tracing would keep one draw as a constant
        raise ExactError(
            f"{kind.__name__} draws random numbers, so it is no function; pass them in as inputs"
        )
    shapes = _assumed(root, nodes, names) if input_shape is None else _declared(input_shape, names)
    weights = (str(p.dtype).removeprefix("torch.") for p in module.parameters())
    draft = Draft(shapes, dict.fromkeys(names, next(weights, "float32")))
    try:
        outputs = _Reader(root, draft).read(nodes)
        refuse(draft.unsupported, "export the module to ONNX and load that")
        net = draft.net(outputs)
    except ExactError as error:
        raise type(error)(f"{kind.__name__}: {error}{_ASSUMED * (input_shape is None)}") from None
    shape = shapes[names[0]]
    if len(shape) > 1 and shape[-1] is not None and input_shape is None and along_last_axis(net.graph):
        return Net(replace(net.graph, inputs={names[0]: shape[-1:]}))
    return net


class _Root(torch.nn.Module):  # type: ignore[misc]
    """Tracing stores its constants on the root, which therefore is not the user's module."""

    def __init__(self, model: Any, base: Any, count: int) -> None:
        super().__init__()
        self.model, self.base, self.count = model, base, count

    def forward(self, given: Any) -> Any:
        inputs = [given[i] for i in range(self.count)]
        if self.base is None:
            return self.model(*inputs)
        return STAND_INS.get(self.base.forward, self.base.forward)(self.model, *inputs)


def _recording(name: str) -> Callable[[Any, Any], Any]:
    return lambda a, b: a.tracer.create_proxy("call_function", getattr(operator, name), (a, b), {})


_Proxy = type("_Proxy", (fx.Proxy,), {f"__{name}__": _recording(name) for name in _IN_PLACE})
"""PyTorch's own proxy records x += y as x + y, which hides the change from other holders of x."""


class _Tracer(fx.Tracer):  # type: ignore[misc]
    proxy_buffer_attributes = True

    def is_leaf_module(self, module: Any, path: str) -> bool:
        return False

    def proxy(self, node: Any) -> Any:
        return _Proxy(node, self)

    def iter(self, parts: Any) -> Any:
        """Loops over the parts of a tensor, where the call itself says how many there are."""
        name, sizes = (
            _called(parts.node) if "call" in parts.node.op else "",
            (*parts.node.args, None, None)[1],
        )
        if name == "chunk" and isinstance(sizes, int):
            return (parts[i] for i in range(sizes))
        if name == "split" and isinstance(sizes, tuple | list):
            return (parts[i] for i in range(len(sizes)))
        return super().iter(parts)

    def call_module(self, module: Any, forward: Any, args: Any, kwargs: Any) -> Any:
        # PyTorch has no public way to ask for hooks. They would be handed proxies, and may change results.
        if module._forward_hooks or module._forward_pre_hooks:
            raise ExactError(
                f"{_own(self.path_of_module(module)) or type(module).__name__} has hooks, which may "
                "change what it computes; remove them, or export the model to ONNX"
            )
        if stand_in := STAND_INS.get(getattr(module.forward, "__func__", None)):
            return super().call_module(module, lambda *a, **k: stand_in(module, *a, **k), args, kwargs)
        return super().call_module(module, forward, args, kwargs)


def _own(path: str) -> str:
    return path.removeprefix("model").removeprefix(".")


def _called(node: Any) -> str:
    if node.op == "call_method":
        return str(node.target)
    home = getattr(node.target, "__module__", None) or "torch"
    known = home.partition(".")[0] in ("torch", "_operator", "builtins", "math")
    return str(node.target.__name__ if known else f"{home}.{node.target.__name__}")


def _declared(given: Sequence[Any], names: list[str]) -> dict[str, Shape]:
    shapes = [given] if len(names) == 1 else given
    if not isinstance(given, Sequence) or len(shapes) != len(names) or not all(map(_is_shape, shapes)):
        raise ExactError(
            f"input_shape is {given!r}; give the sizes of {', '.join(names)}, without the batch axis"
        )
    return {name: (None, *shape) for name, shape in zip(names, shapes, strict=True)}


def _is_shape(shape: object) -> bool:
    return isinstance(shape, Sequence) and all(n is None or (isinstance(n, int) and n >= 0) for n in shape)


def _assumed(root: Any, nodes: list[Any], names: list[str]) -> dict[str, Shape]:
    """The input that the first weights call for."""
    for node in nodes if len(names) == 1 else ():
        name = _called(node) if node.op == "call_function" else ""
        weights = [n for n in node.all_input_nodes if n.op == "get_attr"]
        if (
            name in ("linear", "layer_norm", "rms_norm", "embedding", "conv1d", "conv2d", "conv3d")
            and weights
        ):
            shape = tuple(operator.attrgetter(weights[0].target)(root).shape)
            if name.startswith("conv"):
                groups = node.args[6] if len(node.args) > 6 else node.kwargs.get("groups", 1)
                return {names[0]: (None, shape[1] * groups, *[None] * (len(shape) - 2))}
            return {names[0]: (None, *((None,) if name == "embedding" else shape[name == "linear" :]))}
    raise ExactError(
        "nothing in the module tells its input's shape; pass input_shape=, without the batch axis"
    )


class _Reader:
    """Turns traced calls into nodes, following changes made in place."""

    def __init__(self, root: Any, draft: Draft) -> None:
        self.root, self.draft = root, draft
        self.values: dict[Any, Any] = {}
        self.memory: dict[Any, Any] = {}
        """For each traced value, the one that first held its elements."""
        self.stale: set[Any] = set()

    def read(self, nodes: list[Any]) -> list[str]:
        self.values[nodes[0]] = [Ref(name) for name in self.draft.inputs]
        for node in nodes[1:-1]:
            path, _ = [("", None), *node.meta.get("nn_module_stack", {}).values()][-1]
            self.draft.place = _own(path) or node.name
            self.memory[node] = node
            try:
                self.values[node] = self._stored(node) if node.op == "get_attr" else self._call(node)
            except Unsupported as what:
                self.draft.unsupported.append((str(what), self.draft.place))
                self.values[node] = Ref(self.draft.name(node.name))
        result = self._given(nodes[-1])[0][0]
        if isinstance(result, Ref) and result not in self.draft.constants:
            return [str(result)]
        parts = result if isinstance(result, dict | tuple | list) else [result]
        named = parts if isinstance(parts, dict) else {f"output{i}": part for i, part in enumerate(parts)}
        outputs = []
        for key, value in named.items():
            if value is not None and not isinstance(value, Ref):
                raise ExactError("forward returns more than tensors; return one, or a tuple or dict of them")
            if value is not None:
                self.draft.place = self.draft.name(str(key))
                outputs.append(self.draft.add("Identity", value, outputs=[self.draft.place]))
        return outputs

    def _given(self, node: Any) -> tuple[Any, dict[str, Any]]:
        if not self.stale.isdisjoint(node.all_input_nodes):
            self.draft.unsupported.append(("reading a view of a tensor that was changed in place", node.name))
        args, kwargs = fx.node.map_arg((node.args, node.kwargs), self.values.__getitem__)
        return args, dict(kwargs)

    def _stored(self, node: Any) -> Ref:
        tensor, name = operator.attrgetter(node.target)(self.root), self.draft.name(_own(node.target))
        if not isinstance(tensor, torch.Tensor) or tensor.is_meta or torch.nn.parameter.is_lazy(tensor):
            raise ExactError(f"{name} holds no values; load the weights, or run the module once")
        self.draft.weights(name, as_numpy(tensor).copy())
        return Ref(name)

    def _call(self, node: Any) -> Any:
        name, (args, kwargs) = _called(node), self._given(node)
        in_place = (
            kwargs.pop("inplace", False) or name in _IN_PLACE or (name.endswith("_") and name[:-1] in CALLS)
        )
        name = name[1:] if name in _IN_PLACE else name.removesuffix("_")
        if name not in CALLS:
            raise Unsupported(name)
        if in_place and name in VIEWS and "dropout" not in name:
            raise Unsupported(f"{name} in place")
        try:
            result = CALLS[name](self.draft, *args, **kwargs)
        except (TypeError, ValueError, IndexError) as error:
            if isinstance(error, ExactError):
                raise
            raise Unsupported(f"{name} with these arguments") from None
        target = node.all_input_nodes[0] if node.all_input_nodes else None
        if name in VIEWS and target and target.op != "placeholder" and not isinstance(result, Size):
            self.memory[node] = self.memory[target]
        if in_place and not isinstance(result, Size):
            self._overwrite(node, target, result)
        return result

    def _overwrite(self, node: Any, target: Any, result: Ref) -> None:
        home, old = self.memory[target], self.values[target]
        if home.op == "get_attr":
            raise Unsupported("changing a weight or buffer in place")
        for other in (other for other, held in self.memory.items() if held is home):
            if self.values[other] == old:
                self.values[other] = result
            else:
                self.stale.add(other)
        self.memory[node] = home
