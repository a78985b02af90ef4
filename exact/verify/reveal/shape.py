"""Finds the shape of a summation tree, in at most n·(log₂ n + 1) queries and about n for a regular tree.

Among ones, put +M at i and −M at j, with M so large that it absorbs whatever is added to it. The ones in
the smallest subtree that holds i and j are lost and the others survive, so the sum gives that subtree's
size (Xie et al., FPRev, arXiv:2411.00442).

Terms are inserted one by one into the tree of those before, whose nodes carry their final sizes. A query
of the new term against an old one names a size on the old one's path to the root. If no node there has
that size, the new term joins at a new node. Otherwise it lies under that node's other child, and is next
tried against the leaf at the end of that child's heaviest path: each further miss halves the size.

A 16-bit result cannot count many ones, so there they are put in a run at a time, among zeros.
"""

from dataclasses import dataclass

from exact.formats import Format
from exact.threads import spans
from exact.verify.reveal.black_box import Probe, in_batches
from exact.verify.reveal.errors import NotATreeError

MASK = 2.0**120


@dataclass(frozen=True)
class Shape:
    """Nodes 0..n−1 are the terms, and node n + s adds the two nodes `pairs[s]`. The root is the last.

    Steps are listed depth first, the child with the earliest term first, so equal trees are equal here.
    """

    pairs: tuple[tuple[int, int], ...]

    @property
    def terms(self) -> int:
        return len(self.pairs) + 1


def _survivors(terms: range, distance: int, n: int, slots: int, format: Format) -> Probe[list[float]]:
    """How many of the others survive −M at each of these terms, and +M that far before it."""
    pairs = [(j - distance, j) for j in terms]
    if format.precision >= 24:
        return (yield [((i, MASK), (j, -MASK)) for i, j in pairs])
    # The format holds each run's count, and in float32 M absorbs a whole run.
    least = format.emin - (format.precision - 1) * format.subnormals
    mask, unit = (MASK, 1.0) if format.largest > MASK else (2.0**format.emax, 2.0**least)
    runs = list(spans(n, int(min(2**format.precision, mask / unit / 2**26))))
    queries = [((run, unit), (i, mask), (j, -mask)) for i, j in pairs for run in runs]
    answers = yield from in_batches(queries, slots)
    return [sum(answers[own]) / unit for own in spans(len(answers), len(runs))]


def find_shape(n: int, slots: int, format: Format) -> Probe[Shape]:
    size, parent = [1] * n, [-1] * n
    left, right = [-1] * n, [-1] * n
    # Real kernels repeat themselves. So a term is first tried at the distance that placed the last one,
    # and spare slots ask about the following terms at that same distance.
    distance, one_by_one = 1, slots == 1 and format.precision >= 24
    known: dict[int, tuple[int, list[float]]] = {}
    for new in range(1, n):
        ceiling = n + 1
        while True:
            old = node = below = new - distance
            if one_by_one:  # the same query, in a third of the time
                (survivors,) = yield (((old, MASK), (new, -MASK)),)
            else:
                first, sums = known.get(distance, (0, []))
                if new - first >= len(sums):
                    ahead = range(new, min(n, new + slots))
                    first, sums = new, (yield from _survivors(ahead, distance, n, slots, format))
                    known[distance] = first, sums
                survivors = sums[new - first]
            lost = n - survivors
            if not (2 <= lost < ceiling and lost.is_integer()):
                raise NotATreeError(_contradiction(n, old, new, lost, ceiling))
            while (above := parent[node]) >= 0 and size[above] <= lost:
                below, node = node, above
            if size[node] < lost:
                break
            ceiling, node = size[node], right[node] if left[node] == below else left[node]
            while node >= n:
                node = left[node] if size[left[node]] > size[right[node]] else right[node]
            distance = new - node
        joint = len(size)
        if above >= 0:
            (left if left[above] == node else right)[above] = joint
        size.append(int(lost))
        parent.append(above)
        left.append(node)  # the old subtree keeps the earliest term, so it stays first
        right.append(new)
        parent[node] = parent[new] = joint
    for node in range(n, len(size)):
        if size[node] != (held := size[left[node]] + size[right[node]]):
            raise NotATreeError(f"one step absorbs {size[node]} terms, yet only {held} of them lead to it")
    return _depth_first(n, parent.index(-1), left, right)


def _contradiction(n: int, old: int, new: int, lost: float, ceiling: int) -> str:
    probe = f"with a huge term at {old}, its negative at {new} and ones elsewhere, the sum is {n - lost:g}"
    if lost == ceiling <= n:
        return (
            f"{probe}, as it is for other pairs: it adds more than two terms in one step, "
            "or its order depends on the values"
        )
    return f"{probe}, which no tree that fits the earlier probes gives"


def _depth_first(n: int, root: int, left: list[int], right: list[int]) -> Shape:
    visits, stack = [], [root]
    while stack:
        if (node := stack.pop()) >= n:
            visits.append(node)
            stack += left[node], right[node]
    visits.reverse()
    names = list(range(len(left)))
    for name, node in enumerate(visits, n):
        names[node] = name
    return Shape(tuple([(names[left[node]], names[right[node]]) for node in visits]))
