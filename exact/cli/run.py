import re
from typing import Any

import click

import exact
from exact.cli.inputs import read_inputs, split_numbers
from exact.cli.options import WithInputs, model_options, scheduler_option
from exact.cli.outputs import finish, outputs_with, say_saved, split_outputs
from exact.errors import ExactError, located

TENSORS = (".csv", ".npy")


@click.command("run", cls=WithInputs)
@click.argument("model")
@click.option("--inputs", multiple=True, metavar="FILE", help="One input or a batch.")
@click.option("-x", "typed", metavar="NUMBERS", help="One input, as written: -x 0.5,-0.2,1/3")
@click.option("--floats", metavar="RECIPE", help="Run under this recipe instead of exactly.")
@click.option("--round", "format", metavar="FORMAT", help="Round the exact outputs once, to this format.")
@click.option(
    "--working", is_flag=True, help="Show every product of every dense neuron, for the first input."
)
@click.option("--neuron", "neurons", multiple=True, metavar="LAYER:INDEX", help="Show this neuron's working.")
@model_options
@scheduler_option
@outputs_with(*TENSORS)
def command(
    model: str,
    inputs: tuple[str, ...],
    typed: str | None,
    floats: str | None,
    format: str | None,
    working: bool,
    neurons: tuple[str, ...],
    scheduler: str | None,
    outputs: tuple[str, ...],
    loading: dict[str, Any],
) -> None:
    """Print MODEL's exact outputs, as fractions; or those that a float recipe gives, bit for bit."""
    from exact.files.tensors import write_tensor

    if bool(inputs) == (typed is not None):
        raise ExactError("give the input once: either --inputs FILE, or -x 0.5,-0.2,1/3")
    net = exact.load(model, **loading)
    tensors, reports = split_outputs(outputs, TENSORS)
    if tensors and len(net.graph.outputs) > 1:
        raise ExactError(f"{tensors[0]}: the model has {len(net.graph.outputs)} outputs; save them as .json")
    if typed is None:
        x = read_inputs(net, inputs)
    else:
        with located("-x"):
            x = net.batch(split_numbers(typed))
    shown = [_neuron(text) for text in neurons] or working
    record = exact.run(net, x, floats, round=format, working=shown, scheduler=scheduler)
    for path in tensors:
        write_tensor(path, *record.outputs.values())
        say_saved(path)
    finish(record, reports, [model, *inputs])


def _neuron(text: str) -> tuple[int, int]:
    if not (found := re.fullmatch(r"(\d{1,9}):(\d{1,9})", text)):
        raise ExactError(f"--neuron is {text!r}; give LAYER:INDEX counted from 0, such as 0:3")
    return int(found[1]), int(found[2])
