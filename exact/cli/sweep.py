"""`exact sweep`: rounding error against size."""

from contextlib import ExitStack
from typing import Any

import click

from exact.cli.options import WholeNumber, seed_option, sizes
from exact.cli.outputs import finish, output_option
from exact.errors import ExactError


@click.command("sweep")
@click.argument("function", default="sum")
@click.option("--size", type=WholeNumber(1), help="Take the powers of two up to this.")
@click.option("--sizes", callback=sizes, metavar="N,N,...", help="Take just these, at most eight.")
@click.option(
    "--floats", multiple=True, metavar="RECIPE", help="Can be repeated.  [default: five in float16]"
)
@click.option("--inputs", default="uniform", metavar="NAME", help="uniform, normal, or your own function.")
@click.option("--trials", type=WholeNumber(1), default=8, show_default=True, help="Inputs of each size.")
@seed_option("the inputs")
@output_option
def command(function: str, inputs: str, outputs: tuple[str, ...], **options: Any) -> None:
    """Plot the rounding error of FUNCTION against the size of its input, under several recipes.

    FUNCTION is sum, dot, mean, variance, norm or softmax; or your own NumPy or PyTorch function, as
    FILE.py:NAME or MODULE:NAME. Naming one runs its code. --inputs may name a function of (n, random) too.
    """
    from exact.files.scripts import file_of, named_function
    from exact.verify.sweep import sweep

    if options["size"] and options["sizes"]:
        raise ExactError("give the sizes once: either --size or --sizes")
    names, seed = (function, inputs), options["seed"]
    with ExitStack() as stack:
        code, draw = (stack.enter_context(named_function(n)) if ":" in n[1:] else n for n in names)
        chosen, floats = options["size"] or options["sizes"], options["floats"] or None
        record = sweep(code, chosen, floats, inputs=draw, trials=options["trials"], seed=seed)
    finish(record, outputs, map(file_of, names), seed)
