"""One root for every error that a user can cause. A message names the place, the cause and the remedy."""


class ExactError(ValueError):
    """Bad input. The command line prints the message as one line and exits with 2."""


class LimitError(ExactError):
    """The input is past one of the limits in docs/limits.md."""


class UndecidedError(ExactError):
    """An enclosure stayed too wide to settle a rounding or a comparison. The command line exits with 3."""
