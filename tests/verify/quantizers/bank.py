"""python -m tests.verify.quantizers.bank [SEED]: how often `check` finds a convention for drawn variants."""

import sys
from collections import Counter
from contextlib import suppress

import numpy as np

import exact
from exact import ExactError, Scheme
from exact.quantization.settings import CHOICES
from tests.quantization.test_scheme import NAMES, sample

OPTIONS = {**CHOICES, "block": ("16", "64", "32x1", "row", "column", "tensor", "128x128")}


def trial(rng, changes):
    """A scheme, data, and what a variant with so many changes, each of which shows, makes of it."""
    while True:
        scheme = Scheme(rng.choice(NAMES))
        x = sample(rng, (64, 256), rng.choice(["float32", "bfloat16"]), rng.random() < 0.5)
        with suppress(ExactError):
            options = {key: rng.choice(OPTIONS[key]) for key in rng.choice(list(OPTIONS), changes, False)}
            q = Scheme(scheme, **options).quantize(x).round("float32")
            fewer = ({k: v for k, v in options.items() if k != key} for key in options)
            if all((Scheme(scheme, **own).quantize(x).round("float32") != q).any() for own in fewer):
                return scheme, x, q


if __name__ == "__main__":
    rng = np.random.default_rng(int(sys.argv[1]) if sys.argv[1:] else 0)
    for changes in 1, 2, 3:
        counts = Counter()
        for _ in range(40):
            scheme, x, observed = trial(rng, changes)
            result = exact.check(scheme, x, observed)
            counts[result.verdict, "named" if result.convention else "not named"] += 1
        print(changes, dict(counts), flush=True)
