"""A graph as LaTeX: one equation for each node, cut short when there are many."""

from exact.nets.graph import Graph, Node
from exact.rational.typesetting import array_latex

LINES = 10


def graph_latex(graph: Graph) -> str:
    """Inputs are x and outputs y. The values between are h, numbered in order."""
    hidden = [name for node in graph.nodes for name in node.outputs if name not in graph.outputs]
    letters = {}
    for letter, names in ("h", hidden), ("y", graph.outputs), ("x", list(graph.inputs)):
        for i, name in enumerate(names, 1):
            letters[name] = rf"\mathbf{{{letter}}}" + f"_{{{i}}}" * (len(names) > 1)

    def operand(name: str) -> str:
        return letters.get(name) or array_latex(graph.constants[name])

    def equation(node: Node) -> str:
        x, *rest = (operand(name) for name in node.inputs if name)
        if node.op == "Dense":
            right = " + ".join([f"{rest[0]} {x}", *rest[1:]])
        else:
            right = rf"\operatorname{{{node.op}}}\left({', '.join([x, *rest])}\right)"
        return f"{', '.join(map(operand, node.outputs))} &= {right}"

    nodes, more = graph.nodes, len(graph.nodes) - LINES
    if more > 0:
        lines = [
            *map(equation, nodes[: LINES - 1]),
            rf"&\vdots \quad \text{{{more:,} more}}",
            equation(nodes[-1]),
        ]
    else:
        lines = list(map(equation, nodes))
    return r"\begin{aligned}" + r" \\ ".join(lines) + r"\end{aligned}"
