"""`exact show`: a saved result, rendered again."""

import click

from exact.cli.options import refuse_options
from exact.cli.outputs import deliver, output_option


@click.command("show")
@click.argument("result", metavar="RESULT.json")
@click.option("--details", is_flag=True, help="Print the whole report, not only its summary.")
@click.option("--recheck", is_flag=True, help="Compute it again, and fail on any difference.")
@click.option(
    "--code",
    multiple=True,
    metavar="FILE.py|MODULE:NAME",
    help="With --recheck: code that the result came from, which may be run. Can be repeated.",
)
@output_option
def command(
    result: str, details: bool, recheck: bool, code: tuple[str, ...], outputs: tuple[str, ...]
) -> None:
    """Show a saved result again, recheck it, or save it in another form.

    The report keeps the input hashes, versions and command of the run that made it, and the exit code is
    that run's. With --recheck it is 1 if anything differs.
    """
    from exact.report import Provenance, saved

    if recheck:
        from exact.cli.recheck import recheck as computed_again

        found = computed_again(result, code, outputs)
        deliver(found, outputs, Provenance.collect([result]) if outputs or details else None, details)
    refuse_options(["code"], "--recheck")
    record, provenance = saved.read(result)
    if provenance is None and (outputs or details):
        provenance = Provenance.collect()
    deliver(record, outputs, provenance, details)
