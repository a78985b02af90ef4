"""Lowers one operator: by its row in the table, or else by lowering what PyTorch decomposes it into."""

from typing import Any

import torch

from exact.capture.torch.aten import private
from exact.capture.torch.aten.private import Operator
from exact.capture.torch.aten.symbols import Call, Row, Tensor, symbol
from exact.capture.trees import flattened, mapped
from exact.files.drafts import Draft, Unsupported


class Lowering:
    def __init__(self, draft: Draft, rows: dict[str, Row]) -> None:
        self.draft, self.rows = draft, rows
        self.open: list[Operator] = []
        """The operators that PyTorch is decomposing. One that leads back to itself has no lowering."""
        self.shared: list[Tensor] = []
        """The tensors whose memory another may see, so that writing to them is more than renaming."""

    def __call__(self, op: Operator, args: Any, kwargs: dict[str, Any]) -> Any:
        args, kwargs = mapped(self._symbol, (args, kwargs), torch.Tensor)
        if private.mutates(op):
            return self._overwritten(op, args, kwargs)
        results = self._lowered(op, args, kwargs)
        # A result is a tensor of its own, even where its value is an argument's.
        results = mapped(lambda y: symbol(self._symbol(y).value, y.shape, y.dtype), results, torch.Tensor)
        if op.is_view:
            self.shared += [args[0], *flattened(results)]
        return results

    def _symbol(self, x: Tensor) -> Tensor:
        return x if private.is_blank(x) else symbol(Call(self.draft, x).constant(x), x.shape, x.dtype)

    def _lowered(self, op: Operator, args: Any, kwargs: dict[str, Any]) -> Any:
        space, name, overload = private.names(op)
        if space not in ("aten", "prims"):
            raise Unsupported
        if torch.Tag.view_copy in op.tags and hasattr(torch.ops.aten, name.removesuffix("_copy")):
            name = name.removesuffix("_copy")
        row = self.rows.get(f"{name}.{overload}") or self.rows.get(name) if space == "aten" else None
        if row and (results := self._by_row(row, op, args, kwargs)) is not NotImplemented:
            return results
        if op in self.open or not (decompose := private.decomposition(op)):
            raise Unsupported
        self.open.append(op)
        with private.traced(self):
            results = decompose(*args, **kwargs)
        self.open.pop()
        if results is NotImplemented:
            raise Unsupported
        return results

    def _by_row(self, row: Row, op: Operator, args: Any, kwargs: dict[str, Any]) -> Any:
        call = [Call(self.draft, private.outline(op, args, kwargs))] if row.direct else []
        outer, self.open = self.open, []
        with private.traced(self):
            results = row.body(*call, *args, **kwargs)
        self.open = outer
        if not call or results is NotImplemented:
            return results
        if isinstance(call[0].out, torch.Tensor):
            return _named(results, call[0].out)
        return type(call[0].out)(map(_named, results, call[0].out))

    def _overwritten(self, op: Operator, args: Any, kwargs: dict[str, Any]) -> Tensor:
        """A decomposition may update a tensor of its own in place."""
        name, pure = private.names(op)[1], private.functional(op)
        if name == "detach_":
            return args[0]
        if not name.endswith("_") or pure is None or any(args[0] is x for x in self.shared):
            raise Unsupported
        result = self(pure, args, kwargs)
        if result.shape != args[0].shape:
            raise Unsupported
        args[0].value = Call(self.draft, args[0]).cast(result)
        return args[0]


def _named(result: Any, like: Tensor) -> Any:
    return symbol(result, like.shape, like.dtype) if isinstance(result, str) else result
