from dataclasses import replace
from typing import Any

import click

from exact.cli.batches import read_inputs
from exact.cli.common import finish, load_model, model_options, output_option, sizes


@click.command(name="diff")
@click.argument("before")
@click.argument("after")
@click.option("--inputs", multiple=True, metavar="FILE", help="Measure the outputs on these. Default: drawn.")
@click.option(
    "--format", metavar="FORMAT", help="The format that the fold was done in. Default: each tensor's dtype."
)
@click.option(
    "--floats", metavar="RECIPE", help="Run both under this recipe. Default: each in its own format."
)
@click.option(
    "--box",
    nargs=2,
    metavar="LOWER UPPER",
    help="For affine networks: also the exact largest difference with every input between these numbers.",
)
@click.option(
    "--input-shape",
    callback=sizes,
    metavar="SIZES",
    help="One input's shape, if the models leave it open: 3,32,32.",
)
@click.option("--scheme", metavar="SCHEME", help="What AFTER was quantized by. Default: any known scheme.")
@click.option("--calibrated", is_flag=True, help="Accept quantization scales that follow no known rule.")
@click.option("--seed", type=int, default=0, show_default=True, help="For the inputs that are drawn.")
@model_options
@output_option
def command(
    before: str,
    after: str,
    inputs: tuple[str, ...],
    format: str | None,
    floats: str | None,
    box: tuple[str, str] | None,
    input_shape: tuple[int, ...] | None,
    seed: int,
    scheme: str | None,
    calibrated: bool,
    outputs: tuple[str, ...],
    **options: Any,
) -> None:
    """Check that AFTER is a right rewrite of BEFORE.

    Splits their difference into algebra, weight rounding and evaluation rounding. Exits with 0 if they are
    equal or differ by rounding or quantization, 1 if AFTER is wrong, and 3 if that cannot be told.
    """
    from exact.verify.diff import diff

    nets = [load_model(path, **options) for path in (before, after)]
    x = read_inputs(nets[0], inputs) if inputs else None
    settings: dict[str, Any] = {"format": format, "floats": floats, "box": box, "input_shape": input_shape}
    record = diff(nets[0], nets[1], x, **settings, seed=seed, scheme=scheme, calibrated=calibrated)
    finish(replace(record, names=(before, after)), outputs, [before, after, *inputs], seed)
