import numpy as np
import pytest

import exact

onnxruntime = pytest.importorskip("onnxruntime")


def test_cuda_is_asked_not_to_use_tf32(tmp_path, monkeypatch):
    asked, real = {}, onnxruntime.InferenceSession

    def session(model, options, providers):
        asked.update(providers)
        return real(model, options, providers[1:])

    available = ["CUDAExecutionProvider", "CPUExecutionProvider"]
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: available)
    monkeypatch.setattr(onnxruntime, "InferenceSession", session)
    exact.save(exact.Layer(np.ones((2, 3), np.float32)), tmp_path / "m.onnx")
    assert exact.check(tmp_path / "m.onnx", np.ones((4, 3), np.float32))
    assert asked["CUDAExecutionProvider"] == {"use_tf32": "0"}
