"""Each theorem for all sizes has a twin, made by one edit of its source, that is refuted."""

import inspect

import pytest

from proofs import attention, parallel, rewrites

TWINS = [
    (attention, "softmax_shift", "softmax(x - c[:, None])", "softmax(x * c[:, None])"),
    (attention, "online_softmax", "rescale * weighted + terms @ v", "weighted + terms @ v"),
    (attention, "split_key_attention", "log = np.logaddexp(log1, log2)", "log = np.maximum(log1, log2)"),
    (parallel, "column_parallel", "np.maximum(x @ A2 + b2, 0)", "np.maximum(x @ A2, 0) + b2"),
    (parallel, "row_parallel", "x[:, :n] @ B1 +", "x[:, :n] @ B1 + b +"),
    (parallel, "variance_merge", "gap * m / (n + m)", "gap / 2"),
    (parallel, "variance_merge", "gap**2 * n * m / (n + m)", "gap**2 * n * m / (n + m - 1)"),
    (rewrites, "norm_gain_fold", "+ W @ bias", "+ (W * gain) @ bias"),
    (rewrites, "batchnorm_fold", "scale * (b - mean) + beta", "b - scale * mean + beta"),
]


@pytest.mark.parametrize(("module", "name"), dict.fromkeys(twin[:2] for twin in TWINS))
def test_it_is_proved_for_all_sizes(module, name):
    proof = getattr(module, name)()
    assert proof.status == "proved", proof.reason
    assert any(step.reason.startswith("Take any sizes") for step in proof.steps)


@pytest.mark.parametrize(("module", "name", "right", "wrong"), TWINS)
def test_its_twin_is_refuted(module, name, right, wrong):
    source, twin = inspect.getsource(module), {}
    assert source.count(right) == 1
    exec(source.replace(right, wrong), twin)
    assert twin[name]().status == "refuted"
