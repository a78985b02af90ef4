"""`exact hopfield`."""

import os
from pathlib import Path
from typing import Any

import click

from exact.cli.options import WholeNumber, refuse_options, seed_option, sizes
from exact.cli.outputs import finish, outputs_with, split_outputs
from exact.errors import ExactError

_NEEDS_STATE = ("updates", "script", "schedule", "sweeps")
_NEEDS_SCRIPT = ("most", "margin", "time_limit", "steps")
_READING = ("threshold", "label", "hit", "miss")
_CONTINUOUS = ("continuous", "states", "cues", "noise", "hide", "beta", "steps", "shape", "first", "seed")


@click.command("hopfield", context_settings={"show_default": True})
@click.argument("memories", required=False)
@click.option("--states", metavar="FILE", help="Start states, in the same forms as the memories.")
@click.option(
    "--noise", type=click.FloatRange(0, 1), metavar="P", help="Flip this share of each state or memory."
)
@click.option("--cues", metavar="FILE", help="States with unknown cells: ? in a grid, or 0 among 1 and -1.")
@click.option(
    "--hide", type=click.FloatRange(0, 1), metavar="P", help="As --noise, but the cells become unknown."
)
@click.option("--continuous", is_flag=True, help="Keep real values, and step by softmax(beta·overlaps).")
@click.option(
    "--capacity", callback=sizes, metavar="N,N,...", help="Measure the capacity at these neuron counts."
)
@click.option("--degree", type=int, metavar="N", help="The degree of F.  [default: 3]")
@click.option(
    "--function",
    type=click.Choice(["rectified", "polynomial", "exponential"]),
    default="rectified",
    help="The energy's F(x): max(x, 0)^degree, x^degree or exp(beta·x).",
)
@click.option("--beta", metavar="NUMBER", help="For the exponential or --continuous.  [default: 1]")
@click.option(
    "--tie", type=click.Choice(["hit", "miss", "keep"]), default="hit", help="What a field of 0 gives."
)
@click.option(
    "--schedule",
    default="lockstep",
    metavar="NAME",
    help='lockstep, sequential, random, or neurons such as "(0,4) (0,0)".',
)
@click.option("--sweeps", type=WholeNumber(1), default=1000, help="Stop a run after this many.")
@click.option(
    "--update",
    "updates",
    multiple=True,
    metavar="NEURONS",
    help='Explain these updates of the first state, in turn: "(0,1) (0,4)".',
)
@click.option("--floats", multiple=True, metavar="RECIPE", help="Compare one step under it. Can be repeated.")
@click.option(
    "--stability/--no-stability",
    default=None,
    help="Find the fixed points and the lowest degree.  [default: when nothing else is asked]",
)
@click.option("--script", metavar="FILE|TEXT", help="Plan the fewest added memories that make this happen.")
@click.option("--most", type=WholeNumber(0), default=3, help="The most memories that a plan may add.")
@click.option("--margin", default="0", metavar="NUMBER", help="The least |field| in a plan; 1 bars ties.")
@click.option("--time-limit", type=float, default=60, metavar="SECONDS", help="For the planner.")
@click.option("--steps", type=WholeNumber(1), default=4, help="For --continuous; a script's default.")
@click.option("--threshold", metavar="NUMBER", help="For grey values: the least that is a hit.")
@click.option("--shape", callback=sizes, metavar="ROWSxCOLUMNS", help="The shape of one pattern.")
@click.option("--label", type=click.Choice(["first", "last"]), help="Drop this column from a table.")
@click.option("--first", type=WholeNumber(1), help="Keep only the first N memories.")
@click.option("--hit", metavar="LETTER", help="A grid's letter for a hit.  [default: one of X # * + 1]")
@click.option("--miss", metavar="LETTER", help="A grid's letter for a miss.  [default: one of O . - 0]")
@seed_option("--noise, --hide and the random schedule")
@outputs_with(".npy")
def command(memories: str | None, outputs: tuple[str, ...], **options: Any) -> None:
    """Run, explain and plan a Hopfield memory exactly.

    MEMORIES is a file of text grids, CSV, .npy or .npz. With none, this shows an example: screwlisp's ear.
    A hit is a neuron that is on. -o FILE.npy saves each run's last state, or with --script the memories
    and the additions.

    Exits with 1 if floats decide otherwise or overflow, or a script is impossible; with 3 if the planner
    runs out of time or a run out of sweeps.
    """
    import numpy as np

    from exact.files.patterns import read_patterns
    from exact.files.tensors import write_tensor
    from exact.hopfield import Hopfield
    from exact.hopfield.layout import Layout, box
    from exact.hopfield.runs import SCHEDULES
    from exact.hopfield.script import neurons_in
    from exact.hopfield.studies import ear, noisy, study

    def chosen(*names: str) -> dict[str, Any]:
        return {name: options[name] for name in names}

    arrays, reports = split_outputs(outputs, (".npy",))
    script, seed, noise = options["script"], options["seed"], options["noise"]
    source, hide, continuous = options["states"] or options["cues"], options["hide"], options["continuous"]
    drawn = noise is not None or hide is not None
    if options["states"] and options["cues"]:
        raise ExactError("give the states once: either --states or --cues")
    if not (has_states := source is not None or drawn):
        refuse_options((*_NEEDS_STATE, "continuous"), "a state, from --states, --cues, --noise or --hide")
        if arrays:
            raise ExactError(f"{arrays[0]}: there are no last states to save; give --states or --noise")
    if sized := options["capacity"]:
        if memories is not None:
            raise ExactError("--capacity draws random memories; leave out the file")
        refuse_options(set(options) - {"capacity", "degree", "function", "seed"}, "a file of memories")
        finish(Hopfield.capacity_curve(sized, **chosen("degree", "function", "seed")), reports, (), seed)
    if memories is None:
        refuse_options(options, "a file of memories")
        finish(ear(), reports)
    if continuous:
        refuse_options(set(options) - {*_CONTINUOUS, *_READING}, "a memory that is not --continuous")
    elif script is None:
        refuse_options(_NEEDS_SCRIPT, "--script")
    patterns = read_patterns(memories, real=continuous, **chosen("shape", *_READING))[: options["first"]]

    def start_states(layout: Layout, stored: Any) -> Any:
        reading = chosen(*_READING) | ({"threshold": None} if options["cues"] else {})
        real = continuous or options["cues"] is not None
        states = stored if source is None else read_patterns(source, shape=layout, real=real, **reading)
        states = states if noise is None else noisy(states, noise, seed)
        return states if hide is None else noisy(states, hide, seed + 1, 0)

    if continuous:
        net = Hopfield.continuous(patterns, options["beta"])
        run = net.run(start_states(Layout(box(np.shape(patterns)[1:])), patterns), options["steps"])
        for path in arrays:
            write_tensor(path, run.last.reshape(-1, *run.shape))
        finish(run, reports, [memories, source], seed if drawn else None)
    memory = Hopfield(patterns, **chosen("degree", "function", "beta", "tie"))
    layout, plan = memory.core.layout, None
    states = start_states(layout, memory.core.patterns.signs) if has_states else None
    unknown = 0 if options["cues"] or hide is not None else None

    def neurons(text: str) -> list[Any]:
        return list(layout.names(neurons_in(text, layout)))

    updates = [neuron for text in options["updates"] for neuron in neurons(text)]
    schedule = options["schedule"]
    schedule = schedule if schedule in SCHEDULES or schedule.isalpha() else neurons(schedule)
    script_file = script if script is not None and os.path.isfile(script) else None
    if script is not None and states is not None:
        if len(states) != 1:
            raise ExactError(f"a script starts from one state, but there are {len(states)}; give one")
        start = states[0] if unknown is None else memory.complete(states[0], unknown)
        plan = memory.plan(start, _script(script), **chosen(*_NEEDS_SCRIPT))
    stability = (
        not (has_states or options["floats"]) if options["stability"] is None else options["stability"]
    )
    record = study(
        memory.extended(plan) if plan else memory,
        states if plan is None or updates or options["floats"] else None,
        **chosen("sweeps", "seed", "floats"),
        schedule=schedule,
        updates=updates,
        stability=stability,
        plan=plan,
        unknown=unknown,
    )
    if plan is None or plan:
        signs = record.last if plan is None else memory.extended(plan).core.patterns.signs
        is_array = isinstance(patterns, np.ndarray)
        for path in arrays:
            write_tensor(path, signs.reshape(-1, *patterns.shape[1:]) if is_array else signs)
    finish(record, reports, [memories, source, script_file], seed if drawn or schedule == "random" else None)


def _script(given: str) -> str:
    """Every statement has a space in it, so one word can only be a file's name."""
    from exact.files.paths import reading
    from exact.files.tensors.texts import decoded

    if len(given.split()) > 1 and not os.path.isfile(given):
        return given
    with reading(given):
        Path(given).stat()
        return decoded(Path(given))
