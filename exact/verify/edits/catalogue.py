"""The causes that `check` can name. Each entry is written once, and tried wherever its kind of site occurs.

A lone product is a sample of sums, and nothing else. A network has sums too, and steps, and nodes.
"""

from collections.abc import Callable, Iterator

from exact.nets.graph import Node
from exact.verify.edits import (
    accumulators,
    code_edits,
    graph_edits,
    layout_edits,
    quantized_edits,
    step_edits,
    sum_edits,
)
from exact.verify.edits.edit import Edit, Problem
from exact.verify.edits.sums import OfSums
from exact.verify.edits.tape import Tape

OF_FACTORS: tuple[OfSums, ...] = (sum_edits.narrow_inputs, sum_edits.truncating_casts)
OF_BIASES: tuple[OfSums, ...] = (sum_edits.wrong_biases,)
OF_TERMS: tuple[OfSums, ...] = (sum_edits.wrong_terms,)
OF_QUANTIZED: tuple[OfSums, ...] = (
    quantized_edits.misread_operands,
    quantized_edits.saturating_sums,
    quantized_edits.quantized_activations,
)
OF_SUMS = OF_FACTORS + OF_BIASES + OF_TERMS + OF_QUANTIZED
OF_ORDERS: tuple[OfSums, ...] = (accumulators.narrow_sums, accumulators.cut_sums)
"""Each depends on the order of addition, and so has many variants. They are tried if nothing else fits."""

OF_STEPS: tuple[Callable[[Tape, int], Iterator[Edit]], ...] = (
    step_edits.other_constants,
    step_edits.other_counts,
    step_edits.misplaced_epsilons,
    step_edits.changed_values,
    step_edits.missing_steps,
    step_edits.other_functions,
    step_edits.narrow_values,
)

OF_NODES: tuple[Callable[[Problem, Node], Iterator[Edit]], ...] = (
    graph_edits.moved_masks,
    graph_edits.moved_bounds,
    graph_edits.other_operators,
    graph_edits.missing_calls,
    graph_edits.narrow_arguments,
    layout_edits.shifted_indices,
    layout_edits.other_heads,
    layout_edits.other_pairs,
    code_edits.misread_codes,
)
