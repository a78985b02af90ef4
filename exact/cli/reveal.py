"""`exact reveal`: the recipe of a black-box kernel, or how two kernels differ."""

import os

import click

from exact.cli.options import WholeNumber, seed_option
from exact.cli.outputs import check_output, finish, output_option
from exact.errors import ExactError


@click.command("reveal")
@click.argument("kernel")
@click.argument("other", required=False)
@click.option("--terms", "-n", type=WholeNumber(1), help="The length of each sum.")
@click.option("--batch", type=WholeNumber(1), help="Rows of x.  [default: 1]")
@click.option("--outputs", "rows", type=WholeNumber(1), help="Rows of w.  [default: 1]")
@click.option(
    "--format",
    type=click.Choice(["bfloat16", "float16", "float32", "float64"]),
    help="Of x and w.  [default: float32]",
)
@click.option("--x", metavar="FILE", help="Take x[batch, n] from a file, in place of the sizes.")
@click.option("--w", metavar="FILE", help="Take w[out, n] from a file. Without it, --x is for a plain sum.")
@click.option("--sum", "sums", is_flag=True, help="Your function takes x alone and sums its last axis.")
@click.option("--against", metavar="RECIPE", help="Compare with a recipe: its text, or a file from --save.")
@click.option("--save", metavar="RECIPE.json", help="Save the recipe, for --floats and --against.")
@seed_option("the inputs that confirm the recipe")
@output_option
def command(
    kernel: str,
    other: str | None,
    terms: int | None,
    batch: int | None,
    rows: int | None,
    format: str | None,
    x: str | None,
    w: str | None,
    sums: bool,
    against: str | None,
    save: str | None,
    seed: int,
    outputs: tuple[str, ...],
) -> None:
    """Find the recipe that reproduces KERNEL bit for bit. Given OTHER too, compare the two.

    A kernel is numpy.sum, numpy.dot, numpy.matmul, torch.sum, torch.linear or onnxruntime.matmul; or your own
    function of (x, w) that returns x @ w.T, as FILE.py:NAME or MODULE:NAME. Naming one runs its code.

    Exits with 1 if a kernel is not a fixed tree, or if the two differ.
    """
    from exact.files.scripts import file_of
    from exact.files.tensors import read_tensor
    from exact.floats import Floats
    from exact.verify.reveal import compare, examine, kernels

    if other and (against or save):
        raise ExactError("--against and --save take one kernel; leave out the second")
    if bool(x) == bool(terms) or (x and (batch or rows)) or (w and not x):
        raise ExactError("give either --terms, with --batch and --outputs, or --x and --w")
    names = [kernel, *filter(None, [other])]
    inputs = [x, w, *map(file_of, names), against if against and against.endswith(".json") else None]
    for path in [*outputs, *filter(None, [save])]:
        check_output(path, filter(None, inputs))
    if save and os.path.realpath(save) in map(os.path.realpath, outputs):
        raise ExactError(f"{save}: --save and -o name one file; give each its own")
    if save and not save.endswith(".json"):
        raise ExactError(f"--save {save}: a recipe is saved as JSON; end the name with .json")
    recipe = Floats.of(against) if against else None
    sums = sums or bool(x and not w) or all(name in kernels.SUMS for name in names)
    if sums and (w or rows):
        raise ExactError("a plain sum has no w; leave out --w and --outputs")
    if terms:
        operands = kernels.operands(batch, rows, terms, format or "float32", seed)[: 2 - sums]
    else:
        operands = [kernels.operand(read_tensor(path), format) for path in filter(None, (x, w))]
    found = []
    for name in names:
        with kernels.loaded(name, sums) as function:
            found.append(examine(function, *operands, seed=seed, name=name))
    if failed := [result for result in found if result.recipe is None]:
        finish(failed[0], outputs, inputs, seed)
    if save and found[0].recipe:
        found[0].recipe.save(save)
    finish(compare(found[0], recipe or found[1]) if other or recipe else found[0], outputs, inputs, seed)
