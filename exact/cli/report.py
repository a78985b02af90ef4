from pathlib import Path
from typing import Any

import click

import exact
from exact.cli.inputs import files_among, read_inputs, read_values
from exact.cli.options import (
    MODEL_OPTIONS,
    WholeNumber,
    WithInputs,
    model_options,
    refuse_options,
    scheduler_option,
    seed_option,
)
from exact.cli.outputs import finish, output_option
from exact.errors import ExactError

DEFAULT_PAGE = "exact-report.html"


@click.command("report", cls=WithInputs)
@click.argument("model", required=False)
@click.option("--inputs", multiple=True, metavar="FILE", help="One input or a batch.  [default: random]")
@click.option(
    "--floats",
    multiple=True,
    metavar="RECIPE",
    help="Such as bfloat16,accumulate=float32. Can be repeated.  [default: six usual ones]",
)
@click.option(
    "--decide",
    type=click.Choice(["argmax", "argmin", "sign"]),
    help="How the model's output becomes a decision.  [default: argmax, for a row of scores]",
)
@click.option("--same-decision", is_flag=True, help="Fail if a recipe changes a decision.")
@click.option("--max-error", metavar="NUMBER", help="Fail if an output lies further than this from exact.")
@click.option("--max-ulps", metavar="NUMBER", help="The same, in ulps of the output's format.")
@click.option("--count", type=WholeNumber(1), help="How many inputs to draw.  [default: up to 100]")
@seed_option("the inputs that are drawn")
@click.option("--box", nargs=2, metavar="LOWER UPPER", help="Also prove bounds for all inputs in this box.")
@click.option("--property", metavar="FILE", help="The same for a VNN-LIB file's box, and prove its property.")
@click.option("--time-limit", type=float, metavar="SECONDS", help="For each proof.  [default: 20]")
@model_options
@scheduler_option
@output_option
def command(
    model: str | None,
    inputs: tuple[str, ...],
    floats: tuple[str, ...],
    outputs: tuple[str, ...],
    loading: dict[str, Any],
    **asked: Any,
) -> None:
    """Run MODEL exactly and in floats, and report the errors and the decisions that change.

    With no MODEL, this is a tour of three examples. Without -o, the page is saved as exact-report.html. A
    limit applies to every recipe in the report, so name yours with --floats.
    """
    outputs = outputs or (DEFAULT_PAGE,)
    box, claim, time_limit = (asked.pop(name) for name in ("box", "property", "time_limit"))
    if box and claim:
        raise ExactError(f"{claim} states the box; leave out --box")
    if not (box or claim):
        refuse_options(["time_limit"], "--box or --property")
    if inputs and asked["count"]:
        raise ExactError("--count is for drawn inputs; leave it out when you give --inputs")
    if model is None:
        refuse_options(["inputs", "box", "property", *asked, *MODEL_OPTIONS], "a model")
        from exact.verify.network.examples import tour

        finish(tour(floats), outputs)
    net = exact.load(model, **loading)
    x = read_inputs(net, inputs) if inputs else None
    asked["name"] = Path(model).name
    if box or claim:
        from exact.verify.certify.reporting import report_on_box

        region = [read_values(text, "--box") for text in box] if box else [Path(claim)]
        boxed = report_on_box(net, region, x, floats, 20 if time_limit is None else time_limit, **asked)
        finish(boxed, outputs, [model, *inputs, claim, *files_among(box or ())], asked["seed"])
    record = exact.compare(net, x, floats or None, **asked)
    finish(record, outputs, [model, *inputs], record.seed)
