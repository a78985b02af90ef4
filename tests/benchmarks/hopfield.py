"""Exact updates beside the published formula in float32 NumPy, one state at a time. Memories are random,
and a state is a memory with a tenth of its neurons flipped. A step is linear in the number of memories.
Their margins are quadratic, as each depends on its overlap with every other.
"""

from importlib.util import find_spec

import numpy as np

from exact import Hopfield
from exact.files.patterns import read_patterns
from exact.hopfield.studies import EAR_MEMORIES, EAR_START, noisy
from tests.benchmarks.harness import Case, Process, command, data, scratch

PEER = "NumPy"
SCRIPT = """
import numpy as np
memories, states = (np.load(name).astype(np.float32) for name in ("memories.npy", "states.npy"))
def f(x):
    x = np.maximum(x, 0)
    return x * x * x
for state in states:
    seen = set()
    while state.tobytes() not in seen:
        seen.add(state.tobytes())
        x = (memories @ state)[:, None] - memories * state
        state = np.where((f(x + memories) - f(x - memories)).sum(axis=0) < 0, -1, 1).astype(np.float32)
"""


def cube(x):
    x = np.maximum(x, 0)
    return x * x * x


def published(memories, states):
    after = np.empty_like(states)
    for s, state in enumerate(states):
        x = (memories @ state)[:, None] - memories * state
        after[s] = np.where((cube(x + memories) - cube(x - memories)).sum(axis=0) < 0, -1, 1)
    return after


def one_at_a_time(memories, state):
    state, overlaps, moving = state.copy(), memories @ state, True
    while moving:
        moving = False
        for i, xi in enumerate(memories.T):
            x = overlaps - xi * state[i]
            if (new := -1 if (cube(x + xi) - cube(x - xi)).sum() < 0 else 1) != state[i]:
                state[i], overlaps, moving = new, x + xi * new, True
    return state


def drawn(count, neurons, states):
    memories = np.random.default_rng(0).choice(np.int8([-1, 1]), (count, neurons))
    return memories.astype(np.float32), noisy(memories[np.arange(states) % count], 0.1, 1).astype(np.float32)


def step(name, memories, states, target, main=False):
    memory = Hopfield(memories)
    return Case(name, lambda: memory.step(states), PEER, lambda: published(memories, states), target, main)


def cases():
    memories, states = drawn(2000, 784, 100)
    yield step("Lockstep, degree 3: 2,000 memories, 784 neurons, 100 states", memories, states, 50, main=True)
    far = np.random.default_rng(2).choice(np.float32([-1, 1]), states.shape)
    yield step("The same from random states", memories, far, 50)
    cubic = Hopfield(memories)
    for name, memory in [
        ("degree 30", Hopfield(memories, 30)),
        ("the exponential", Hopfield(memories, function="exponential")),
    ]:
        yield Case(
            f"The same at {name}",
            lambda m=memory: m.step(states),
            "our degree 3",
            lambda: cubic.step(states),
            1 / 5,
        )
    yield step("Lockstep: 10,000 memories, 300 neurons, 17 states", *drawn(10_000, 300, 17), 2)
    yield step("Lockstep: 2,000 memories, 784 neurons, 1 state", memories, states[:1], 2)
    yield step("Lockstep: 10 memories, 64 neurons, 100 states", *drawn(10, 64, 100), 2)
    yield step("Lockstep: 10 memories, 64 neurons, 1 state", *drawn(10, 64, 1), 2)
    if data():
        images = read_patterns(data() / "patterns/mnist100.npz", threshold=128).reshape(100, -1)
        yield step(
            "Lockstep: 100 MNIST images and states", np.float32(images), np.float32(noisy(images, 0.1, 1)), 2
        )
    by_neuron = np.asfortranarray(memories)
    yield Case(
        "One neuron at a time to a fixed point: 2,000 memories, 784 neurons",
        lambda: cubic.run(states[0], "sequential"),
        PEER + ", with no energies",
        lambda: one_at_a_time(by_neuron, states[0]),
        2,
    )
    yield Case(
        "An emulated float32 step, compared with exact: 2,000 memories, 784 neurons, 10 states",
        lambda: cubic.compare(states[:10], "float32"),
        PEER,
        lambda: published(memories, states[:10]),
        2,
    )
    tenfold = Hopfield(drawn(20_000, 784, 1)[0])
    yield Case(
        "Lockstep with ten times the memories: 20,000, 784 neurons, 100 states",
        lambda: tenfold.step(far),
        "our 2,000 memories",
        lambda: cubic.step(far),
        1 / 12,
        main=True,
    )
    yield Case(
        "Margins and lowest degree: 2,000 memories, 784 neurons",
        cubic.stability,
        "one float32 step of every memory, as two products",
        lambda: cube(memories @ memories.T) @ memories,
        1 / 5,
        main=True,
    )
    tenth = Hopfield(memories[:200])
    yield Case(
        "The same, against a tenth of the memories",
        cubic.stability,
        "our 200",
        tenth.stability,
        1 / 100,
        True,
    )
    if find_spec("ortools"):
        ear = Hopfield(EAR_MEMORIES[:2], hit="X", miss="O")
        script = "update (0,1) (0,4) (1,0) (0,4); (0,4) comes on, then goes off"
        yield Case("Plan the ear", lambda: ear.plan(EAR_START, script))
    np.save(scratch() / "memories.npy", memories.astype(np.int8))
    np.save(scratch() / "states.npy", states.astype(np.int8))
    yield Case(
        "`exact hopfield`: 100 states to rest, 2,000 memories, 784 neurons",
        command("hopfield", "memories.npy", "--states", "states.npy"),
        "a float32 NumPy script",
        Process("-c", SCRIPT),
        main=True,
    )
    yield Case("`exact hopfield`: the ear", command("hopfield"))
