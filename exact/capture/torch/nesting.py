"""Follows which of a model's modules is running, by hooks that are removed afterwards."""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

import torch

from exact.capture.torch import dispatch
from exact.capture.torch.runs import Code


@dataclass(frozen=True, eq=False)
class Visit:
    """One run of one module."""

    name: str
    """A module that runs again is `name#2`, and so on."""
    kind: str
    module: Any
    parent: "Visit | None" = None
    key: tuple[Any, ...] = ()
    """Names it by its turn within each run around it, which a change elsewhere in the model leaves alone."""

    @property
    def lineage(self) -> tuple["Visit", ...]:
        """Itself, and each run that it lies within."""
        return (self, *(self.parent.lineage if self.parent else ()))


class Nesting:
    def __init__(self, code: Code) -> None:
        self.names = _names(code)
        self.current = self.root = Visit(code.name, code.name, code.function)
        self.counts = Counter[Any]([code.function])
        """How often each module has run, in all and within each visit."""

    @contextmanager
    def following(
        self,
        entered: Callable[[Visit, Any, Any], Any] = lambda visit, args, kwargs: None,
        left: Callable[[Visit, Any], Any] = lambda visit, result: None,
        ignored: Callable[[], bool] = lambda: False,
    ) -> Iterator[None]:
        """`entered` comes before a module's own hooks, and `left` after them. They return what hooks do."""

        def before(module: Any, args: Any, kwargs: Any) -> Any:
            if ignored():
                return None
            parent = self.current
            self.counts.update([module, (parent.key, module)])
            key = *parent.key, self.names[module], self.counts[parent.key, module]
            name = self.names[module] + f"#{self.counts[module]}" * (self.counts[module] > 1)
            self.current = Visit(name, type(module).__name__, module, parent, key)
            return entered(self.current, args, kwargs)

        def after(module: Any, args: Any, result: Any) -> Any:
            if ignored() or (visit := self.current).module is not module:
                return None
            result = left(visit, result)
            self.current = visit.parent or self.root
            return result

        with ExitStack() as hooks:
            for module in filter(takes_hooks, self.names):
                if module is not self.root.module:
                    hooks.enter_context(
                        module.register_forward_pre_hook(before, prepend=True, with_kwargs=True)
                    )
                    hooks.enter_context(module.register_forward_hook(after, always_call=True))
            yield


def _names(code: Code) -> dict[Any, str]:
    """The model's own modules. One that a library keeps behind a function counts toward its caller."""
    found: dict[Any, str] = {}
    prefixes: list[str] = []
    for outer in code.snapshot.modules:
        path = code.snapshot.names[id(outer)]
        if outer not in found and not path.startswith(tuple(prefixes)):
            prefixes.append(path and f"{path}.")
            found |= {
                module: dispatch.uncompiled_name(name) for name, module in outer.named_modules(prefix=path)
            }
    # A compiled module stands under the name of its wrapper.
    return {m: name or type(m).__name__ for m, name in found.items() if dispatch.original_of(m) is m}


def takes_hooks(module: Any) -> bool:
    return not isinstance(module, torch.jit.ScriptModule)
