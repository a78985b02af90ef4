from typing import Any

import click

from exact.cli.batches import read_inputs, scheduler_option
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
    if inputs and count:
        raise ExactError("--count is for drawn inputs; leave it out when you give --inputs")
    if model is None:
        if inputs or count or any(options.values()) or any(asked.values()):
            raise ExactError("these options need a model; name one, as in: exact report model.onnx")
        from exact.verify.network.examples import tour

        finish(tour(floats), outputs)
    net = load_model(model, **options)
    x = read_inputs(net, inputs) if inputs else None
    name = Path(model).name
    record = compare(net, x, floats or None, count=count, seed=seed, name=name, scheduler=scheduler, **asked)
    finish(record, outputs, [model, *inputs], record.seed)
