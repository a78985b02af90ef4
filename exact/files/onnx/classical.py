"""The operators of `ai.onnx.ml` that surround scikit-learn's networks, written as ordinary nodes."""

from collections.abc import Callable

import numpy as np

from exact.files.drafts import Draft, Unsupported
from exact.files.onnx.composites import normalized
from exact.nets.graph import Node


def _real(draft: Draft, node: Node) -> str:
    return draft.add("Cast", node.inputs[0], to=1)


def _scaler(draft: Draft, node: Node) -> None:
    offset, scale = (
        draft.constant(np.float32(node.attributes.get(name, usual)), name)
        for name, usual in (("offset", 0), ("scale", 1))
    )
    draft.add("Mul", draft.add("Sub", _real(draft, node), offset), scale, outputs=node.outputs)


def _zip_map(draft: Draft, node: Node) -> None:
    """The scores stay an array, with a column for each class."""
    draft.add("Identity", *node.inputs, outputs=node.outputs)


def _feature_extractor(draft: Draft, node: Node) -> None:
    x, columns = node.inputs
    if np.ndim(draft.constants.get(x, [[]])) == 1:  # a table of labels gives one row
        x = draft.unsqueezed(x, 0)
    draft.add("Gather", x, draft.reshaped(columns, -1), outputs=node.outputs, axis=-1)


def _normalizer(draft: Draft, node: Node) -> None:
    norm = node.attributes.get("norm", "MAX")
    if (op := {"L1": "ReduceL1", "L2": "ReduceL2", "MAX": "ReduceMax"}.get(norm)) is None:
        raise Unsupported(f"Normalizer with norm {norm}")
    normalized(draft, _real(draft, node), op, -1, node.outputs)


def _scores(draft: Draft, node: Node, count: int, outputs: tuple[str, ...]) -> str:
    """Appends the linear model and its transform, and returns the scores before that."""
    transform = node.attributes.get("post_transform", "NONE")
    if (op := {"NONE": "Identity", "LOGISTIC": "Sigmoid", "SOFTMAX": "Softmax"}.get(transform)) is None:
        raise Unsupported(f"{node.op} with post_transform {transform}")
    weights = draft.constant(np.reshape(np.float32(node.attributes["coefficients"]), (count, -1)), "weight")
    bias = draft.constant(node.attributes.get("intercepts") or [0.0] * count, "bias")
    scores = draft.add("Dense", _real(draft, node), weights, bias)
    draft.add(op, scores, outputs=outputs)
    return scores


def _linear_regressor(draft: Draft, node: Node) -> None:
    _scores(draft, node, node.attributes.get("targets", 1), node.outputs)


def _linear_classifier(draft: Draft, node: Node) -> None:
    labels = node.attributes.get("classlabels_strings") or node.attributes["classlabels_ints"]
    if len(node.attributes.get("intercepts", labels)) != len(labels):
        raise Unsupported("LinearClassifier with one score for two classes")
    best = draft.add("ArgMax", _scores(draft, node, len(labels), node.outputs[1:]), axis=-1, keepdims=0)
    draft.add("Gather", draft.constant(labels, "labels"), best, outputs=node.outputs[:1])


CLASSICAL: dict[str, Callable[[Draft, Node], None]] = {
    "ai.onnx.ml.ArrayFeatureExtractor": _feature_extractor,
    "ai.onnx.ml.LinearClassifier": _linear_classifier,
    "ai.onnx.ml.LinearRegressor": _linear_regressor,
    "ai.onnx.ml.Normalizer": _normalizer,
    "ai.onnx.ml.Scaler": _scaler,
    "ai.onnx.ml.ZipMap": _zip_map,
}
