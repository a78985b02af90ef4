"""`sweep`: a function's rounding error against the size of its input, under several recipes.

Inputs are rounded to each recipe's format before the exact result is taken, so their own rounding is no part
of an error. A bound is given only for the functions and recipes that it is derived for.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cache, partial
from inspect import Parameter, signature
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from exact.arguments import checked_seed, whole_number
from exact.capture.functions import is_numpy
from exact.capture.sources import is_code, load, with_inputs
from exact.errors import ExactError, LimitError, located
from exact.files.scripts import users_code
from exact.floats import Floats
from exact.floats.cores import CORES
from exact.floats.stages import Choice, Explicit, Stage
from exact.formats import Format
from exact.nets.net import Net, by_name, outputs_of
from exact.rational import Array, array
from exact.rational.enclosure import Bounds, TooWide, settle
from exact.records import Record
from exact.verify.repeatable import repeatable
from exact.verify.run import recipes_of

MOST_SIZE, MOST_TRIALS = 2**22, 10_000
SUMS = ("sum", "dot")
FUNCTIONS: dict[str, Callable[..., Any]] = {
    "sum": lambda x: x.sum(),
    "dot": lambda x, w: x @ w,
    "mean": lambda x: x.mean(),
    "variance": lambda x: x.var(),
    "norm": lambda x: np.sqrt(x @ x),
    "softmax": lambda x: (powers := np.exp(x - x.max())) / powers.sum(),
}
DISTRIBUTIONS = {"uniform": "random", "normal": "standard_normal"}
WAYS = ("sequential", "blocks:128", "pairwise", "kahan", "rounding=stochastic")


@dataclass(frozen=True, eq=False)
class Bound(Record, subject="sweep"):
    """Barring underflow and overflow. A probabilistic one bounds the root mean square of the error, if each
    rounding error has mean zero whatever came before. Stochastic rounding alone is sure to meet that."""

    kind: Literal["worst case", "probabilistic"]
    unit: float
    """The u of one step in the sum."""
    recipes: tuple[int, ...]
    values: NDArray[np.float64]
    """For each size. NaN once it reaches 1, where it says nothing."""


@dataclass(frozen=True, eq=False)
class Sweep(Record, subject="sweep"):
    function: str
    inputs: str
    sizes: tuple[int, ...]
    recipes: tuple[Floats, ...]
    errors: NDArray[np.float64]
    """As [recipe, size, trial]. Infinite where a result is not finite."""
    of_terms: bool
    """Whether errors are relative to Σ|terms|, as bounds are, or else to the output's largest exact value."""
    bounds: tuple[Bound, ...]

    @property
    def rms(self) -> NDArray[np.float64]:
        """The root mean square over the trials, as [recipe, size]."""
        return np.asarray(np.hypot.reduce(self.errors, -1) / np.sqrt(self.errors.shape[-1]))


@repeatable
def sweep(
    function: str | Callable[..., Any],
    sizes: int | Iterable[int] | None = None,
    floats: Floats | str | Sequence[Floats | str] | None = None,
    *,
    inputs: str | Callable[[int, np.random.Generator], Any] = "uniform",
    trials: int = 8,
    seed: int = 0,
) -> Sweep:
    """The error of a function under each recipe, on `trials` random inputs of each size.

    `function` is sum, dot, mean, variance, norm or softmax, or any NumPy or PyTorch function. One number for
    `sizes` means the powers of two up to it. `inputs` is "uniform" (from 0 to 1) or "normal", for a vector in
    each argument; or it is a function of the size and a NumPy generator, which returns the arguments.
    """
    named = isinstance(function, str)
    code: Any = FUNCTIONS.get(str(function)) if named else function
    if not is_code(code):
        raise ExactError(f"function is {function!r:.80}; give a function or one of: {', '.join(FUNCTIONS)}")
    recipes = recipes_of([f"float16,{way}" for way in WAYS] if floats is None else floats)
    chosen = _sizes((2**16 if named else 2**10) if sizes is None else sizes)
    if chosen[-1] > MOST_SIZE or whole_number(trials, "trials", 1) > MOST_TRIALS:
        raise LimitError(f"a sweep takes sizes up to {MOST_SIZE:,} and {MOST_TRIALS:,} trials; ask for less")
    draw = inputs if callable(inputs) else _vectors(code, inputs, recipes)
    of_terms, errors = named and function in SUMS, np.empty((len(recipes), len(chosen), trials))
    for i, n in enumerate(chosen):
        random, captured = np.random.default_rng([checked_seed(seed), n]), None
        for trial in range(trials):
            with located(f"size {n}"):
                with users_code("inputs"):
                    arguments = draw(n, random)
                captured = captured or load(code, example=arguments)
                errors[:, i, trial] = _errors(*with_inputs(captured, arguments), recipes, of_terms)
    # The bounds count on n terms, which only our own inputs are known to have.
    bounds = _bounds(recipes, np.array(chosen)) if of_terms and not callable(inputs) else ()
    return Sweep(_name(function), _name(inputs), chosen, recipes, errors, of_terms, bounds)


def _name(given: object) -> str:
    return given if isinstance(given, str) else getattr(given, "__name__", type(given).__name__).strip("<>")


def _sizes(sizes: int | Iterable[int]) -> tuple[int, ...]:
    if not isinstance(sizes, Iterable):
        most = whole_number(sizes, "sizes", 1)
        sizes = [most, *(2**k for k in range(1, most.bit_length()))]
    if not (chosen := sorted({whole_number(n, "a size", 1) for n in sizes})):
        raise ExactError("sizes is empty; give at least one")
    return tuple(chosen)


def _vectors(code: Any, distribution: str, recipes: Sequence[Floats]) -> Callable[..., Any]:
    """A vector for each required argument, in the type that the code's own new arrays will have."""
    if not isinstance(distribution, str) or distribution not in DISTRIBUTIONS:
        raise ExactError(f"inputs is {distribution!r:.80}; give uniform, normal or a function of (n, random)")
    try:
        parameters = signature(getattr(code, "forward", code)).parameters.values()
        count = sum(p.default is p.empty and p.kind < Parameter.VAR_POSITIONAL for p in parameters) or 1
    except ValueError:  # a built-in, such as torch.sum
        count = 1
    wide = any(recipe.format.precision > 24 for recipe in recipes)
    dtype = np.float64 if wide or is_numpy(code, (np.ones(2),) * count, None) else np.float32
    return lambda n, random: tuple(getattr(random, DISTRIBUTIONS[distribution])((count, n)).astype(dtype))


def _errors(net: Net, x: Any, recipes: Sequence[Floats], of_terms: bool) -> list[float]:
    """For each recipe, the largest relative error among the outputs."""
    discrete = net.graph.discrete
    if discrete.issuperset(net.graph.outputs):
        raise ExactError("every output of the function is an integer; return real numbers as well")

    @cache
    def reference(format: Format) -> tuple[dict[str, Any], dict[str, Any]]:
        given = by_name(net.graph.inputs, x).items()
        stored = {name: v if name in discrete else Floats(format).lift(v) for name, v in given}
        return stored, outputs_of(net, stored)

    def error(floats: Floats) -> float:
        stored, exact = reference(floats.format)
        observed = {name: y for name, y in outputs_of(net, stored, floats).items() if name not in discrete}
        if not all(np.isfinite(y).all() for y in observed.values()):
            return np.inf
        scale = abs(np.prod([v.astype(float) for v in stored.values()], 0)).sum() if of_terms else None
        return max(settle(partial(_relative, scale), array(y), exact[name]) for name, y in observed.items())

    return list(map(error, recipes))


def _relative(scale: float | None, observed: Bounds, exact: Bounds) -> float:
    def largest(values: Array) -> float:
        return float(abs(values.round("float64")).max(initial=0))

    error, scale = largest(observed[0] - exact[0]), scale or largest(exact[0])
    if largest(exact[1] - exact[0]) > 2.0**-20 * min(error, scale):
        raise TooWide("the error")
    return error and (error / scale if scale else np.inf)


def _bounds(recipes: Sequence[Floats], n: NDArray[np.int64]) -> tuple[Bound, ...]:
    """In any tree, a term meets at most n roundings and the final cast, each a factor 1 + δ with |δ| ≤ u.

    So its relative error is at most Π(1 + u) − 1; and if each δ has mean zero given the earlier ones, its
    mean square is at most Π(1 + u²) − 1. A stochastic δ reaches 2u, but its variance is at most u².
    """
    users: dict[tuple[Any, float, float], list[int]] = {}
    for i, floats in enumerate(recipes):
        if floats.quantizes or floats.layers or not _is_plain_tree(floats.order.meaning):
            continue
        modes = {floats.rounding, floats.cast_mode}
        u = floats.accumulate.unit_roundoff
        cast = 0 if floats.output.holds(floats.accumulate) else floats.output.unit_roundoff
        reach = 1 if modes <= {"nearest-even", "nearest-away"} else 2
        users.setdefault(("worst case", reach * u, reach * cast), []).append(i)
        if modes <= {"nearest-even", "nearest-away", "stochastic"}:
            users.setdefault(("probabilistic", u, cast), []).append(i)
    bounds = []
    for (kind, u, cast), own in users.items():
        power = 1 if kind == "worst case" else 2
        values = np.expm1(np.minimum(n * np.log1p(u**power) + np.log1p(cast**power), 1)) ** (1 / power)
        bounds.append(Bound(kind, u, tuple(own), np.where(values < 1, values, np.nan)))
    return tuple(bounds)


def _is_plain_tree(stage: Stage | Choice | None) -> bool:
    """Not so for compensation, a tensor core, a value that is added twice, or a format of a step's own."""
    if stage is None:
        return True
    if isinstance(stage, Choice):
        return all(map(_is_plain_tree, stage.choices))
    if isinstance(stage, Explicit):
        read = [operand for step in stage.steps for operand in step.operands if operand >= 0]
        plain = all(step.op in ("add", "round", "exact") and step.format is None for step in stage.steps)
        return plain and len(set(read)) == len(read)
    special = stage.name in ("kahan", *CORES) or stage.format or stage.partial
    return not special and _is_plain_tree(stage.combine) and _is_plain_tree(stage.inner)
