"""How large exact numbers may grow. Work that would pass a limit is refused before it starts."""

from exact.errors import LimitError

MOST_BITS = 1 << 20
"""In one numerator or denominator. A float32 layer adds about 50."""

MOST_BYTES = 4 << 30
"""In the digits of one array."""


def check_bits(bits: int) -> None:
    if bits > MOST_BITS:
        raise LimitError(
            f"an exact value would take {bits:,} bits or more, past the limit of {MOST_BITS:,}; "
            "run fewer layers at a time, or round the values in between"
        )


def check_bytes(count: int) -> None:
    if count > MOST_BYTES:
        raise LimitError(
            f"an exact array would take {count / 2**30:,.1f} GiB, past the limit of {MOST_BYTES >> 30} GiB; "
            "use fewer rows at a time"
        )
