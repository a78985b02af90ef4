"""Seeds for stochastic rounding: each call takes the next of a sequence, which one seed determines."""

import hashlib
import threading
from collections import Counter

from exact.arguments import checked_seed

_lock = threading.Lock()


class Draws:
    """A sequence for each purpose, which begins with the seed itself. A pickled copy keeps its places."""

    def __init__(self, seed: int) -> None:
        self.seed, self.taken = seed, Counter[str]()

    def take(self, purpose: str) -> int:
        with _lock:
            place = self.taken[purpose]
            self.taken[purpose] += 1
        if not place:
            return self.seed
        # Hashed, so that seeds 1 and 2 do not give one sequence a step apart.
        digest = hashlib.blake2b(f"{self.seed} {purpose} {place}".encode(), digest_size=8).digest()
        return int.from_bytes(digest) >> 1


_unseeded = Draws(0)


def seed_for(rounding: str, seed: int | None) -> int:
    """The seed given. Stochastic calls that have none share the process's own sequence."""
    if seed is not None:
        return checked_seed(seed)
    return _unseeded.take("cast") if rounding == "stochastic" else 0
