from dataclasses import replace
from typing import Any

import click

import exact
from exact.cli.inputs import read_inputs
from exact.cli.options import WithInputs, input_shape_option, model_options, seed_option
from exact.cli.outputs import finish, output_option


@click.command("diff", cls=WithInputs)
@click.argument("before")
@click.argument("after")
@click.option(
    "--inputs", multiple=True, metavar="FILE", help="Measure the outputs on these.  [default: random]"
)
@click.option(
    "--format",
    metavar="FORMAT",
    help="The format that the rewrite was done in.  [default: each tensor's dtype]",
)
@click.option(
    "--floats", metavar="RECIPE", help="Run both under this recipe.  [default: each in its own format]"
)
@click.option(
    "--box",
    nargs=2,
    metavar="LOWER UPPER",
    help="For affine networks: also the exact largest difference with every input between these numbers.",
)
@input_shape_option
@click.option("--scheme", metavar="SCHEME", help="What AFTER was quantized by.  [default: any known scheme]")
@click.option("--calibrated", is_flag=True, help="Accept quantization scales that follow no known rule.")
@seed_option("the inputs that are drawn")
@model_options
@output_option
def command(
    before: str, after: str, inputs: tuple[str, ...], outputs: tuple[str, ...], loading: Any, **options: Any
) -> None:
    """Check that the model AFTER is a correct rewrite of BEFORE: fused, merged, converted or quantized.

    Splits their difference into algebra, weight rounding and evaluation rounding. Exits with 0 if they are
    equal or differ by rounding or quantization, 1 if AFTER is wrong, and 3 if that cannot be told.
    """
    nets = [exact.load(path, **loading) for path in (before, after)]
    x = read_inputs(nets[0], inputs) if inputs else None
    record = replace(exact.diff(nets[0], nets[1], x, **options), names=(before, after))
    finish(record, outputs, [before, after, *inputs], options["seed"])
