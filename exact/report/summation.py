"""A summation order as a picture."""

from exact.floats import BIAS, ZERO, Order
from exact.report.page import Block, Branch, Text, Tree

MOST_DRAWN_TERMS = 2**14


def picture(title: str, order: Order, terms: int, fma: bool = False) -> Block:
    """For a tree only: an order that reuses values would be drawn once for each use."""
    if terms > MOST_DRAWN_TERMS:
        return Text(f"{title}: too large to draw. A result saved as .json holds the whole order.")
    nodes = [Branch(str(term)) for term in range(terms)]
    leaves = {BIAS: Branch("bias"), ZERO: Branch("+0")}
    for step in order.steps(terms):
        fused = (fma if step.fused is None else step.fused) and any(0 <= i < terms for i in step.operands)
        label = ("fma" if fused else "+") if step.op == "add" else step.op
        label += f" {step.format.name.replace('float', 'f')}" if step.format else ""
        nodes.append(Branch(label, [leaves[i] if i < 0 else nodes[i] for i in step.operands]))
    return Tree(title + ", with terms numbered by rank" * bool(order.program(terms, None).sorts), nodes[-1])
