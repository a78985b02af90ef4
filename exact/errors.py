"""One root for every error that a user can cause. A message names the place, the cause and the remedy."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager


class ExactError(ValueError):
    """Bad input. The command line prints the message as one line and exits with 2."""


class DomainError(ExactError):
    """A step has no real value, as a division by zero has none."""


class LimitError(ExactError):
    """The input is past one of the limits in docs/limits.md."""


class UndecidedError(ExactError):
    """An enclosure stayed too wide to settle a rounding or a comparison. The command line exits with 3."""


class GuardError(ExactError):
    """The input takes a captured function along a path that its graph does not hold."""


class RunError(ExactError):
    """The user's own code raised an error."""


@contextmanager
def located(place: object) -> Iterator[None]:
    """Puts the place in front of the message of any ExactError, and keeps its class."""
    try:
        yield
    except ExactError as error:
        raise type(error)(f"{place}: {error}") from None


def listed(names: Sequence[object], most: int = 8) -> str:
    """The first few names, and how many more there are."""
    return ", ".join(map(str, names[:most])) + f" and {len(names) - most:,} more" * (len(names) > most)
