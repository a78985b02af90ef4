"""The options that several commands take, and the types of their values."""

import functools
from collections.abc import Callable, Container
from typing import Any, TypeAlias

import click

from exact.errors import ExactError

Command: TypeAlias = Callable[..., Any]


class WithInputs(click.Command):
    """Its inputs go by --inputs, though those of `check` may stand alone."""

    allow_extra_args = True

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        if extra := super().parse_args(ctx, args):
            ctx.fail(f"{extra[0]} is one argument too many; if it holds inputs, write --inputs {extra[0]}")
        return extra


class WholeNumber(click.ParamType):  # type: ignore[type-arg]  # generic only in later releases
    name = "N"

    def __init__(self, least: int) -> None:
        self.least = least

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> int:
        if (number := click.INT.convert(value, param, ctx)) < self.least:
            place = param.opts[0] if param else "it"
            raise ExactError(f"{place} is {number}; give a whole number, {self.least} or more")
        return int(number)


def sizes(context: click.Context, parameter: click.Parameter, text: str | None) -> tuple[int, ...] | None:
    """Reads an option that is a shape."""
    if text is None:
        return None
    words = text.lower().replace("×", "x").replace(",", "x").split("x")
    if len(words) > 8 or not all(size.strip().isdecimal() and len(size) < 10 and int(size) for size in words):
        raise ExactError(
            f"{parameter.opts[0]} is {text!r}; give up to eight positive sizes, such as 28x28 or 3,32,32"
        )
    return tuple(map(int, words))


def seed_option(drawn: str) -> Callable[[Command], Command]:
    return click.option("--seed", type=WholeNumber(0), default=0, show_default=True, help=f"For {drawn}.")


scheduler_option = click.option(
    "--scheduler", metavar="ADDRESS", help="Spread the work over this Dask scheduler's workers."
)
input_shape_option = click.option(
    "--input-shape", callback=sizes, metavar="SIZES", help="If the model leaves it open, such as 3,32,32."
)

MODEL_OPTIONS = ("activations", "layer", "quantization", "normalise")


def model_options(function: Command) -> Command:
    """The command gets those that were given as one dict, `loading`, which `exact.load` takes."""

    @click.option(
        "--activations",
        metavar="NAMES",
        help="For a state dict: one activation for all hidden layers (relu; none), or a list (relu,tanh).",
    )
    @click.option("--layer", metavar="NAMES", help="For a state dict: the layers to load, in running order.")
    @click.option(
        "--quantization",
        metavar="WORDS",
        help="For a quantized checkpoint, what its config leaves open: a layout, block=SIZES, weights-only.",
    )
    @click.option(
        "--no-normalise",
        "normalise",
        flag_value=False,
        default=None,
        help="For an NNet file: only the layers, without clipping and scaling.",
    )
    @functools.wraps(function)
    def grouped(**options: Any) -> Any:
        loading = {name: value for name in MODEL_OPTIONS if (value := options.pop(name)) is not None}
        return function(loading=loading, **options)

    return grouped


def refuse_options(names: Container[str | None], need: str) -> None:
    """An option that would be ignored is an error."""
    context = click.get_current_context()
    for option in context.command.params:
        given = context.get_parameter_source(option.name or "") is click.core.ParameterSource.COMMANDLINE
        if given and option.name in names:
            raise ExactError(f"{option.opts[0]} needs {need}; give that, or leave it out")
