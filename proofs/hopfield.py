"""Theorems about the Hopfield update, for any number of neurons and memories and any function F.

The published rule (Krotov and Hopfield) gives neuron i the sign of its field,

    Σ_μ F(ξ_μi + Σ_{j≠i} ξ_μj·V_j) − F(−ξ_μi + Σ_{j≠i} ξ_μj·V_j).

Each proof runs the library's own formulas with F, the counts and the overlaps left as symbols, and goes
through the cases of ±1. The formulas are arguments, so that a test can hand in a wrong one.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np
import sympy
from sympy import Function, IndexedBase, Sum, Symbol, expand, symbols

import exact
from exact.hopfield import continuous, network, rule
from exact.nets.graph import Graph, Node
from exact.symbolic import Proof, ProofStep, theorem

Formula = Callable[..., Any]

F = Function("F")
X, XI, V = Symbol("X"), Symbol("xi"), Symbol("V")
N, K = symbols("N K", integer=True, positive=True)
SIGNS = (1, -1)


def published(f: Formula, xi: Any, others: Any) -> Any:
    """One memory's term in the published rule, where `others` is Σ_{j≠i} ξ_j·V_j."""
    return f(xi + others) - f(-xi + others)


@theorem
def hopfield_counts(
    outcomes: Formula = rule.outcomes, agreement: Formula = rule.agreement, vote: Formula = rule.vote
) -> Proof:
    """For any number of neurons and memories and any F, a Hopfield neuron's field is ΣY over the memories,
    where Y = F(X + ξ) − F(X − ξ) and X = TP + TN − FP − FN is counted over the other neurons.
    """
    counts = symbols("TP FP TN FN")
    meaning = dict(zip([(1, 1), (1, -1), (-1, -1), (-1, 1)], np.eye(4, dtype=int).tolist(), strict=True))
    residuals = [agreement(0, 0, 0, 0)]
    for (v, xi), meant in meaning.items():
        found = [int(outcome) for outcome in outcomes(v, xi)]
        residuals += [a - b for a, b in zip(found, meant, strict=True)]
        grown = [count + one for count, one in zip(counts, found, strict=True)]
        residuals.append(agreement(*grown) - agreement(*counts) - xi * v)
    residuals += [vote(F, X, xi) - published(F, xi, X) for xi in SIGNS]

    def sides(memories: Any, state: Any) -> Iterator[tuple[Any, Any]]:
        ours = 0
        for memory in memories:
            tally = (int(np.count_nonzero(found)) for found in outcomes(state[1:], memory[1:]))
            ours += vote(_cube, agreement(*tally), int(memory[0]))
        yield ours, _published_field(memories, state)

    steps = (
        ProofStep("With no other neuron, every count is 0, so X = 0, which is the empty sum Σ ξ_j·V_j."),
        ProofStep.of(
            "One more neuron j is a TP, an FP, a TN or an FN, and raises that count by 1. In each of the "
            "four cases X grows by ξ_j·V_j. So by induction, for any number of neurons, Σ_{j≠i} ξ_j·V_j is",
            X,
            agreement(*counts),
        ),
        ProofStep.of(
            "For ξ = 1 and for ξ = −1, with F and X left as symbols, the published term is the vote",
            Symbol("Y"),
            vote(F, X, XI),
        ),
        ProofStep("The terms agree memory by memory, so their sums agree for any number of memories."),
    )
    return _conclude(residuals, steps, sides)


@dataclass(frozen=True)
class Entries:
    """An array of symbolic size, given by the formula for its entries."""

    shape: tuple[Any, ...]
    at: Formula

    @property
    def T(self) -> "Entries":
        return Entries(self.shape[::-1], lambda *index: self.at(*index[::-1]))

    def __truediv__(self, divisor: int) -> "Entries":
        return Entries(self.shape, lambda *index: self.at(*index) / divisor)


MEMORY, STATE = IndexedBase("xi"), IndexedBase("V")
I, J, MU = symbols("i j mu", integer=True)  # noqa: E741
ELEMENTWISE: dict[str, Formula] = {
    "Add": lambda a, b: a + b,
    "Sub": lambda a, b: a - b,
    "Mul": lambda a, b: a * b,
    "Pow": lambda a, b: a**b,
    "Relu": lambda a: sympy.Max(a, 0),
    "Exp": sympy.exp,
    "F": F,
}


def read(graph: Graph) -> Entries:
    """The graph's output in index notation. Sizes that do not fit are a ValueError."""

    def dense(x: Entries, w: Entries) -> Entries:
        if x.shape != w.shape[1:]:
            raise ValueError(f"a Dense node takes {x.shape} with weights {w.shape}")
        k = {N: J, K: MU}[x.shape[0]]
        return Entries(w.shape[:1], lambda i: Sum(x.at(k) * w.at(i, k), (k, 1, x.shape[0])))

    def each(formula: Formula, *xs: Entries) -> Entries:
        (shape,) = {x.shape for x in xs} - {(), (1,)} or {(1,)}
        return Entries(shape, lambda i: formula(*(x.at(i if x.shape == shape else 1) for x in xs)))

    def scalar(value: Any) -> Entries:
        return Entries((), lambda *_: sympy.Rational(value.item()))

    values = {name: c if isinstance(c, Entries) else scalar(c) for name, c in graph.constants.items()}
    values["state"] = Entries((N,), lambda j: STATE[j])
    for node in graph.nodes:
        xs = [values[name] for name in node.inputs]
        values[node.outputs[0]] = dense(*xs) if node.op == "Dense" else each(ELEMENTWISE[node.op], *xs)
    return values[graph.outputs[0]]


@theorem
def hopfield_network(build: Formula = network.graph, weights: Formula = rule.weights) -> Proof:
    """For any number of neurons and memories, the network that a Hopfield memory converts to gives the
    published fields on every state of ±1, whatever elementwise F it holds; so does the two-product step.

    The graph is read node by node, each operator by its definition. That the rectified, polynomial and
    exponential nodes compute their F is part of the proof; the sum of ReLUs for a user's own F is not.
    """
    memories = Entries((K, N), lambda mu, j: MEMORY[mu, j])
    ones = Entries((1, K), lambda *_: sympy.S.One)
    overlap, o = Sum(MEMORY[MU, J] * STATE[J], (J, 1, N)), Symbol("o")
    field = read(build(memories, ones, [("F", {})])).at(I).xreplace({overlap: o})
    # Σ is linear and V_i does not depend on μ, so a linear combination of sums over μ is one sum.
    terms = {s: sympy.Dummy() for s in field.atoms(Sum) if s.limits == ((MU, 1, K),)}
    outer = field.xreplace(terms)
    linear = outer - sum(t * outer.diff(t).xreplace(dict.fromkeys(terms.values(), 0)) for t in terms.values())
    term = outer.xreplace({t: s.function for s, t in terms.items()})
    term = term.xreplace({MEMORY[MU, I]: XI, STATE[I]: V})
    a, b = weights(F, o)
    residuals = [linear]
    for (xi, v), ours in product(product(SIGNS, SIGNS), (term, (a * XI + b * V) / 2)):
        residuals.append(ours.xreplace({o: X + xi * v, XI: xi, V: v}) - published(F, xi, X))
    n, beta = symbols("n beta")
    degree, rate = (Entries((), lambda *_, s=s: s) for s in (n, beta))
    for chain, meant in (
        (network.power(degree, rectified=True), sympy.Max(X, 0) ** n),
        (network.power(degree, rectified=False), X**n),
        (network.exponential(rate), sympy.exp(beta * X)),
        (network.exponential(None), sympy.exp(X)),
    ):
        value = X
        for op, constants in chain:
            value = ELEMENTWISE[op](value, *(constant.at() for constant in constants.values()))
        residuals.append(value - meant)

    def sides(memories: Any, state: Any) -> Iterator[tuple[Any, Any]]:
        right = _published_field(memories, state)
        arrays = exact.array(memories), exact.array(np.ones((1, len(memories))))
        yield exact.Net(build(*arrays, network.power(exact.array(3), True))).forward(state)[0].item(), right
        pairs = [(weights(_cube, int(memory @ state)), int(memory[0])) for memory in memories]
        yield exact.array(sum(a * xi + b * int(state[0]) for (a, b), xi in pairs)).item() / 2, right

    steps = (
        ProofStep.of("The hidden layer holds each memory's overlap with the state", o, overlap),
        ProofStep.of("Output i is linear in sums over the memories, so it is one sum, of the term", term),
        ProofStep.of("Taking neuron i out of the overlap leaves X, the sum over j ≠ i", o, X + XI * V),
        ProofStep.of(
            "In each of the four cases of ξ and V, with F and X left as symbols, the term is the published",
            published(F, XI, X),
        ),
        ProofStep("The same four cases hold for the weights of the two-product step."),
        ProofStep("With n and β left as symbols, the nodes for F give max(x, 0)^n, x^n and exp(βx)."),
    )
    return _conclude(residuals, steps, sides)


@theorem
def hopfield_energy(
    energy: Formula = rule.energy, decide: Formula = rule.decide, flipped: Formula = rule.flipped
) -> Proof:
    """For any number of neurons and memories, any F and each tie rule, updating one Hopfield neuron never
    raises the energy −Σ F(overlap).
    """
    residuals = []
    for xi, v in product(SIGNS, SIGNS):
        before = X + xi * v
        residuals.append(flipped(before, v, xi) - (X - xi * v))
        residuals.append(energy(F, before) + F(before))
        residuals.append(energy(F, flipped(before, v, xi)) - energy(F, before) - v * published(F, xi, X))
    size = Symbol("size", positive=True)
    for side, v, tie in product((-1, 0, 1), SIGNS, rule.TIES):
        new = int(decide(side, v, tie))
        residuals += [new * new - 1, sympy.Max(v * side * size if new != v else 0, 0)]

    def sides(memories: Any, state: Any) -> Iterator[tuple[Any, Any]]:
        def level(overlaps: Any) -> Any:
            return energy(lambda each: sum(map(_cube, each.tolist())), overlaps)

        overlaps, side = memories @ state, np.sign(_published_field(memories, state))
        after = flipped(overlaps, state[0], memories[:, 0])
        flips = any(decide(side, state[0], tie) != state[0] for tie in rule.TIES)
        if flips and level(after) > level(overlaps):
            yield level(after), level(overlaps)

    h = Symbol("h")
    steps = (
        ProofStep.of(
            "In each of the four cases of ξ and V, a flip changes one memory's share of the energy by",
            F(X + XI * V) - F(X - XI * V),
            V * published(F, XI, X),
        ),
        ProofStep.of(
            "Summed over any number of memories, with h the field, a flip gives", Symbol("ΔE"), V * h
        ),
        ProofStep(
            "For h < 0, h = 0 and h > 0, each value of V and each tie rule, the neuron either stays, so that "
            "ΔE = 0, or flips with V·h ≤ 0."
        ),
    )
    return _conclude(residuals, steps, sides)


@theorem
def hopfield_attention(nodes: Sequence[Node] = continuous.STEP) -> Proof:
    """For any number of neurons, memories and states, the step of a continuous Hopfield memory is attention:
    the states are the queries, the memories are both the keys and the values, and β is the scale.

    The step's graph is read node by node, each operator by its definition.
    """
    operators: dict[str, Formula] = {
        "Dense": lambda x, w: x @ w.T,
        "MatMul": lambda a, b: a @ b,
        "Mul": lambda a, b: a * b,
        "Softmax": lambda x: (powers := np.exp(x - x.max(-1, keepdims=True))) / powers.sum(-1, keepdims=True),
    }

    def step(state: Any, memories: Any, beta: Any) -> Any:
        values = {"state": state, "memories": memories, "beta": beta}
        for node in nodes:
            values[node.outputs[0]] = operators[node.op](*(values[name] for name in node.inputs))
        return values["next"]

    def attention(state: Any, memories: Any, beta: Any) -> Any:
        queries, keys, values = state, memories, memories
        powers = np.exp(np.einsum("td,nd->tn", beta * queries, keys))
        return np.einsum("tn,nd->td", powers, values) / powers.sum(-1, keepdims=True)

    return exact.prove(
        step, attention, {"state": ("t", "d"), "memories": ("n", "d"), "beta": ()}, floats=None
    )


def _cube(x: int) -> int:
    return max(x, 0) ** 3


def _published_field(memories: Any, state: Any) -> Any:
    """Of neuron 0."""
    return sum(published(_cube, int(memory[0]), int(memory[1:] @ state[1:])) for memory in memories)


def _conclude(residuals: list[Any], steps: tuple[ProofStep, ...], sides: Formula) -> Proof:
    """Proved if every residual vanishes identically. Otherwise small memories are searched for a witness."""
    left_over = next((residual for residual in map(expand, residuals) if residual != 0), None)
    if left_over is None:
        return Proof(
            status="proved", steps=steps, conditions=("memories and states hold ±1", "no step rounds")
        )
    for neurons in range(1, 5):
        for memory, state in product(product(SIGNS, repeat=neurons), repeat=2):
            for left, right in sides(np.array([memory]), np.array(state)):
                if left != right:
                    found = {"memories": exact.array([memory]), "state": exact.array(state)}
                    return Proof(
                        status="refuted",
                        steps=(ProofStep("The counterexample updates neuron 0, with F(x) = max(x, 0)^3."),),
                        counterexample=found,
                        sides=(left, right),
                        residual=str(left_over),
                    )
    reason = "a step of the proof fails, yet no memory of up to 4 neurons contradicts the statement"
    return Proof(status="unknown", residual=str(left_over), reason=reason)
