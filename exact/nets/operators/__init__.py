"""The operator table. Each operator is written once, against the arithmetic protocol, with its traits."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

import numpy as np

from exact.functions import FUNCTIONS
from exact.nets.operators import (
    attention,
    discrete,
    einsum,
    elementwise,
    guard,
    layout,
    logic,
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
from exact.nets.operators.traits import (
    Attributes,
    Operator,
    Use,
    from_its_axis,
    its_axis,
    last_two_axes,
    no_axis,
    within_images,
)

_elementwise = partial(Operator, kind="elementwise", mixes=no_axis, parallel=True)
_truth = partial(_elementwise, gives=("bool",))
_product = partial(Operator, factors=(0, 1), linear=(0, 1), offsets=(2,))
_matrix_product = partial(_product, mixes=no_axis, parallel=True)
_by_image = partial(Operator, mixes=within_images)
_layout = partial(Operator, kind="layout", linear=(0,))
_scatter = partial(Operator, linear=(0, 2), offsets=(0, 2), unless="reduction")
_reshape = partial(_layout, kind="reshape", mixes=no_axis)


def _reduction(fold: Callable[..., Any], **traits: Any) -> Operator:
    return Operator(reductions.reducing(fold), static=(1,), mixes=no_axis, **traits)


def _cast_type(dtypes: Sequence[str], attributes: Attributes) -> str:
    return {**discrete.REAL_TYPES, **discrete.DISCRETE_TYPES}[attributes["to"]]


def _stashed(dtypes: Sequence[str], attributes: Attributes) -> str:
    return discrete.WORKING_TYPES.get(attributes["stash_type"], dtypes[0])


def _given_axis(use: Use) -> Iterable[int]:
    return use.axes(use.integers[1])


# fmt: off
OPERATORS: dict[str, Operator] = {
    "Dense": _matrix_product(products.dense, bare=(1, 2)),
    "Gemm": _matrix_product(products.gemm),
    "MatMul": _matrix_product(products.matmul),
    "Conv": _product(windows.conv, mixes=within_images),
    "ConvTranspose": _product(transposed.conv_transpose, mixes=within_images),
    "Einsum": Operator(einsum.einsum, factors=(0, 1), linear=(0, 1)),
    "Attention": Operator(attention.attention, gives=(None,) * 4, mixes=within_images, parallel=True),
    "RotaryEmbedding": Operator(attention.rotary_embedding, linear=(0,)),
    "RNN": Operator(recurrent.recurrent(1, ("Tanh",)), gives=(None,) * 2),
    "GRU": Operator(recurrent.recurrent(3, ("Sigmoid", "Tanh")), gives=(None,) * 2),
    "LSTM": Operator(recurrent.recurrent(4, ("Sigmoid", "Tanh", "Tanh")), gives=(None,) * 3),

    "AveragePool": _by_image(windows.average_pool, linear=(0,), monotone=True),
    "MaxPool": _by_image(windows.max_pool, gives=(None, "int64"), monotone=True),
    "GlobalAveragePool": _by_image(reductions.pooling(reductions.average), linear=(0,), monotone=True),
    "GlobalMaxPool": _by_image(reductions.pooling(reductions.greatest), monotone=True),
    "Resize": Operator(resize.resize, static=(3,), sizing=(1, 2), linear=(0,), unless="extrapolation_value"),

    "BatchNormalization": _by_image(
        norms.batch_norm, gives=(None,) * 3, linear=(0,), offsets=(2, 3), unless="training_mode"
    ),
    "GroupNormalization": _by_image(norms.group_norm),
    "InstanceNormalization": _by_image(norms.instance_norm),
    "LRN": _by_image(norms.local_response_norm),
    "LayerNormalization": Operator(norms.layer_norm, gives=(None, _stashed, _stashed), mixes=from_its_axis),
    "RMSNormalization": Operator(norms.rms_norm, mixes=from_its_axis),
    "Softmax": Operator(reductions.softmax, mixes=its_axis),
    "LogSoftmax": Operator(reductions.log_softmax, mixes=its_axis),

    "ArgMax": Operator(reductions.argmax, gives=("int64",), mixes=no_axis),
    "ArgMin": Operator(reductions.argmin, gives=("int64",), mixes=no_axis),
    "TopK": Operator(sorting.top_k, static=(1,), gives=(None, "int64"), mixes=its_axis),
    "CumProd": Operator(scans.cumulative(scans.products, 1), static=(1,), mixes=_given_axis),
    "CumSum": Operator(
        scans.cumulative(scans.sums, 0), static=(1,), mixes=_given_axis, linear=(0,), monotone=True
    ),
    "ReduceL1": _reduction(reductions.l1_norm),
    "ReduceL2": _reduction(reductions.l2_norm),
    "ReduceLogSumExp": _reduction(reductions.log_sum_exp),
    "ReduceMax": _reduction(reductions.greatest, monotone=True),
    "ReduceMean": _reduction(reductions.average, linear=(0,), monotone=True),
    "ReduceMin": _reduction(reductions.smallest, monotone=True),
    "ReduceProd": _reduction(reductions.product),
    "ReduceSum": _reduction(reductions.total, linear=(0,), monotone=True),
    "ReduceSumSquare": _reduction(reductions.squares),

    **{f.operator: _elementwise(elementwise.applying(f.name)) for f in FUNCTIONS.values() if f.operator},
    "Add": _elementwise(elementwise.add_two, sums=True, monotone=True),
    "Sum": _elementwise(elementwise.add, sums=True, monotone=True),
    "Mean": _elementwise(elementwise.mean, sums=True, monotone=True),
    "Sub": _elementwise(elementwise.subtract, sums=True),
    "Neg": _elementwise(elementwise.negate, sums=True),
    "Mul": _elementwise(elementwise.multiply, linear=(0, 1)),
    "Div": _elementwise(elementwise.divide, linear=(0,)),
    "Max": _elementwise(elementwise.maximum, monotone=True),
    "Min": _elementwise(elementwise.minimum, monotone=True),
    "Abs": _elementwise(elementwise.absolute),
    "Clip": _elementwise(elementwise.clip),
    "Elu": _elementwise(elementwise.elu),
    "Gelu": _elementwise(elementwise.gelu),
    "HardSigmoid": _elementwise(elementwise.hard_sigmoid),
    "HardSwish": _elementwise(elementwise.hard_swish),
    "LeakyRelu": _elementwise(elementwise.leaky_relu),
    "Mod": _elementwise(discrete.mod),
    "Pow": _elementwise(elementwise.power),
    "PRelu": _elementwise(elementwise.prelu),
    "Reciprocal": _elementwise(elementwise.reciprocal),
    "Relu": _elementwise(elementwise.relu),
    "Selu": _elementwise(elementwise.selu),
    "Sign": _elementwise(logic.sign),
    "Softplus": _elementwise(elementwise.softplus),
    "Softsign": _elementwise(elementwise.softsign),
    "Swish": _elementwise(elementwise.swish),
    "Where": _elementwise(discrete.where, typed=1),
    "Cast": _elementwise(discrete.cast, gives=(_cast_type,)),
    "CastLike": Operator(discrete.cast_like, gives=(lambda dtypes, _: dtypes[1],)),

    "And": _truth(discrete.combining(np.logical_and)),
    "Or": _truth(discrete.combining(np.logical_or)),
    "Xor": _truth(discrete.combining(np.logical_xor)),
    "Not": _truth(discrete.not_),
    "Equal": _truth(discrete.equal),
    "Greater": _truth(discrete.comparing(np.greater)),
    "GreaterOrEqual": _truth(discrete.comparing(np.greater_equal)),
    "Less": _truth(discrete.comparing(np.less)),
    "LessOrEqual": _truth(discrete.comparing(np.less_equal)),
    "IsInf": _truth(logic.is_inf),
    "IsNaN": _truth(discrete.is_nan),
    "BitShift": _elementwise(logic.bit_shift),
    "BitwiseAnd": _elementwise(discrete.combining(np.bitwise_and)),
    "BitwiseNot": _elementwise(logic.bitwise_not),
    "BitwiseOr": _elementwise(discrete.combining(np.bitwise_or)),
    "BitwiseXor": _elementwise(discrete.combining(np.bitwise_xor)),

    "Identity": _reshape(layout.identity),
    "Flatten": _reshape(layout.flatten),
    "Reshape": _reshape(layout.reshape, static=(1,)),
    "Squeeze": _reshape(layout.squeeze, static=(1,), mixes=layout.squeezed_axes),
    "Unsqueeze": _reshape(layout.unsqueeze, static=(1,)),
    "Concat": _layout(layout.concat, sums=True, mixes=its_axis, parallel=True),
    "DepthToSpace": _layout(layout.depth_to_space, mixes=within_images),
    "Expand": _layout(layout.expand, static=(1,), mixes=no_axis),
    "Gather": _layout(layout.gather, indices=1, mixes=its_axis),
    "GatherElements": _layout(layout.gather_elements),
    "GatherND": _layout(layout.gather_nd),
    "Pad": _layout(layout.pad, static=(1, 3), offsets=(2,), mixes=layout.padded_axes),
    "Slice": _layout(layout.slice_, static=(1, 2, 3, 4), mixes=layout.sliced_axes),
    "Split": _layout(layout.split, static=(1,), splits=True, mixes=its_axis),
    "Tile": _layout(layout.tile, static=(1,), mixes=layout.tiled_axes),
    "Transpose": _layout(layout.transpose, mixes=no_axis),
    "Trilu": _layout(layout.trilu, static=(1,), mixes=last_two_axes),
    "ScatterElements": _scatter(scatter.scatter_elements),
    "ScatterND": _scatter(scatter.scatter_nd),

    "Guard": Operator(guard.guard),
    "NonZero": Operator(logic.non_zero, gives=("int64",), sizing=(0,)),
    "Range": Operator(discrete.range_, sizing=(0, 1, 2)),
    "Shape": Operator(discrete.shape, gives=("int64",), measures=True),
    "Size": Operator(discrete.size, gives=("int64",), measures=True),
}
# fmt: on
