"""Everything here counts on the processor's default float mode, which other libraries can change."""

from exact.errors import ExactError


def check_float_mode(tiny: float = 5e-324, half_ulp: float = 2.0**-53) -> None:
    """The operands are arguments so that Python cannot fold the tests away when it compiles them."""
    if not tiny + tiny > 0:
        raise ExactError(
            "this process flushes subnormal numbers to zero, which would make exact results wrong; "
            "switch that off first, as with torch.set_flush_denormal(False)"
        )
    if 1 + half_ulp != 1 or 1 + 1.5 * half_ulp == 1:
        raise ExactError("this process does not round to nearest; restore the default rounding mode first")
