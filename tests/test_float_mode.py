import numpy as np
import pytest

import exact


@pytest.mark.parametrize(
    "use",
    [
        lambda x: exact.array(x).tolist(),
        lambda x: exact.Floats("float32").sum(x),
        lambda x: exact.Floats("float32").add(x, x),
        lambda x: exact.Floats("float32").lift(np.float64([1e-40])),
        lambda x: exact.ulps(x, [0, 0]),
        lambda x: exact.step_distance(x, x),
    ],
)
def test_a_process_that_flushes_subnormals_is_refused(use):
    torch = pytest.importorskip("torch")
    x = np.float32([1e-40, 2e-40])
    use(x)
    if not torch.set_flush_denormal(True):
        pytest.skip("this processor cannot flush")
    try:
        with pytest.raises(exact.ExactError, match="flushes subnormal"):
            use(x)
    finally:
        torch.set_flush_denormal(False)
