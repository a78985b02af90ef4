"""`exact orders`: what every other order would have given."""

from typing import Any

import click

import exact
from exact.cli.inputs import read_inputs, typed_numbers
from exact.cli.options import (
    MODEL_OPTIONS,
    WholeNumber,
    WithInputs,
    model_options,
    refuse_options,
    seed_option,
)
from exact.cli.outputs import finish, output_option
from exact.errors import ExactError


@click.command("orders", cls=WithInputs)
@click.argument("file", required=False)
@click.option(
    "--terms", metavar="NUMBERS", help="The terms or weights as written, in place of FILE: 1e8,1,-1e8"
)
@click.option("--inputs", multiple=True, metavar="FILE", help="The other factors, or the model's inputs.")
@click.option("-x", "typed", metavar="NUMBERS", help="The same, as written: -x 0.5,-0.2,1/3")
@click.option("--count", type=WholeNumber(1), help="Draw this many inputs for a model.  [default: 8]")
@click.option("--bias", metavar="NUMBERS", help="One for a dot product, or one for each row of a matrix.")
@click.option(
    "--floats", default="float32", show_default=True, metavar="RECIPE", help="A format or a recipe."
)
@click.option("--decide", type=click.Choice(["argmax", "sign"]), help="Fail if an order changes this.")
@click.option(
    "--value", metavar="NAME", help="Study this value of a model.  [default: its first float output]"
)
@click.option("--whole-trace", is_flag=True, help="Show every step of the sum, however long.")
@click.option("--samples", type=WholeNumber(0), help="Random trees to try.  [default: up to 32]")
@click.option(
    "--searches", type=WholeNumber(0), default=16, show_default=True, help="Inputs of a model to search."
)
@seed_option("the random trees and the inputs that are drawn")
@model_options
@output_option
def command(
    file: str | None,
    terms: str | None,
    inputs: tuple[str, ...],
    typed: str | None,
    count: int | None,
    bias: str | None,
    floats: str,
    outputs: tuple[str, ...],
    loading: dict[str, Any],
    **options: Any,
) -> None:
    """Study a sum, a dot product or a model's outputs over all orders of addition.

    FILE is a model, or a tensor (.npy, text, or ARCHIVE:NAME): a row of terms, or a matrix with a sum in each
    row. With --decide the exit code is 1 for a flip or a tie, and 3 if that is unknown.
    """
    from exact.verify.inputs import draw_inputs
    from exact.verify.orders.records import Stability

    if (file is None) == (terms is None):
        raise ExactError("give the sum or the model once: either FILE, or --terms 1e8,1,-1e8")
    if bool(inputs) + (typed is not None) + (count is not None) > 1:
        raise ExactError("give the inputs once: --inputs FILE, -x NUMBERS or --count N")
    recipe, x, biases = exact.Floats.of(floats), typed_numbers(typed), typed_numbers(bias)
    subject: Any = typed_numbers(terms) if file is None else _tensor(file, recipe)
    if subject is not None:
        refuse_options(MODEL_OPTIONS, "a model")
    if subject is None and file is not None:
        subject = exact.load(file, **loading)
    elif file is not None and subject.ndim == 2:
        if x is None and not inputs and not count:
            x = [1] * subject.shape[1]
        subject, biases = exact.Net([exact.Layer(subject, biases)]), None
    if isinstance(subject, exact.Net):
        if inputs:
            x = read_inputs(subject, inputs)
        elif x is None:
            x = draw_inputs(subject, count or 8, options["seed"])
    elif count or inputs[1:]:
        raise ExactError("a dot product takes one row of factors: -x NUMBERS, or one --inputs FILE")
    elif inputs:
        x = _tensor(inputs[0], recipe, surely=True)
    study = exact.extremes(subject, recipe, x, bias=biases, **options)
    finish(Stability(study) if options["decide"] else study, outputs, [file, *inputs], options["seed"])


def _tensor(path: str, recipe: Any, surely: bool = False) -> Any:
    """None if the file is a model. A table of one row or one column is a row."""
    from exact.files.paths import split_name
    from exact.files.tensors import is_text, read_tensor

    file, name = split_name(path)
    ending = file.suffix.lower()
    if not (surely or name or ending in (".npy", ".pb") or (is_text(path) and ending != ".json")):
        return None
    try:
        values = read_tensor(path)
    except ExactError:  # text that holds inf or nan can be read only as floats
        values = read_tensor(path, format=recipe.format)
    return values.reshape(-1) if values.size in values.shape else values
