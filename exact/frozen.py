"""Models keep what they derive from their weights, so a change to one is refused and never goes unnoticed."""

from typing import ClassVar, NoReturn

from exact.errors import ExactError


class FrozenError(ExactError, AttributeError):
    pass


class Frozen:
    """A public attribute that has a value keeps it."""

    _reserved: ClassVar[tuple[str, ...]] = ()
    """Names that users may take for attributes, such as the constructor's. Setting one would do nothing."""

    def __setattr__(self, name: str, value: object) -> None:
        taken = vars(self).get(name) is not None or hasattr(type(self), name) or name in self._reserved
        if taken and not name.startswith("_"):
            self._refuse(name)
        super().__setattr__(name, value)

    def __delattr__(self, name: str) -> None:
        self._refuse(name)

    def _refuse(self, name: str) -> NoReturn:
        kind = type(self).__name__
        raise FrozenError(f"{name} cannot be changed, as a {kind} is immutable; make a new {kind}")
