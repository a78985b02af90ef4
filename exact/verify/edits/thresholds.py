"""Every number that stands between `rounding` and `suspect`, or decides whether a cause is named.

None is a theorem. tests/verify/edits/test_thresholds.py has, for each, a result that is misjudged
if it moves.
"""

# The errors of a lone product

SIGMAS = 7
"""A normal deviate passes this once in 4·10^11 draws, and the σ used is that of the worst order."""
CONVINCING = 16
"""A fault that predicts this many bits is not allowed by an allowance that happens to cover it."""
SUM_SPREAD = 2.5
"""The errors together are suspect at this many times σ, or the worst emulated order's."""
SUM_DRIFT = 0.5
"""So is a mean error of this many σ, beyond chance and the emulated orders."""
TRUNCATED = 0.95
"""So is this share of outputs that equal the truncated exact value."""
LEFT_BY_INPUTS = 0.5
"""So are errors that fall to this share when the inputs are rounded narrower."""

# The errors of a network, beside those of imitated kernels

MARGIN = 3
"""An error is suspect at this many times the greatest imitated one, where many come near that."""
THIN_MARGIN = 8
"""The margin where fewer than 16 do."""
SPREAD = 4
"""The errors together are suspect at this many times the imitated ones."""
SWAMPED = 1 / 4
"""An output that passes with an error of this share of its size shows nothing."""

# Edits of a network

SIGNIFICANT = 6.0
"""An edit counts if the result follows it by this many deviations of what rounding could give."""
PROMISING = 4.0
"""An edit is run in full on a result that looks honest if its first-order score is this high."""
PIECES = 16
"""A step whose rounding reaches the evidence in fewer independent pieces is allowed its worst case."""
QUIET_MARGIN = 3.0
"""A kernel that scatters less than the reference allows is still taken to scatter this many times as much."""
MANY = 32
"""Fewer distinct outputs than this say nothing of how much a kernel scatters."""
OUTLIER = 6.0
"""An output is unexplained if it is this many deviations from the prediction."""
OUTLIERS = 0.02
"""The share of the outputs that a cause may leave unexplained."""
LEVEL = 1.0
"""The root mean square, in deviations, of what a cause may leave."""
NOISY = 1.6
"""Errors with this root mean square, in deviations, are suspect. Unfused kernels have about 0.4."""
LONE = 8.0
"""One output that is this many deviations off is suspect by itself."""
SLACK = 1 / 8
"""The share of its effect that a narrow rounding may miss, since values near a tie round the other way."""
HIDING = 4
"""A format that is more bits narrower than the reference's narrowest cannot hide among honest errors."""
UNSEEN = 16
"""No edit is looked for if every error is within this many of the accumulator's unit roundoffs."""

# Causes of a lone product

LEAD = 6.0
"""A cause is dropped when another has this many more bits: odds of 64 to 1."""
REFUTING = 2.0
"""The bits that a cause loses to its rivals for each output that it leaves unexplained."""
FIT = 0.85
"""The share of the outputs that are off which a cause must account for."""
