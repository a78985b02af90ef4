"""The operator table. Each operator is written once, against the arithmetic protocol."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from inspect import Parameter, Signature, signature
from typing import Any, Literal

import numpy as np

from exact.nets.operators import (
    attention,
    discrete,
    einsum,
    elementwise,
    layout,
    logic,
    logsumexp,
    norms,
    products,
    recurrent,
    reductions,
    resize,
    scans,
    scatter,
    sorting,
    transposed,
    windows,
)


@dataclass(frozen=True)
class Operator:
    run: Callable[..., Any]
    """Takes the arithmetic, then the inputs, then the attributes by name. `evaluate.apply` calls it."""
    kind: Literal["layout", "elementwise", "other"] = "other"
    """Layout only moves elements. An elementwise result depends on one element of each input."""
    factors: tuple[int, ...] = ()
    """The inputs that `dot` multiplies. A recipe rounds these to its format, others to `accumulate`."""
    static: tuple[int, ...] = ()
    """The inputs that are shapes, axes or bounds: NumPy integers with no sample axis."""
    bare: tuple[int, ...] = ()
    """The inputs that must be constants, and get no sample axis."""
    typed: int = 0
    """The input that says whether it works on reals or on integers."""
    discrete: bool = False
    """Whether it gives integers or truth values, whatever it is given."""

    @cached_property
    def signature(self) -> Signature:
        return signature(self.run)

    @cached_property
    def defaults(self) -> dict[str, Any]:
        """The attributes that may be left out."""
        named = (p for p in self.signature.parameters.values() if p.kind is Parameter.KEYWORD_ONLY)
        return {p.name: p.default for p in named if p.default is not Parameter.empty}

    @cached_property
    def several(self) -> bool:
        """Whether `run` is told how many `results` are wanted, and returns them as a tuple."""
        return "results" in self.signature.parameters


_ELEMENTWISE: dict[str, Callable[..., Any]] = {
    "Abs": elementwise.absolute,
    "Add": elementwise.add_two,
    "Cast": discrete.cast,
    "Ceil": discrete.to_whole(np.ceil, math.ceil),
    "Clip": elementwise.clip,
    "Div": elementwise.divide,
    "Elu": elementwise.elu,
    "Erf": elementwise.applying("erf"),
    "Exp": elementwise.applying("exp"),
    "Floor": discrete.to_whole(np.floor, math.floor),
    "Gelu": elementwise.gelu,
    "HardSigmoid": elementwise.hard_sigmoid,
    "HardSwish": elementwise.hard_swish,
    "LeakyRelu": elementwise.leaky_relu,
    "Log": elementwise.applying("log"),
    "Max": elementwise.maximum,
    "Mean": elementwise.mean,
    "Min": elementwise.minimum,
    "Mod": discrete.mod,
    "Mul": elementwise.multiply,
    "Neg": elementwise.negate,
    "Pow": elementwise.power,
    "PRelu": elementwise.prelu,
    "Reciprocal": elementwise.reciprocal,
    "Relu": elementwise.relu,
    "Selu": elementwise.selu,
    "Sigmoid": elementwise.applying("sigmoid"),
    "Softplus": elementwise.softplus,
    "Softsign": elementwise.softsign,
    "Sqrt": elementwise.applying("sqrt"),
    "Sub": elementwise.subtract,
    "Sum": elementwise.add,
    "Swish": elementwise.swish,
    "Tanh": elementwise.applying("tanh"),
}
_TRUTHS: dict[str, Callable[..., Any]] = {
    "And": discrete.combining(np.logical_and),
    "Equal": discrete.equal,
    "Greater": discrete.comparing(np.greater),
    "GreaterOrEqual": discrete.comparing(np.greater_equal),
    "IsNaN": discrete.is_nan,
    "Less": discrete.comparing(np.less),
    "LessOrEqual": discrete.comparing(np.less_equal),
    "Not": discrete.not_,
    "Or": discrete.combining(np.logical_or),
}
_FOLDS = {
    "ReduceL1": reductions.taxicab,
    "ReduceL2": reductions.length,
    "ReduceMax": reductions.greatest,
    "ReduceMean": reductions.average,
    "ReduceMin": reductions.smallest,
    "ReduceProd": reductions.product,
    "ReduceSum": reductions.total,
    "ReduceSumSquare": reductions.squares,
}

OPERATORS = {
    "Dense": Operator(products.dense, factors=(0, 1), bare=(1, 2)),
    "Gemm": Operator(products.gemm, factors=(0, 1)),
    "MatMul": Operator(products.matmul, factors=(0, 1)),
    "Conv": Operator(windows.conv, factors=(0, 1)),
    "AveragePool": Operator(windows.average_pool),
    "MaxPool": Operator(windows.max_pool),
    "GlobalAveragePool": Operator(reductions.pooling(reductions.average)),
    "GlobalMaxPool": Operator(reductions.pooling(reductions.greatest)),
    "BatchNormalization": Operator(norms.batch_norm),
    "GroupNormalization": Operator(norms.group_norm),
    "InstanceNormalization": Operator(norms.instance_norm),
    "LayerNormalization": Operator(norms.layer_norm),
    "LRN": Operator(norms.local_response_norm),
    "RMSNormalization": Operator(norms.rms_norm),
    "Softmax": Operator(reductions.softmax),
    "LogSoftmax": Operator(reductions.log_softmax),
    "ArgMax": Operator(reductions.argmax, discrete=True),
    "ArgMin": Operator(reductions.argmin, discrete=True),
    **{name: Operator(reductions.reducing(fold), static=(1,)) for name, fold in _FOLDS.items()},
    **{name: Operator(run, "elementwise") for name, run in _ELEMENTWISE.items()},
    **{name: Operator(run, "elementwise", discrete=True) for name, run in _TRUTHS.items()},
    "Concat": Operator(layout.concat, "layout"),
    "DepthToSpace": Operator(layout.depth_to_space, "layout"),
    "Expand": Operator(layout.expand, "layout", static=(1,)),
    "Flatten": Operator(layout.flatten, "layout"),
    "Gather": Operator(layout.gather, "layout"),
    "GatherElements": Operator(layout.gather_elements, "layout"),
    "GatherND": Operator(layout.gather_nd, "layout"),
    "Identity": Operator(layout.identity, "layout"),
    "Pad": Operator(layout.pad, "layout", static=(1, 3)),
    "Reshape": Operator(layout.reshape, "layout", static=(1,)),
    "Slice": Operator(layout.slice_, "layout", static=(1, 2, 3, 4)),
    "Split": Operator(layout.split, "layout", static=(1,)),
    "Squeeze": Operator(layout.squeeze, "layout", static=(1,)),
    "Tile": Operator(layout.tile, "layout", static=(1,)),
    "Transpose": Operator(layout.transpose, "layout"),
    "Trilu": Operator(layout.trilu, "layout", static=(1,)),
    "Unsqueeze": Operator(layout.unsqueeze, "layout", static=(1,)),
    "CastLike": Operator(discrete.cast_like),
    "Range": Operator(discrete.range_),
    "Shape": Operator(discrete.shape, discrete=True),
    "Size": Operator(discrete.size, discrete=True),
    "Where": Operator(discrete.where, "elementwise", typed=1),
    "Attention": Operator(attention.attention),
    "BitShift": Operator(logic.bit_shift, "elementwise", discrete=True),
    "BitwiseAnd": Operator(discrete.combining(np.bitwise_and), "elementwise", discrete=True),
    "BitwiseNot": Operator(logic.bitwise_not, "elementwise", discrete=True),
    "BitwiseOr": Operator(discrete.combining(np.bitwise_or), "elementwise", discrete=True),
    "BitwiseXor": Operator(discrete.combining(np.bitwise_xor), "elementwise", discrete=True),
    "ConvTranspose": Operator(transposed.conv_transpose, factors=(0, 1)),
    "CumProd": Operator(scans.cumulative(scans.products, 1), static=(1,)),
    "CumSum": Operator(scans.cumulative(scans.sums, 0), static=(1,)),
    "Einsum": Operator(einsum.einsum, factors=(0, 1)),
    "GRU": Operator(recurrent.recurrent(3, ("Sigmoid", "Tanh"))),
    "LSTM": Operator(recurrent.recurrent(4, ("Sigmoid", "Tanh", "Tanh"))),
    "RNN": Operator(recurrent.recurrent(1, ("Tanh",))),
    "IsInf": Operator(logic.is_inf, "elementwise", discrete=True),
    "NonZero": Operator(logic.non_zero, discrete=True),
    "ReduceLogSumExp": Operator(reductions.reducing(logsumexp.log_sum_exp), static=(1,)),
    "Resize": Operator(resize.resize, static=(3,)),
    "RotaryEmbedding": Operator(attention.rotary_embedding),
    "ScatterElements": Operator(scatter.scatter_elements),
    "ScatterND": Operator(scatter.scatter_nd),
    "Sign": Operator(logic.sign, "elementwise"),
    "TopK": Operator(sorting.top_k, static=(1,)),
    "Xor": Operator(discrete.combining(np.logical_xor), "elementwise", discrete=True),
}
