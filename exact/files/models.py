"""`exact.load`: a network from a file or from a PyTorch module, with every weight as it is stored."""

import os
from pathlib import Path

from exact.errors import ExactError
from exact.files.paths import reading
from exact.nets.net import Net


def load(source: "str | os.PathLike[str]") -> Net:
    from exact.files.onnx.read import read_onnx

    path = Path(source)
    with reading(path):
        content = path.read_bytes()
    try:
        return read_onnx(content, path.parent)
    except ExactError as error:
        raise type(error)(f"{path}: {error}") from None
