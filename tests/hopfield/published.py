"""The published rule in plain Python numbers, and strategies for the memories that are held to it."""

from collections import Counter
from dataclasses import dataclass
from fractions import Fraction

import gmpy2
from hypothesis import strategies as st

from exact import Hopfield


def bumpy(x):
    """Rational, and neither monotone nor symmetric."""
    return Fraction(x * x - 5 * x, 3) if x % 3 else -0.1 * x


@dataclass
class Published:
    memories: list
    options: dict
    tie: str = "hit"

    def memory(self):
        return Hopfield(self.memories, tie=self.tie, hit=1, miss=-1, **self.options)

    def f(self, x):
        function = self.options.get("function", "rectified")
        if callable(function):
            return Fraction(function(x))
        return (max(x, 0) if function == "rectified" else x) ** self.options["degree"]

    def total(self, plus, minus=()):
        """Σ F(plus) − Σ F(minus). For the exponential, equal terms cancel first and MPFR adds the rest."""
        if self.options.get("function") != "exponential":
            return sum(map(self.f, plus)) - sum(map(self.f, minus))
        counts = Counter(plus)
        counts.subtract(minus)
        beta = gmpy2.mpq(Fraction(self.options.get("beta", 1)))
        with gmpy2.context(precision=400):
            return sum(count * gmpy2.exp(gmpy2.mpfr(beta * x)) for x, count in counts.items() if count)

    def field(self, state, i):
        others = [sum(m[j] * state[j] for j in range(len(state)) if j != i) for m in self.memories]
        pairs = list(zip(self.memories, others, strict=True))
        return self.total([m[i] + x for m, x in pairs], [-m[i] + x for m, x in pairs])

    def decision(self, state, i):
        field = self.field(state, i)
        return 1 if field > 0 else -1 if field < 0 else {"hit": 1, "miss": -1, "keep": state[i]}[self.tie]

    def update(self, state, i):
        return [*state[:i], self.decision(state, i), *state[i + 1 :]]

    def step(self, state):
        return [self.decision(state, i) for i in range(len(state))]

    def ties(self, state):
        return tuple(i for i in range(len(state)) if self.field(state, i) == 0)

    def energy(self, state):
        return self.total([], [sum(a * b for a, b in zip(m, state, strict=True)) for m in self.memories])


def same(ours, theirs):
    """Equal, or for an MPFR number equal to 60 digits."""
    if isinstance(theirs, gmpy2.mpfr):
        with gmpy2.context(precision=400):
            value = sum(count * gmpy2.exp(gmpy2.mpq(ours.beta * x)) for x, count in ours.terms)
            return abs(value - theirs) <= abs(theirs) * 1e-60
    return ours == theirs


DEGREES = st.one_of(st.integers(1, 6), st.sampled_from([15, 30, 31, 200, 2001]))
FUNCTIONS = st.one_of(
    st.fixed_dictionaries({"function": st.sampled_from(["rectified", "polynomial"]), "degree": DEGREES}),
    st.fixed_dictionaries({"function": st.just("exponential"), "beta": st.sampled_from([1, "1/1000", 20])}),
    st.fixed_dictionaries({"function": st.sampled_from([bumpy, abs, lambda x: 2**x])}),
)


@st.composite
def cases(draw, functions=FUNCTIONS, neurons=12, memories=6):
    """A memory and a state. Patterns are mostly near copies or opposites, so that votes cancel."""
    n = draw(st.integers(1, neurons))
    patterns = [draw(st.lists(st.sampled_from([1, -1]), min_size=n, max_size=n))]
    for _ in range(draw(st.integers(1, memories))):
        flips, side = draw(st.sets(st.integers(0, n - 1))), draw(st.sampled_from([1, 1, -1]))
        patterns.append(
            [side * (-v if i in flips else v) for i, v in enumerate(draw(st.sampled_from(patterns)))]
        )
    return Published(
        patterns[:-1], draw(functions), draw(st.sampled_from(["hit", "miss", "keep"]))
    ), patterns[-1]
