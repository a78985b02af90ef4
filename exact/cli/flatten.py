from contextlib import suppress
from dataclasses import replace
from typing import Any

import click

import exact
from exact.cli.inputs import read_inputs
from exact.cli.options import WithInputs, model_options, refuse_options, seed_option
from exact.cli.outputs import finish, outputs_with, say_saved, split_outputs
from exact.errors import ExactError

EXPORTS = (".onnx", ".safetensors")


@click.command("flatten", cls=WithInputs)
@click.argument("model")
@click.option(
    "--floats", metavar="RECIPE", help="Carry out the collapse under this recipe instead of exactly."
)
@click.option(
    "--format", metavar="FORMAT", help="Round .onnx and .safetensors to this.  [default: the model's]"
)
@click.option("--inputs", multiple=True, metavar="FILE", help="Measure that rounding on these inputs.")
@seed_option("the inputs that are drawn")
@model_options
@outputs_with(*EXPORTS)
def command(
    model: str,
    floats: str | None,
    format: str | None,
    inputs: tuple[str, ...],
    seed: int,
    outputs: tuple[str, ...],
    loading: dict[str, Any],
) -> None:
    """Collapse each run of affine layers in MODEL into one, which is exactly the same function.

    -o FILE.json holds the collapsed network without loss, and every command takes it as a model.
    -o FILE.onnx and -o FILE.safetensors round each weight once, and say what that cost.
    """
    from exact.files import models, networks
    from exact.files.atomic import write_atomically
    from exact.verify.flattening import describe, rounding_cost
    from exact.verify.inputs import draw_inputs

    exports, reports = split_outputs(outputs, EXPORTS)
    if not exports:
        refuse_options(["format", "inputs"], "-o FILE.onnx or -o FILE.safetensors")
    recipe = None if floats is None else exact.Floats.of(floats)
    net = exact.load(model, **loading)
    x = read_inputs(net, inputs) if inputs else None
    if exports and not inputs:
        with suppress(ExactError):  # tokens and open sizes cannot be drawn; the result says so
            x = draw_inputs(net, None, seed)
    flat, found = net.collapse(recipe)
    target = models.export_format(net, format)
    files = [(path, *models.encode(flat, path, target)) for path in exports]
    costs = [rounding_cost(flat, written, path, target, x) for path, written, _ in files]
    network = networks.document(flat) if any(path.lower().endswith(".json") for path in outputs) else None
    record = replace(describe(net, found, recipe), costs=tuple(costs), network=network)
    for path, _, content in files:  # only now, when nothing is left to refuse
        write_atomically(path, content)
        say_saved(path)
    drawn = seed if exports and not inputs else None
    finish(record, reports, [model, *inputs], drawn)
