"""A slice of the banks: no honest kernel raises an alarm, and each fault gets its true cause first."""

import pytest

import exact

pytest.importorskip("torch")

from tests.verify.edits import kernels, more_kernels

KINDS = {kind.name: kind for kind in (*kernels.KINDS, *more_kernels.KINDS)}


@pytest.mark.parametrize(
    ("name", "format"),
    [
        ("causal attention", "bfloat16"),
        ("rotary", "float16"),
        ("rotary pairs", "bfloat16"),
        ("layer norm", "float32"),
        ("cross entropy", "float32"),
        ("ALiBi", "float16"),
        ("experts", "float16"),
        ("selective scan", "bfloat16"),
        ("norm gradient", "bfloat16"),
    ],
)
def test_kernels(name, format):
    kind = KINDS[name]
    args = kind.drawn(format, 0)
    net = exact.load(kind.reference, example=args)
    for label, causes, observed in kind.trials(format, args):
        result = exact.check(net, args, observed)
        assert bool(result) == (not causes), label
        assert not causes or result.causes[0] in causes, label
