"""Every step of one sum with its value, as the engine computes it."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from exact.errors import ExactError
from exact.floats import dot, sums
from exact.floats.program import BIAS, Step

if TYPE_CHECKING:
    from exact.floats.recipe import Floats


@dataclass(frozen=True, eq=False)
class Trace:
    x: NDArray[np.float64]
    w: NDArray[np.float64]
    bias: float
    """All three as the recipe rounded them."""
    steps: tuple[Step, ...]
    """In running order. Each rounding is a step, so an operand that is a term means the exact product."""
    values: NDArray[np.float64]
    """One for each step. The last is the output."""


def trace(floats: "Floats", x: Any, w: Any, bias: Any) -> Trace:
    floats, products = floats.for_one_call(), w is not None
    x = floats.working(x, floats.format if products else floats.accumulate)
    w = floats.working(w, floats.format) if products else np.ones_like(x)
    bias = None if bias is None else floats.working(bias, floats.accumulate)
    if x.ndim != 1 or not x.size or w.shape != x.shape or (bias is not None and bias.size != 1):
        raise ExactError(
            f"x has shape {x.shape} and w {w.shape}; a trace takes two vectors of one length and one bias"
        )
    bias = None if bias is None else bias.reshape(())
    plan = sums.compiled(floats, floats.order, x.size, bias is not None, products, traced=True)
    assert plan.program is not None and plan.code.ends is not None
    x, w, log = plan.operand(x), plan.operand(w), np.zeros(len(plan.code.rows))
    out = sums.run(floats, plan, x[None, None], w[None, None], bias, floats.seed, log=log)

    running = np.argsort(plan.code.ends)
    names = [
        *sums.ranking(plan, x[None], w[None])[0].tolist(),
        *(x.size + np.argsort(running)).tolist(),
        -2,
        -1,
    ]
    built = plan.program.steps()
    steps = [built[i]._replace(operands=tuple(names[j] for j in built[i].operands)) for i in running]
    values = log[plan.code.ends[running]].tolist()

    format = floats.output if products else floats.accumulate
    cast, *late = dot.finish(floats, plan, out, bias, format)
    if steps[-1].format != format:
        steps.append(Step("round", (x.size + len(steps) - 1,), format))
        values.append(float(cast.item()))
    for result in late:
        steps.append(Step("add", (x.size + len(steps) - 1, BIAS), format))
        values.append(float(result.item()))
    return Trace(
        x.astype(float), w.astype(float), float(0 if bias is None else bias), tuple(steps), np.array(values)
    )
