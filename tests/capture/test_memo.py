"""A replay that takes over a real run's products still tests which values reach them."""

import ctypes

import pytest

import exact

torch = pytest.importorskip("torch")

X = torch.randn(512, 512, generator=torch.Generator().manual_seed(0))


def scribble(tensor):
    ctypes.memset(tensor.data_ptr(), 0, 4096)
    return tensor


def test_only_the_same_bits_get_a_kept_result():
    from exact.capture.torch.dispatch import Mode
    from exact.capture.torch.memo import Memo

    memo, calls, mm = Memo(), [], torch.ops.aten.mm.default

    def count(op, args, kwargs):
        calls.append(op)
        return op(*args, **kwargs)

    memo.noting(mm, (X, X), {}).zero_()
    for a, computed in (X.T, True), (X + 1, True), (X.clone(), False):
        calls.clear()
        with Mode(count):
            found = memo.repeating(mm, (a, X), {})
        assert torch.equal(found, a @ X) and (mm in calls) == computed


@pytest.mark.parametrize("function", [lambda x: scribble(x + 1) @ x, lambda x: scribble(x @ x)])
def test_a_write_from_outside_on_either_side_of_a_product_is_refused(function):
    with pytest.raises(exact.ExactError, match="outside PyTorch"):
        exact.check(function, (X,), function(X))
