"""`exact show`: a saved result, rendered again."""

import click

from exact.cli.common import deliver, output_option


@click.command("show")
@click.argument("result", metavar="RESULT.json")
@click.option("--details", is_flag=True, help="Print the whole report, not only its summary.")
@output_option
def command(result: str, details: bool, outputs: tuple[str, ...]) -> None:
    """Show a saved result again, or save it in another form.

    The report keeps the input hashes, versions and command of the run that made it, and the exit code is
    that run's.
    """
    from exact.report import Provenance, saved

    record, provenance = saved.read(result)
    if provenance is None and (outputs or details):
        provenance = Provenance.collect()
    deliver(record, outputs, provenance, details)
