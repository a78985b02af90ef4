"""The engine's instructions. Each is (action, slot, source, rule) and works on many outputs side by side.

A slot holds one value of each output, as float32 or float64. The action sets `slot` from the term or the slot
that `source` names; then the slot is rounded as row `rule` of the program's table says.
"""

MULTIPLY, MULTIPLY_ADD, FUSED = range(3)
"""The hardware's x·w, slot + x·w with the product rounded, and slot + x·w with it fused."""

WIDE_MULTIPLY, WIDE_FUSED, WIDE_ADD = range(3, 6)
"""Exact, and rounded by the action itself, one output at a time: right for every format and mode."""

ADD, ADD_ODD, COPY, NEGATE, KEEP = range(6, 11)
"""ADD is the hardware's. ADD_ODD rounds to odd in float64, so that rounding it again does no harm."""

BLOCK, EXACT = range(11, 13)
"""A tensor core's block and a once-rounded sum. `source` counts the TERM and SLOT rows that follow."""

TERM, SLOT = range(13, 15)

BIAS_SLOT, ZERO_SLOT, SPARE_SLOT, OTHER_SPARE_SLOT, FIRST_SLOT = range(5)

METHOD, MODE, EXACT_PRODUCTS, FRACTION, FLOOR, INPUT_EMIN = range(6, 12)
"""The columns of a table's row, after the six of its format."""

NOTHING, BY_BFLOAT16_BITS, BY_ADDING, BY_FLOAT32_CAST, BY_NEAREST, BY_MODE, BY_CHANCE, BY_PARTS = range(8)
"""The methods of rounding a slot. From BY_MODE on, only the larger build of the engine has them."""
