"""The `exact` command: arguments in, exit code out. Commands import the library only when they run."""

import atexit
import gc
import os
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib import import_module
from typing import NoReturn

import click

from exact import __version__
from exact.errors import ExactError, UndecidedError

COMMANDS = {
    "check": "Tell a bug from rounding in an output, and name the cause.",
    "report": "Measure a model's errors and changed decisions in floats.",
    "run": "Print a model's exact outputs.",
    "diff": "Check a rewritten or quantized model against its original.",
    "prove": "Prove theorems: your own, or the bundled ones.",
    "certify": "Prove a property for every input in a box.",
    "flatten": "Merge each run of affine layers into one.",
    "orders": "Find the extremes of a sum over all orders of addition.",
    "sweep": "Plot rounding error against the size of the input.",
    "reveal": "Find the order of addition that a kernel uses.",
    "hopfield": "Run, explain and plan a Hopfield memory exactly.",
    "show": "Show a saved result again, or recheck it.",
}

BAD_INPUT, UNDECIDED, UNEXPECTED, INTERRUPTED, CLOSED_PIPE = 2, 3, 4, 130, 141


@contextmanager
def _exit_codes() -> Iterator[None]:
    """No error may end with Python's usual 1, which here is a verdict."""
    try:
        yield
    except (click.UsageError, click.exceptions.Exit):
        raise
    except ExactError as error:
        message = "".join(c if c.isprintable() else " " for c in str(error))
        _stop(UNDECIDED if isinstance(error, UndecidedError) else BAD_INPUT, f"exact: {message}")
    except MemoryError:
        _stop(BAD_INPUT, "exact: out of memory; use fewer inputs at a time, or pick one layer")
    except KeyboardInterrupt:
        _stop(INTERRUPTED, "exact: interrupted")
    except BrokenPipeError:
        _stop(CLOSED_PIPE)
    except OSError as error:
        _stop(UNEXPECTED, f"exact: stopped by the system, with no verdict: {error}")
    except Exception:
        _stop(UNEXPECTED, f"{traceback.format_exc()}exact: stopped by an unexpected error, with no verdict")


def _stop(code: int, message: str = "") -> NoReturn:
    with suppress(OSError):
        click.echo(message, nl=bool(message), err=True)
    for stream in filter(None, (sys.stdout, sys.stderr)):
        try:
            stream.flush()
        except OSError:  # Python would try again on its way out, and then exit with 120
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
    sys.exit(code)


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return import_module(f"exact.cli.{cmd_name}").command if cmd_name in COMMANDS else None

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl(list(COMMANDS.items()))

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        ctx.meta["exact.arguments"] = list(args)  # a report ends with the command that made it
        return super().resolve_command(ctx, args)

    # Click ends a closed pipe or an interrupt with 1, so these are caught beneath its `main` too.
    main = _exit_codes()(click.Group.main)
    make_context = _exit_codes()(click.Group.make_context)
    invoke = _exit_codes()(click.Group.invoke)


@click.group(cls=_Commands, name="exact", context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__)
def main() -> None:
    """What a neural network computes exactly, and how far floats stray from that.

    A RECIPE is a float format and how its sums are done, such as float32 or
    bfloat16,accumulate=float32,order=pairwise. A ulp is the spacing of the floats at a value.

    Exit codes: 0 holds, 1 does not hold, 2 bad input, 3 undecided, 4 an unexpected error.
    """
    atexit.register(gc.freeze)  # or Python spends up to a fifth of a second collecting on its way out
