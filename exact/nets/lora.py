"""A dense layer with its LoRA adapter still beside it."""

from exact.errors import ExactError
from exact.nets.graph import Graph, Node
from exact.nets.net import Layer, Net, constant


def lora(base: object, down: object, up: object, scale: object = 1) -> Net:
    """base(x) + scale·up·(down·x), unmerged. It can be a step of another Net.

    `base` is a Layer or its weights[out, in]; `down` is LoRA's A[rank, in], and `up` is its B[out, rank].
    """
    layer = base if isinstance(base, Layer) else Layer(base)
    own = dict(zip(("weight", "bias"), layer.constants, strict=False))
    extra = {name: constant(value, name) for name, value in (("down", down), ("up", up), ("scale", scale))}
    outputs, inputs = layer.weights.shape
    a, b, s = (tuple(value.shape) for value in extra.values())
    if len(a) != 2 or a[1] != inputs or b != (outputs, a[0]):
        raise ExactError(
            f"down has shape {a} and up {b}; give (rank, {inputs}) and ({outputs}, rank) for this layer"
        )
    if s not in ((), (outputs,)):
        raise ExactError(f"scale has shape {s}; give one number, or one for each of the {outputs} outputs")
    steps = (
        ("Dense", ("input", *own), "base"),
        ("Dense", ("input", "down"), "lora_down"),
        ("Dense", ("lora_down", "up"), "lora_up"),
        ("Mul", ("lora_up", "scale"), "update"),
        ("Add", ("base", "update"), "output"),
    )
    nodes = tuple(Node(op, operands, (name,), name=name) for op, operands, name in steps)
    return Net(Graph({"input": (inputs,)}, nodes, {**own, **extra}, ("output",)))
