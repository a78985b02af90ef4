"""NVIDIA's tensor cores as data, after the models of Khattak and Mikaitis and of MMA-Sim.

One block adds c and up to `length` exact products. Each is cut toward zero `fraction` bits below the greatest
exponent among them (at least `floor`), and their exact sum is rounded once.
"""

from dataclasses import dataclass

from exact.errors import ExactError
from exact.formats import Format


@dataclass(frozen=True)
class Core:
    blocks: dict[str, tuple[int, int]]
    """Length and fraction bits, by input format."""
    floors: dict[str, int]
    """By result format."""


def _core(length: int, fraction: int, fp8_length: int, floor32: int, floor16: int) -> Core:
    blocks = dict.fromkeys(("float16", "bfloat16"), (length, fraction))
    blocks |= dict.fromkeys(("tf32", "float32"), (length // 2, fraction))
    if fp8_length:
        blocks |= dict.fromkeys(("float8_e4m3fn", "float8_e5m2"), (fp8_length, 13))
    return Core(blocks, {"float32": floor32, "float16": floor16})


CORES = {
    "v100": Core({"float16": (4, 23)}, {"float32": -200, "float16": -19}),  # no term comes near 2^−200
    "a100": _core(8, 24, 0, -132, -20),
    "ada": _core(8, 24, 16, -132, -20),
    "h100": _core(16, 25, 32, -133, -21),
    "b200": _core(16, 25, 0, -133, -21),
}


def shape_of(core: str, inputs: Format) -> tuple[int, int]:
    """A block's length and fraction bits."""
    blocks = CORES[core].blocks
    if (name := inputs.name.partition("+")[0]) not in blocks:
        raise ExactError(f"order {core} has no model for {inputs} inputs; use one of: {', '.join(blocks)}")
    return blocks[name]


def floor_of(core: str, inputs: Format, result: Format) -> int:
    shape_of(core, inputs)
    allowed = ["float32", *["float16"] * (inputs.emax <= 15)]
    if result.name not in allowed:
        raise ExactError(
            f"order {core} cannot accumulate {inputs} products in {result}; "
            f"set accumulate to {' or '.join(allowed)}"
        )
    return CORES[core].floors[result.name]
