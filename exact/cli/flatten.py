from contextlib import suppress
from dataclasses import replace
from typing import Any

import click

from exact.cli.batches import read_inputs
from exact.cli.common import finish, load_model, model_options, outputs_with
from exact.errors import ExactError

EXPORTS = (".onnx", ".safetensors")


@click.command(name="flatten")
@click.argument("model")
@click.option(
    "--floats", metavar="RECIPE", help="Carry out the collapse under this recipe instead of exactly."
)
@click.option(
    "--format", metavar="FORMAT", help="Round .onnx and .safetensors to this. [default: the model's]"
)
@click.option("--inputs", multiple=True, metavar="FILE", help="Measure that rounding on these inputs.")
@click.option("--seed", type=click.IntRange(0), default=0, help="Of the inputs drawn when none are given.")
@model_options
@outputs_with(*EXPORTS)
def command(
    model: str,
    floats: str | None,
    format: str | None,
    inputs: tuple[str, ...],
    seed: int,
    outputs: tuple[str, ...],
    **options: Any,
) -> None:
    """Collapse each run of affine steps.

    -o FILE.json holds the collapsed network without loss, and every command takes it as a model.
    -o FILE.onnx and -o FILE.safetensors round each weight once, and say what that cost.
    """
    from exact.files import models, networks
    from exact.floats import Floats
    from exact.verify.flattening import describe, rounding_cost
    from exact.verify.network.comparison import draw_inputs

    exports = [path for path in outputs if path.lower().endswith(EXPORTS)]
    if (format or inputs) and not exports:
        raise ExactError(
            "--format and --inputs concern a rounded file; add -o FILE.onnx or -o FILE.safetensors"
        )
    recipe = None if floats is None else Floats.of(floats)
    net = load_model(model, **options)
    x = read_inputs(net, inputs) if inputs else None
    if exports and not inputs:
        with suppress(ExactError):  # tokens and open sizes cannot be drawn; the result says so
            x = draw_inputs(net, None, seed)
    flat, found = net.collapse(recipe)
    target, costs = models.export_format(net, format), []
    for path in exports:
        costs.append(rounding_cost(flat, models.save(flat, path, target), path, target, x))
        click.echo(f"Saved {click.format_filename(path)}", err=True)
    network = networks.document(flat) if any(path.lower().endswith(".json") for path in outputs) else None
    record = replace(describe(net, found, recipe), costs=tuple(costs), network=network)
    drawn = seed if exports and not inputs else None
    finish(record, [path for path in outputs if path not in exports], [model, *inputs], drawn)
