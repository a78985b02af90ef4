"""What both front ends confirm a capture with: inputs that it has not seen, and a test of its results."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from exact.rational.reading import is_float


def redraw(x: NDArray[Any], rng: np.random.Generator, integers: bool = False) -> None:
    """Fills x with other floats of about the same range, or other `integers`. A mask's infinities stay."""
    if integers and x.dtype.kind in "biu" and x.size:
        x[...] = rng.integers(int(x.min()), int(x.max()), x.shape, x.dtype, endpoint=True)
    if not is_float(x.dtype):
        return
    low, high = np.inf, -np.inf
    for tile in _tiles(x, "readonly"):
        finite = tile[np.isfinite(tile)]
        low, high = finite.min(initial=low), finite.max(initial=high)
    if low > high:
        return
    if low == high:
        low, high = low / 2, high + (high == 0)
    for tile in _tiles(x, "readwrite"):
        share = rng.random(tile.size, tile.dtype)
        np.copyto(tile, low * (1 - share) + high * share, where=np.isfinite(tile))


def _tiles(x: NDArray[Any], access: Any) -> Iterator[Any]:
    """Some elements at a time, as float32 or float64, so that a large input needs no more memory."""
    dtype = np.float32 if x.itemsize <= 4 else np.float64
    flags: Any = ["external_loop", "buffered", "zerosize_ok"]
    with np.nditer(x, flags, [access], [dtype], casting="unsafe", buffersize=2**15) as tiles:
        yield from tiles


def are_close(ours: NDArray[Any], real: NDArray[Any], share: float) -> bool:
    """Whether they differ by at most this share of the real run's largest finite value."""
    if ours.shape != real.shape:
        return False
    if np.array_equal(ours, real):
        return True
    ours, real = ours.astype(np.float64), real.astype(np.float64)
    slack = share * np.abs(real[np.isfinite(real)]).max(initial=0)
    return bool(np.allclose(ours, real, 0, slack, equal_nan=True))
