"""A graph that is cut down to some rows gives those rows of the whole, and computes little else."""

import math

import numpy as np
import pytest

import exact
from exact.nets.evaluate import evaluate
from exact.nets.parts import restricted, with_plain_attention
from exact.nets.shapes import shapes_of
from exact.verify.reference import Reference

torch = pytest.importorskip("torch")
F = torch.nn.functional

FUNCTIONS = {
    "attention": lambda x: (x @ x.mT).masked_fill(torch.ones(6, 6).triu(1) > 0, -math.inf).softmax(-1) @ x,
    "fused attention": lambda x: F.scaled_dot_product_attention(x, x, x, is_causal=True),
    "shared heads": lambda x: F.scaled_dot_product_attention(x, x[:, :2], x[:, 2:], enable_gqa=True),
    "norm and product": lambda x: F.linear(F.layer_norm(x, (8,), x[0, 0, 0]), x[1, 1], x[0, 0, :, 0]),
    "reshapes": lambda x: x.exp().reshape(6, 4, 16).sin().transpose(0, 1).reshape(2, 3, 8, 8),
    "reductions": lambda x: x.sum(1, keepdim=True) * x.amax(2)[:, :, None] + x.mean(0),
    "along a row axis": lambda x: x.softmax(1).cumsum(2).flip(0),
    "joins": lambda x: torch.cat([-x[..., 4:], x[..., :4]], -1) + torch.cat(x.chunk(2, 2)[::-1], 2),
    "sorts": lambda x: x.gather(-1, x.cos().topk(3).indices) + x.topk(3).values,
    "fewer indices than rows": lambda x: x.exp().gather(-1, x[:, 1:, :4, :3].argsort(-1)),
    "images": lambda x: F.max_pool2d(F.conv2d(x, x[:, :, :3, :3], padding=1), 2).tril(),
}


def cut(function, random):
    x = torch.tensor(random.normal(size=(2, 4, 6, 8)))
    graph = exact.load(function, example=x).graph
    (name,) = graph.inputs
    graph, shapes = with_plain_attention(graph, shapes_of(graph, graph.inputs))
    shape = shapes[graph.outputs[0]]
    for _ in range(8):
        chosen = [np.unique(random.integers(n, size=random.integers(1, 2 * n))) for n in shape]
        picks = tuple(
            (axis, tuple(own.tolist())) for axis, own in enumerate(chosen) if len(own) < shape[axis]
        )
        (part,) = evaluate(restricted(graph, shapes, picks), {name: x.numpy()[None]}, Reference())
        yield part[0], function(x).numpy()[np.ix_(*chosen)]


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_part_equals_those_rows_of_the_whole(name):
    for part, wanted in cut(FUNCTIONS[name], np.random.default_rng(0)):
        np.testing.assert_allclose(part, wanted, atol=1e-11)


def test_one_query_needs_one_row_of_scores():
    graph = exact.load(FUNCTIONS["attention"], example=torch.randn(2, 4, 6, 8)).graph
    part = restricted(graph, shapes_of(graph, graph.inputs), ((0, (1,)), (1, (2,)), (2, (3,))))
    shapes = shapes_of(part, part.inputs)
    assert [shapes[node.outputs[0]] for node in part.nodes if node.op == "Softmax"] == [(1, 1, 1, 6)]


def test_one_row_of_a_loss_needs_one_row_of_logits():
    args = torch.randn(6, 8), torch.arange(6)
    graph = exact.load(lambda x, t: F.cross_entropy(x, t, reduction="none"), example=args).graph
    part = restricted(graph, shapes_of(graph, graph.inputs), ((0, (4,)),))
    shapes = shapes_of(part, part.inputs)
    assert [shapes[node.outputs[0]] for node in part.nodes if node.op == "LogSoftmax"] == [(1, 8)]
