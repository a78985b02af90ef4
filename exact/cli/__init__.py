"""The `exact` command: arguments in, exit code out. Commands import the library only when they run."""

import sys
from importlib import import_module

import click

from exact import __version__
from exact.errors import ExactError, UndecidedError

COMMANDS = ("report", "run", "flatten", "prove", "check", "diff", "orders", "reveal", "hopfield", "show")


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return import_module(f"exact.cli.{cmd_name}").command if cmd_name in COMMANDS else None

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        ctx.meta["exact.arguments"] = list(args)  # a report ends with the command that made it
        return super().resolve_command(ctx, args)

    def invoke(self, ctx: click.Context) -> object:
        try:
            return super().invoke(ctx)
        except ExactError as error:
            message = "".join(c if c.isprintable() else " " for c in str(error))
            click.echo(f"exact: {message}", err=True)
            sys.exit(3 if isinstance(error, UndecidedError) else 2)
        except MemoryError:
            click.echo("exact: out of memory; use fewer inputs at a time, or pick one layer", err=True)
            sys.exit(2)
        except KeyboardInterrupt:
            click.echo("exact: interrupted", err=True)
            sys.exit(130)


@click.group(cls=_Commands, name="exact", context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__)
def main() -> None:
    """What a neural network computes exactly, and how far floats stray from that.

    Exit codes: 0 holds, 1 does not hold, 2 bad input, 3 undecided.
    """
