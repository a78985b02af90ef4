"""`exact orders`: what every other order would have given."""

from typing import Any

import click

from exact.cli.batches import split_numbers
from exact.cli.common import finish, load_model, model_options, output_option


@click.command("orders")
@click.argument("file", required=False)
@click.option(
    "--terms", metavar="NUMBERS", help="The terms or weights as written, in place of FILE: 1e8,1,-1e8"
)
@click.option("--inputs", multiple=True, metavar="FILE", help="The other factors, or the model's inputs.")
@click.option("-x", "typed", metavar="NUMBERS", help="The same, as written: -x 0.5,-0.2,1/3")
@click.option("--count", type=click.IntRange(1), help="Draw this many inputs for a model.  [default: 8]")
@click.option("--bias", metavar="NUMBERS", help="One for a dot product, or one for each row of a matrix.")
@click.option(
    "--floats", default="float32", show_default=True, metavar="RECIPE", help="A format or a recipe."
)
@click.option("--decide", type=click.Choice(["argmax", "sign"]), help="Exit by whether this is stable.")
@click.option(
    "--value", metavar="NAME", help="Study this value of a model.  [default: its first float output]"
)
@click.option("--whole-trace", is_flag=True, help="Show every step of the sum, however long.")
@click.option("--samples", type=click.IntRange(0), help="Random trees to try.  [default: up to 32]")
@click.option("--searches", type=click.IntRange(0), default=16, show_default=True, help="For a model.")
@click.option("--seed", type=click.IntRange(0, 2**63 - 1), default=0, help="For trees and drawn inputs.")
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
    value: str | None,
    whole_trace: bool,
    outputs: tuple[str, ...],
    decide: str | None,
    samples: int | None,
    searches: int,
    seed: int,
    **options: Any,
) -> None:
    """Study a sum, a dot product or a model's outputs over all orders of addition.

    FILE is a model, or a tensor (.npy, text, or ARCHIVE:NAME): a row of terms, or a matrix with a sum in each
    row. With --decide the exit code is 1 for a flip or a tie, and 3 if that is unknown.
    """
    from exact.cli.batches import read_inputs
    from exact.errors import ExactError
    from exact.floats import Floats
    from exact.nets.net import Layer, Net
    from exact.verify.orders.records import Stability
    from exact.verify.orders.study import extremes

    if (file is None) == (terms is None):
        raise ExactError("give the sum or the model once: either FILE, or --terms 1e8,1,-1e8")
    if bool(inputs) + (typed is not None) + (count is not None) > 1:
        raise ExactError("give the inputs once: --inputs FILE, -x NUMBERS or --count N")
    recipe, x, biases = Floats.of(floats), _numbers(typed), _numbers(bias)
    subject: Any = _numbers(terms) if file is None else _tensor(file, recipe)
    if subject is None and file is not None:
        subject = load_model(file, **options)
    elif file is not None and subject.ndim == 2:
        ones = x is None and not inputs and not count
        subject, x, biases = Net([Layer(subject, biases)]), [1] * subject.shape[1] if ones else x, None
    if isinstance(subject, Net):
        if inputs:
            x = read_inputs(subject, inputs)
        elif x is None:
            from exact.verify.inputs import draw_inputs

            x = draw_inputs(subject, count or 8, seed)
    elif count or inputs[1:]:
        raise ExactError("a dot product takes one row of factors: -x NUMBERS, or one --inputs FILE")
    elif inputs:
        x = _tensor(inputs[0], recipe, surely=True)
    effort = {"samples": samples, "searches": searches, "seed": seed}
    study = extremes(
        subject, recipe, x, bias=biases, decide=decide, value=value, whole_trace=whole_trace, **effort
    )
    read = [file, *inputs, floats if floats.lower().endswith(".json") else None]
    finish(Stability(study) if decide else study, outputs, read, seed)


def _numbers(text: str | None) -> Any:
    """Each stays text, and so exact, unless it is infinite or NaN."""
    if text is None:
        return None
    words = split_numbers(text)
    return [
        float(word) if word.lstrip("+-").lower() in ("inf", "nan") and word[1] not in "+-" else word
        for word in words
    ]


def _tensor(path: str, recipe: Any, surely: bool = False) -> Any:
    """None if the file is a model. A table of one row or one column is a row."""
    from exact.errors import ExactError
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
