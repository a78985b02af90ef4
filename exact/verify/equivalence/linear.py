"""Sums and constant multiples of affine forms. Each result is the same real function as its definition."""

from collections.abc import Callable, Sequence

import numpy as np

from exact.arithmetic import Arithmetic, Value, reshape
from exact.rational import Array
from exact.verify.equivalence.forms import ABSENT, NONE, Block, Form
from exact.verify.equivalence.indices import (
    Ints,
    check_rows,
    check_size,
    combinations,
    distinct,
    groups,
    numbered,
    ranks,
    take,
)


class TooManyTerms(Exception):
    """Multiplying out would lose the sharing of weights. The caller names the forms and tries again."""


def constant(values: Value) -> Form:
    shape = tuple(values.shape)
    bias = numbered(shape).ravel()
    return Form.of(shape, (), reshape(values, bias.shape), np.full_like(bias, NONE), 0 * bias, 0 * bias, bias)


def join(coefficients: Arithmetic, parts: Sequence[Form], axis: int) -> Form:
    blocks: list[Block] = []
    columns, places, biases, cells = [], [], 0, 1
    for part in parts:
        block, row, site, bias = part.columns()
        columns.append((_shifted(block, len(blocks)), row, site, _shifted(bias, biases)))
        places.append(numbered(part.shape, cells))
        blocks += part.cells.blocks
        biases, cells = biases + part.cells.biases.shape[0], cells + len(block)
    table = coefficients.join([part.cells.biases for part in parts], 0)
    whole = Form.of((cells - 1,), blocks, table, *map(np.concatenate, zip(*columns, strict=True)))
    return Form(whole.cells, np.concatenate(places, axis))


def scale(form: Form, factors: Value, operation: Callable[[Value, Value], Value]) -> Form:
    """Multiply or divide by constants."""
    shape = np.broadcast_shapes(form.shape, tuple(factors.shape))
    block, row, site, bias = form.columns(shape)
    factor = np.broadcast_to(numbered(tuple(factors.shape)), shape).ravel()
    blocks: list[Block] = []
    for elements in groups(block[:, None]):
        if block[elements[0]] != NONE:
            own = form.cells.blocks[block[elements[0]]]
            first, kinds = combinations(row[elements], factor[elements])
            check_rows(own.weights, len(first))
            rows, chosen = row[elements[first]], factor[elements[first], None]
            block[elements], row[elements] = len(blocks), kinds
            blocks.append(Block(operation(take(own.weights, rows, 0), take(factors, chosen)), own.atoms))
    first, kinds = combinations(bias, factor)
    biases = operation(take(form.cells.biases, bias[first]), take(factors, factor[first]))
    return Form.of(shape, blocks, biases, block, row, site, np.where(bias == NONE, NONE, kinds))


def add(coefficients: Arithmetic, a: Form, b: Form, budget: float) -> Form:
    shape = np.broadcast_shapes(a.shape, b.shape)
    left, right = a.columns(shape), b.columns(shape)
    block, row, site = np.full_like(left[0], NONE), np.zeros_like(left[0]), np.zeros_like(left[0])
    blocks: list[Block] = []
    for elements in groups(np.stack([left[0], right[0]], axis=1)):
        terms = [
            (form.cells.blocks[own[0][elements[0]]], own[1][elements], own[2][elements])
            for form, own in ((a, left), (b, right))
            if own[0][elements[0]] != NONE
        ]
        if terms:
            terms.sort(key=lambda term: -term[0].atoms.shape[1])
            total = terms[0] if len(terms) == 1 else _sum(coefficients, terms[0], terms[1], budget)
            block[elements], row[elements], site[elements] = len(blocks), total[1], total[2]
            blocks.append(total[0])
    first, bias = combinations(left[3], right[3])
    plain = (left[3] == NONE) & (right[3] == NONE)
    biases = coefficients.add(take(a.cells.biases, left[3][first]), take(b.cells.biases, right[3][first]))
    return Form.of(shape, blocks, biases, block, row, site, np.where(plain, NONE, bias))


def _sum(
    coefficients: Arithmetic, wide: tuple[Block, Ints, Ints], narrow: tuple[Block, Ints, Ints], budget: float
) -> tuple[Block, Ints, Ints]:
    """The sum of two blocks, each given with its elements' rows and sites."""
    (a, row_a, site_a), (b, row_b, site_b) = wide, narrow
    first, site = combinations(site_a, site_b)
    check_size(len(first), b.atoms.shape[1])
    places = _places(a.atoms, site_a[first], b.atoms[site_b[first]])
    if places is not None:  # b reads only atoms that a reads, so its weights add into a's columns
        layouts, layout = distinct(places)
        first, row = combinations(row_a, row_b, layout[site])
        check_rows(a.weights, len(first))
        sources = np.full((len(layouts), a.atoms.shape[1] + 1), -1)  # the last column takes absent atoms
        np.put_along_axis(sources, places[layouts], np.arange(b.atoms.shape[1])[None], 1)
        if len(layouts) == 1:
            spread = take(take(b.weights, row_b[first], 0), sources[0, :-1], 1)
        else:
            source = sources[layout[site[first]], :-1]
            spread = take(b.weights, np.where(source < 0, -1, row_b[first, None] * b.atoms.shape[1] + source))
        return Block(coefficients.add(take(a.weights, row_a[first], 0), spread), a.atoms), row, site_a
    width = a.atoms.shape[1] + b.atoms.shape[1]
    if len(first) * width > max(budget, 4 * (a.atoms.size + b.atoms.size)):
        raise TooManyTerms
    check_size(len(first), width)
    atoms = np.hstack([a.atoms[site_a[first]], b.atoms[site_b[first]]])
    first, row = combinations(row_a, row_b)
    check_size(len(first), width)
    weights = coefficients.join([take(a.weights, row_a[first], 0), take(b.weights, row_b[first], 0)], 1)
    return Block(weights, atoms), row, site


def _places(atoms: Ints, sites: Ints, wanted: Ints) -> Ints | None:
    """The column of atoms[sites[i]] that holds wanted[i, j], or -1 if absent. None unless each has one."""
    span = int(max(atoms.max(), wanted.max())) + 1
    keys = (np.arange(len(atoms))[:, None] * span + atoms).ravel()
    order = np.argsort(keys, kind="stable")
    sought = sites[:, None] * span + wanted
    found = order[np.minimum(np.searchsorted(keys[order], sought), len(keys) - 1)]
    present = wanted != ABSENT
    rising = np.sort(wanted, axis=1)
    repeats = (rising[:, 1:] == rising[:, :-1]) & (rising[:, 1:] != ABSENT)
    if repeats.any() or (present & (keys[found] != sought)).any():
        return None
    return np.where(present, found % atoms.shape[1], -1)


def dot(coefficients: Arithmetic, x: Form, w: Value, budget: float) -> Form:
    """x[m, k] against constant weights w[n, k]."""
    (m, k), n = x.shape, w.shape[0]
    check_size(m, k)
    block, row, site, bias = (column.reshape(m, k) for column in x.columns())
    present = block != NONE
    widths = np.array([own.atoms.shape[1] for own in x.cells.blocks] + [0])
    # Inputs that share a wide site are multiplied out together. Each is led by the first of them.
    leader = np.broadcast_to(np.arange(k), (m, k))
    if (shared := widths[block] > 1).any():
        labels = np.where(shared, site * len(widths) + block + k, leader)
        first, kinds = combinations(np.repeat(np.arange(m), k), labels.ravel())
        leader = (first[kinds] % k).reshape(m, k)
    kind = np.where(present, row * len(widths) + block, NONE)
    if (leader == np.arange(k)).all():  # any weights may stand before absent atoms, so padding joins a group
        kind = np.where(present, kind, kind.max(axis=0, initial=NONE))
    blocks: list[Block] = []
    new_block, new_site = np.full(m, NONE), np.zeros(m, np.int64)
    for members in groups(np.hstack([kind, leader])):
        if (kind[members[0]] != NONE).any():
            sites = np.where(present[members], site[members], NONE)
            rows, own = np.divmod(kind[members[0]], len(widths))
            own[kind[members[0]] == NONE] = NONE
            new_block[members], new_site[members] = len(blocks), np.arange(len(members))
            leaders = leader[members[0]]
            blocks.append(_compose(coefficients, x.cells.blocks, w, own, rows, leaders, sites, budget))
    first, kinds = distinct(bias)
    if (bias == NONE).all():
        biases, new_bias = coefficients.lift(np.zeros(0)), np.full((m, n), NONE)
    else:
        biases = reshape(coefficients.dot(take(x.cells.biases, bias[first]), w), (len(first) * n,))
        new_bias = kinds[:, None] * n + np.arange(n)
    columns = np.repeat(new_block, n), np.tile(np.arange(n), m), np.repeat(new_site, n), new_bias.ravel()
    return Form.of((m, n), blocks, biases, *columns)


def _compose(
    coefficients: Arithmetic,
    blocks: Sequence[Block],
    w: Value,
    block: Ints,
    row: Ints,
    leader: Ints,
    sites: Ints,
    budget: float,
) -> Block:
    """w applied to inputs whose blocks, rows and leaders are the same in each row of `sites`."""
    alone = np.bincount(leader)[leader] == 1
    (live,) = np.nonzero(block != NONE)
    width = sum(blocks[own].atoms.shape[1] for own in block[live[ranks(leader[live]) == 0]].tolist())
    if len(sites) * width > max(budget, 4 * sites.size + 4 * sum(own.atoms.size for own in blocks)):
        raise TooManyTerms
    check_size(len(sites), width)
    if not getattr(coefficients, "defers", False):  # one that does limits the tables that it makes
        check_size(w.shape[0], width)
    weights, atoms = [], []
    for chosen in groups(np.stack([block, np.where(alone, NONE, leader)], axis=1)[live]):
        inputs = live[chosen]
        own = blocks[block[inputs[0]]]
        outer, inner = take(w, inputs, 1), take(own.weights, row[inputs], 0)
        if alone[inputs[0]]:
            products = reshape(outer, (*outer.shape, 1))
            if not (isinstance(inner, Array) and inner.shape[1] == 1 and (inner == 1).all()):
                products = coefficients.multiply(products, inner)
            weights.append(reshape(products, (w.shape[0], len(inputs) * own.atoms.shape[1])))
        else:
            weights.append(coefficients.dot(outer, inner.arrange(np.transpose)))
            inputs = inputs[:1]
        at = sites[:, inputs]
        atoms.append(np.where(at[..., None] == NONE, ABSENT, own.atoms[at]).reshape(len(sites), -1))
    return Block(weights[0] if len(weights) == 1 else coefficients.join(weights, 1), np.hstack(atoms))


def _shifted(index: Ints, offset: int) -> Ints:
    return np.where(index == NONE, NONE, index + offset)
