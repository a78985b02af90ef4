import re
from pathlib import Path

import click

from exact.cli.outputs import finish, output_option


@click.command("prove")
@click.argument("targets", nargs=-1, metavar="[FILE | NAME]...")
@click.option(
    "--time-limit",
    type=float,
    metavar="SECONDS",
    help="For each theorem, which is then unknown.  [default: 60 for each call of prove]",
)
@click.option("--exact-constants", is_flag=True, help="Take each float constant at its stored value.")
@click.option("--list", "only_list", is_flag=True, help="List the theorems, and run none.")
@output_option
def command(
    targets: tuple[str, ...],
    time_limit: float | None,
    exact_constants: bool,
    only_list: bool,
    outputs: tuple[str, ...],
) -> None:
    """Prove theorems: your own, or those that come with exact.

    FILE is a Python file of @exact.theorem functions, a folder of such files, or FILE::THEOREM. It is run as
    a program. NAME is a bundled theorem or subject. With neither, all bundled theorems run.
    """
    from exact.verify.theorems.files import find, run_theorems

    targets = tuple(re.sub(r"\.py:(\w+)$", r".py::\1", target) for target in targets)  # as check names code
    if only_list:
        for theorem in find(targets):
            click.echo(f"{theorem.name}: {theorem.statement}".removesuffix(": "))
        return
    paths = [Path(target.partition("::")[0]) for target in targets]
    files = [own for path in paths for own in (path, *sorted(path.glob("[!_]*.py"))) if own.suffix == ".py"]
    finish(run_theorems(targets, time_limit, exact_constants), outputs, inputs=files)
