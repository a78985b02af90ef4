"""The planner's scripts: moves, and what must be seen along the way.

    update (0,1) (0,4)                    these neurons, one at a time
    step;  3 steps;  sweep;  2 sweeps     all neurons at once; all neurons in reading order
    (0,4) is on;  the state is memory 1;  the state is fixed;  memory 0 is fixed
    (0,4) comes on, then goes off once (0,0) is on
    the state ends at memory 2

Statements are parted by a new line, ";", ":" or "then", and "#" starts a comment.
"""

import re
from dataclasses import dataclass, field

from exact.errors import ExactError, LimitError, located
from exact.hopfield.layout import Layout

MOST_MOVES = 10_000

_NEURON = r"(?:neuron )?(\( ?\d{1,9}(?: ?, ?\d{1,9})* ?,? ?\)|\d{1,9}\b)"
_IS = rf"{_NEURON} is (on|off)"
_STATE = r"(?:the )?state"
_FIXED = r"is (?:fixed|a fixed point)"


@dataclass(frozen=True)
class Event:
    """A neuron's next turn to `value` is within the first `by` moves, and `once` holds just before it."""

    neuron: int
    value: int
    once: tuple[tuple[int, int], ...]
    by: int
    gap: int
    """The least number of moves since the event before: 1 after "then", and otherwise 0."""


@dataclass
class Script:
    """A time is a number of moves made, and a value is ±1."""

    moves: list[int | None] = field(default_factory=list)
    """A neuron, or None for a lockstep update."""
    values: list[tuple[int, int, int]] = field(default_factory=list)
    """(time, neuron, value)."""
    visits: list[tuple[int, int]] = field(default_factory=list)
    """(time, memory): the state is that memory then."""
    rests: list[int] = field(default_factory=list)
    """Times at which the state is a fixed point."""
    held: list[int] = field(default_factory=list)
    """Memories that are fixed points."""
    events: list[Event] = field(default_factory=list)

    @property
    def neurons(self) -> set[int]:
        """Those that a move or a condition singles out."""
        named = [neuron for neuron in self.moves if neuron is not None]
        named += [neuron for _, neuron, _ in self.values]
        for event in self.events:
            named += [event.neuron, *(neuron for neuron, _ in event.once)]
        return set(named)

    @property
    def named(self) -> int:
        """How many memories there must be for each one that is named to exist."""
        return 1 + max([*(memory for _, memory in self.visits), *self.held], default=-1)


def neurons_in(text: str, layout: Layout) -> list[int]:
    """The neurons of a list such as "(0,1) (0,4)" or "3, 5", in reading order's numbers."""
    if not re.fullmatch(rf"{_NEURON}(?:,? ?(?:and )?{_NEURON})*", text := " ".join(text.split())):
        raise ExactError(f"cannot read {text[:60]!r} as neurons; write each as (row,column) or as one number")
    paths = [(found, tuple(map(int, re.findall(r"\d+", found)))) for found in re.findall(_NEURON, text)]
    return [layout.index(path if found.startswith("(") else path[0]) for found, path in paths]


def parse(text: str, layout: Layout, steps: int) -> Script:
    """A script that makes no move of its own begins with this many lockstep updates."""
    statements = [
        (number, " ".join(part.split()).strip(".,"), i > 0)
        for number, line in enumerate(text.lower().splitlines(), 1)
        for sentence in re.split(r"[;:]|\.\s", line.partition("#")[0])
        for i, part in enumerate(re.split(r"(?:\band )?\bthen\b", sentence))
    ]
    script = Script()
    if not any(re.match(r"update|(\d+ )?(step|sweep)", words) for _, words, _ in statements):
        _move(script, [None], steps)
    endings: list[int] = []
    for number, words, after_then in statements:
        with located(f"script line {number}"):
            if ending := re.fullmatch(rf"{_STATE} ends at memory (\d{{1,9}})", words):
                endings.append(int(ending[1]))
            elif words:
                _statement(script, words, after_then, layout)
    script.visits += [(len(script.moves), memory) for memory in endings]
    script.rests += [len(script.moves)] if endings else []
    if not (script.values or script.visits or script.rests or script.held or script.events):
        raise ExactError('the script asks for nothing; say what must happen, such as "(0,4) comes on"')
    return script


def _move(script: Script, moves: list[int | None], times: int) -> None:
    if len(script.moves) + len(moves) * times > MOST_MOVES:
        raise LimitError(f"the script is past the limit of {MOST_MOVES} moves; shorten it")
    script.moves += moves * times


def _statement(script: Script, words: str, after_then: bool, layout: Layout) -> None:
    def values(text: str) -> tuple[tuple[int, int], ...]:
        return tuple((*neurons_in(n, layout), 1 if v == "on" else -1) for n, v in re.findall(_IS, text))  # type: ignore[misc]

    now = len(script.moves)
    conditions = rf"{_IS}(?:,? (?:and )?{_IS})*"
    if found := re.fullmatch(r"update ?(.+)", words):
        _move(script, [*neurons_in(found[1], layout)], 1)
    elif found := re.fullmatch(r"(?:(\d{1,9}) )?(step|sweep)s?", words):
        _move(script, [None] if found[2] == "step" else [*range(layout.size)], int(found[1] or 1))
    elif re.fullmatch(conditions, words):
        script.values += [(now, *pair) for pair in values(words)]
    elif found := re.fullmatch(rf"{_STATE} is memory (\d{{1,9}})", words):
        script.visits.append((now, int(found[1])))
    elif re.fullmatch(rf"{_STATE} {_FIXED}", words):
        script.rests.append(now)
    elif found := re.fullmatch(rf"memory (\d{{1,9}}) {_FIXED}", words):
        script.held.append(int(found[1]))
    elif found := re.fullmatch(
        rf"(?:{_NEURON} |it )?(?:comes|goes|turns) (on|off)(?: again)?(?: once ({conditions}))?", words
    ):
        if not found[1] and not script.events:
            raise ExactError(f"{words!r} names no neuron; put one first, as in (0,4) comes on")
        last = script.events[-1].neuron if script.events else None
        (neuron,) = neurons_in(found[1], layout) if found[1] else (script.events[-1].neuron,)
        if neuron not in script.moves and None not in script.moves:
            raise ExactError(f"no move before this updates neuron {layout.name(neuron)}; put one before it")
        gap = int(after_then or neuron == last)
        script.events.append(Event(neuron, 1 if found[2] == "on" else -1, values(found[3] or ""), now, gap))
    else:
        raise ExactError(
            f"cannot read {words[:60]!r}; write a statement such as: update (0,4); 2 steps; (0,4) is on; "
            "(0,4) goes off once (0,0) is on; the state ends at memory 2"
        )
