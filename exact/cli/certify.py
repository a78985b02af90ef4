from typing import Any

import click

import exact
from exact.cli.inputs import files_among, read_values, typed_numbers
from exact.cli.options import WholeNumber, input_shape_option, model_options, scheduler_option, seed_option
from exact.cli.outputs import finish, output_option
from exact.errors import ExactError

_NEEDS = {"error": "floats", "label": "decide", "around": "radius", "radius": "around"}
_TAKES = {
    "replay": ("floats", "decide", "label", "at_least", "at_most"),
    "against": ("at_most",),
    "error": ("floats", "at_most"),
}
"""What goes with each kind of question, besides the box. A plain proof takes all but these three."""


@click.command("certify")
@click.argument("model")
@click.argument("property", required=False)
@click.option("--box", nargs=2, metavar="LOWER UPPER", help="The inputs' range: numbers, lists or files.")
@click.option("--around", metavar="INPUT", help="With --radius: the box's centre, which --box then clips.")
@click.option("--radius", metavar="NUMBER", help="How far each input may lie from --around.")
@click.option("--decide", type=click.Choice(["argmax", "argmin"]), help="This decision must not change.")
@click.option("--label", type=WholeNumber(0), help="The decision that must hold.  [default: the centre's]")
@click.option("--at-least", metavar="NUMBERS", help="Lower limits on the outputs.")
@click.option("--at-most", metavar="NUMBERS", help="Upper limits on the outputs, error or difference.")
@click.option("--floats", metavar="RECIPE", help="Prove it in these floats too, in every order of addition.")
@click.option("--error", is_flag=True, help="Bound |float − exact| over the box instead.")
@click.option("--against", metavar="MODEL", help="Bound the difference from this model instead.")
@click.option("--replay", metavar="FILE", help="Run another verifier's counterexample instead.")
@click.option("--time-limit", type=float, default=60, show_default=True, metavar="SECONDS", help="Then stop.")
@input_shape_option
@seed_option("the search for counterexamples")
@model_options
@scheduler_option
@output_option
def command(model: str, property: str | None, outputs: tuple[str, ...], loading: Any, **given: Any) -> None:
    """Prove a property for every input in a box, over the reals and in floats.

    PROPERTY is a VNN-LIB file. Without one, give the box, and --decide or limits on the outputs. Exits with 0
    if it is proved, 1 if it is refuted, and 3 if that is unknown.
    """
    question = _question(given, property)
    net, floats, shape = exact.load(model, **loading), given["floats"], given["input_shape"]
    work = {"time_limit": given["time_limit"], "seed": given["seed"], "input_shape": shape}
    region = (exact.Property.load(property),) if property else _box(net, given)
    record: Any
    if question == "against":
        other = exact.load(given["against"], **loading)
        record = exact.largest_difference(net, other, *region, at_most=given["at_most"], **work)
    elif question == "error":
        record = exact.largest_error(net, floats, *region, at_most=given["at_most"], **work)
    else:
        asked = {name: typed_numbers(given[name]) for name in ("at_least", "at_most")}
        asked |= {"decide": given["decide"], "label": given["label"]}
        claim = region[0] if property else exact.Property(*region, **asked)
        if question == "replay":
            record = exact.replay(net, claim, given["replay"], floats, input_shape=shape)
        else:
            record = exact.certify(net, claim, floats, scheduler=given["scheduler"], **work)
    files = files_among([*(given["box"] or ()), given["around"]])
    finish(record, outputs, [model, property, given["against"], given["replay"], *files], given["seed"])


def _question(given: dict[str, Any], property: str | None) -> str | None:
    """Refuses options that would be ignored."""
    present = {name for name, value in given.items() if value is not None and value is not False}
    question = next((name for name in _TAKES if name in present), None)
    for name in sorted(present & set(_NEEDS)):
        if _NEEDS[name] not in present:
            raise ExactError(f"--{name} needs --{_NEEDS[name]}; give both")
    unused = {"scheduler", *_TAKES, *_TAKES["replay"]} - {question, *_TAKES[question]} if question else set()
    for name in sorted(present & unused):
        raise ExactError(f"--{name.replace('_', '-')} does not go with --{question}; leave one out")
    stated = {"box", "around", "decide", "at_least", *["at_most"] * (question in (None, "replay"))}
    for name in sorted(present & stated) if property else ():
        raise ExactError(f"{property} states the property; leave out --{name.replace('_', '-')}")
    if not property and not present & {"box", "around"}:
        raise ExactError(
            "there is no box; give a VNN-LIB file, or --box LOWER UPPER, or --around and --radius"
        )
    return question


def _box(net: Any, given: dict[str, Any]) -> tuple[Any, Any]:
    from exact.nets.properties import box
    from exact.verify.certify.problem import FlatNet

    shape, boxes = FlatNet.of(net, given["input_shape"]).shape, []
    if given["box"]:
        lower, upper = (read_values(text, "--box") for text in given["box"])
        boxes.append(box(lower, upper, shape))
    if given["around"]:
        centre, radius = (read_values(given[name], f"--{name}") for name in ("around", "radius"))
        if (radius < 0).any():
            raise ExactError(f"--radius is {given['radius']}; give 0 or more")
        centre, reach = box(centre, centre, shape)[0], box(0, radius, shape)[1]
        boxes.append((centre - reach, centre + reach))
    (lower, upper), (low, high) = boxes[0], boxes[-1]
    lower, upper = lower.maximum(low), -(-upper).maximum(-high)
    if len(boxes) == 2 and (lower > upper).any():
        raise ExactError("no input within --radius of --around lies in --box; widen one of them")
    return lower, upper
