from typing import Any

import click

from exact.cli.batches import files_among, read_inputs, read_values, scheduler_option
from exact.cli.common import finish, load_model, model_options, output_option

DEFAULT_PAGE = "exact-report.html"


@click.command(name="report")
@click.argument("model", required=False)
@click.option("--inputs", multiple=True, metavar="FILE", help="One input or a batch. Default: seeded draws.")
@click.option("--floats", multiple=True, metavar="RECIPE", help="A recipe to compare. Can be repeated.")
@click.option(
    "--decide",
    type=click.Choice(["argmax", "argmin", "sign"]),
    help="How the model's output becomes a decision. Default: argmax, for a row of scores.",
)
@click.option("--same-decision", is_flag=True, help="Fail if a recipe changes a decision.")
@click.option("--max-error", metavar="NUMBER", help="Fail if an output lies further than this from exact.")
@click.option("--max-ulps", metavar="NUMBER", help="The same, in ulps of the recipe's output format.")
@click.option("--count", type=click.IntRange(1), help="How many inputs to draw. Default: up to 100.")
@click.option("--seed", type=click.IntRange(0), default=0, help="For the drawn inputs.")
@click.option(
    "--box", nargs=2, metavar="LOWER UPPER", help="Lead with guarantees for all inputs in this box."
)
@click.option("--property", metavar="FILE", help="The same for a VNN-LIB file's box, and prove its property.")
@click.option(
    "--time-limit", type=float, metavar="SECONDS", help="For each of those guarantees. Default: 20."
)
@model_options
@scheduler_option
@output_option
def command(
    model: str | None,
    inputs: tuple[str, ...],
    floats: tuple[str, ...],
    count: int | None,
    seed: int,
    scheduler: str | None,
    outputs: tuple[str, ...],
    **options: Any,
) -> None:
    """Exact outputs, and how far float recipes stray from them.

    With no MODEL: the ruler network, the ear memory and the theorems. Without -o, the page is saved as
    exact-report.html. A limit applies to every recipe in the report, so name yours with --floats.
    """
    from pathlib import Path

    from exact.errors import ExactError
    from exact.verify.network.comparison import compare

    outputs = outputs or (DEFAULT_PAGE,)
    asked = {name: options.pop(name) for name in ("decide", "same_decision", "max_error", "max_ulps")}
    box, claim, time_limit = (options.pop(name) for name in ("box", "property", "time_limit"))
    if (box and claim) or (time_limit is not None and not (box or claim)):
        raise ExactError("give one of --box and --property, or else no --time-limit")
    if inputs and count:
        raise ExactError("--count is for drawn inputs; leave it out when you give --inputs")
    if model is None:
        if inputs or count or box or claim or any(options.values()) or any(asked.values()):
            raise ExactError("these options need a model; name one, as in: exact report model.onnx")
        from exact.verify.network.examples import tour

        finish(tour(floats), outputs)
    net = load_model(model, **options)
    x = read_inputs(net, inputs) if inputs else None
    asked |= {"count": count, "seed": seed, "name": Path(model).name, "scheduler": scheduler}
    if box or claim:
        from exact.verify.certify.reporting import report_on_box

        region = [read_values(text, "--box") for text in box] if box else [Path(claim)]
        boxed = report_on_box(net, region, x, floats, 20 if time_limit is None else time_limit, **asked)
        finish(boxed, outputs, [model, *inputs, claim, *files_among(box or ())], seed)
    record = compare(net, x, floats or None, **asked)
    finish(record, outputs, [model, *inputs], record.seed)
