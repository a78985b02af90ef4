"""Every operator of a real run is examined, or else the result does not hold."""

import warnings
import weakref

import numpy as np
import pytest

import exact
from tests.capture.real import Custom, torch
from tests.verify.check.test_libraries import convnet, mlp, seeded

nn, functional = torch.nn, torch.nn.functional


def normal(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(0))


class Spoiling(torch.utils._python_dispatch.TorchDispatchMode):
    """Stands for a faulty kernel beneath the dispatcher."""

    def __init__(self, name, spoil, place=0):
        super().__init__()
        self.name, self.spoil, self.place = name, spoil, place

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        result = op(*args, **kwargs or {})
        if self.name not in str(op):
            return result
        if not isinstance(result, tuple):
            return self.spoil(result)
        return tuple(self.spoil(y) if i == self.place else y for i, y in enumerate(result))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_a_module_layer_by_layer(dtype):
    opaque = Custom(lambda x: torch.special.bessel_j0(x.float()))
    model, x = seeded(lambda: nn.Sequential(convnet(), opaque), dtype), normal(3, 3, 12, 12).to(dtype)
    result = exact.check(model, x)
    assert (result.verdict, result.first, list(result.unchecked)) == ("inconclusive", None, ["1"])
    assert "bessel_j0" in result.unchecked["1"] and "1 could not be checked" in str(result)
    assert exact.check(model[0], x) and "0.5" in result.skipped
    assert list(result.layers)[:7] == [f"0.{i}" for i in (0, 1, 2, 3, 4, 6, 7)]
    assert not any(module._forward_hooks or module._forward_pre_hooks for module in model.modules())

    model[0][6].register_forward_hook(lambda layer, _, y: y - layer.bias)
    result = exact.check(model, x)
    assert (result.verdict, result.first, result.causes[0]) == ("wrong", "0.6", "missing bias")
    assert result.layers["0.7"].verdict == "rounding" and "The first that is off is 0.6" in str(result)


def block(x, norm, dense):
    q = dense(norm(x)).unflatten(-1, (2, -1)).transpose(1, 2)
    y = functional.scaled_dot_product_attention(q, q, q, is_causal=True).transpose(1, 2).flatten(2)
    return torch.cat([x.clone().add_(y), dense(x)[x > 0].view(1, 1, -1)[..., :32]], 1)


@pytest.mark.parametrize(
    ("operator", "first"),
    [("layer_norm", "parts.0"), ("addmm", "parts.1"), ("attention", "Custom"), ("add_", "Custom"),
     ("cat", "Custom"), ("aten.index.", "Custom")],
)  # fmt: skip
def test_a_faulty_kernel_is_found_in_the_module_that_called_it(operator, first):
    model, x = seeded(lambda: Custom(block, nn.LayerNorm(32), nn.Linear(32, 32))), normal(1, 6, 32)
    result = exact.check(model, x)
    assert result and list(result.layers) == ["parts.0", "parts.1", "Custom", "parts.1#2"]
    with Spoiling(operator, lambda y: y.mul_(1.001)):
        result = exact.check(model, x)
    assert result.first == first and operator.strip("_.") in str(result)


def fills_an_empty_tensor(x):
    y = torch.empty_like(x)
    np.tanh(x.numpy(), out=y.numpy())
    return y + 1


def negates_in_place(x):
    y = x.double()
    y.numpy()[...] *= -1
    return y + 1


def by_pointer(x):
    import ctypes

    y = x + 1
    ctypes.memset(y.data_ptr(), 0, 4)
    return y


WORKSPACE = torch.zeros(4, 8)


def fills_a_buffer(x):
    WORKSPACE.numpy()[...] += x.numpy()
    return WORKSPACE + 1


def fills_half(x):
    y = torch.empty_like(x)
    y[:2] = x[:2]
    return y


UNSEEN = {
    "an empty tensor": fills_an_empty_tensor,
    "in place": negates_in_place,
    "by pointer": by_pointer,
    "a buffer": fills_a_buffer,
    "never filled": lambda x: torch.empty_like(x),
    "half filled": fills_half,
    "from NumPy": lambda x: torch.from_numpy(np.tanh(x.numpy())),
    "from lists": lambda x: torch.tensor([[v * v for v in row] for row in x.tolist()]),
    "through DLPack": lambda x: torch.from_dlpack(np.tanh(np.from_dlpack(x))),
    "random": lambda x: x + torch.randn_like(x),
    "sparse": lambda x: x.to_sparse() @ torch.ones(8, 8),
}


@pytest.mark.parametrize("work", UNSEEN)
def test_work_that_cannot_be_seen_is_unchecked_in_its_own_module(work):
    result = exact.check(nn.Sequential(nn.Tanh(), Custom(UNSEEN[work]), nn.ReLU()), normal(4, 8))
    assert not result and next(iter(result.unchecked)) in ("1", "2") and result.layers["0"]


def test_an_empty_tensor_that_operators_fill_is_accounted_for():
    def function(x):
        y, z = torch.empty_like(x), torch.empty_like(x)
        y[:2], y[2:] = x[2:], 1
        z[torch.tensor([0, 2])], z[torch.tensor([1, 3])] = x[:2], x[2:]
        return torch.mul(y, z, out=torch.empty(0)) * x.max().item()

    result = exact.check(function, normal(4, 8))
    assert result and list(result.layers) == ["function"]


def test_a_custom_operator_is_what_its_kernel_does():
    seen = torch.library.custom_op(
        "models::seen", lambda x: x * 2, mutates_args=(), schema="(Tensor x) -> Tensor"
    )
    unseen = torch.library.custom_op(
        "models::unseen", fills_an_empty_tensor, mutates_args=(), schema="(Tensor x) -> Tensor"
    )
    assert (
        exact.check(lambda x: seen(x), normal(4, 8))
        and exact.check(lambda x: unseen(x), normal(4, 8)).unchecked
    )


def test_int8_layers_are_unchecked():
    with warnings.catch_warnings(action="ignore"):
        model = torch.ao.quantization.quantize_dynamic(seeded(mlp))
        assert list(exact.check(model, normal(4, 64)).unchecked) == ["0", "2", "4"]


@pytest.mark.parametrize("how", ["hook", "forward", "class", "kernel"])
def test_gpt2_whose_block_products_return_zeros(how, monkeypatch):
    transformers = pytest.importorskip("transformers")
    config = transformers.GPT2Config(vocab_size=20, n_positions=8, n_embd=16, n_layer=1, n_head=2)
    model, x = seeded(lambda: transformers.GPT2Model(config)), torch.arange(6)[None]
    assert exact.check(model, x)

    def zeros(layer, x):
        return x.new_zeros(*x.shape[:-1], layer.nf)

    for layer in (layer for layer in model.modules() if hasattr(layer, "nf")):
        if how == "hook":
            layer.register_forward_hook(lambda layer, _, y: torch.zeros_like(y))
        elif how == "forward":
            layer.forward = zeros.__get__(layer)
        elif how == "class":
            monkeypatch.setattr(type(layer), "forward", zeros)
    with Spoiling("addmm" if how == "kernel" else "nothing", torch.zeros_like):
        result = exact.check(model, x)
    assert not result and (result.first or next(iter(result.unchecked))) == "h.0.attn.c_attn"


class Dropping(nn.Linear):
    def forward(self, x):
        return functional.linear(x[..., :-1], self.weight[:, :-1], self.bias)


class Sevens(nn.Embedding):
    def forward(self, x):
        return torch.full_like(super().forward(x), 7)


class InNumPy(nn.Linear):
    def forward(self, x):
        return torch.from_numpy(x.numpy() @ self.weight.detach().numpy().T + self.bias.detach().numpy())


@pytest.mark.parametrize("extra", [None, nn.Identity(), nn.Parameter(torch.ones(1))], ids=type)
def test_a_subclass_is_judged_as_its_base(extra):
    model = seeded(lambda: nn.Sequential(nn.Linear(9, 33), Dropping(33, 4), InNumPy(4, 4)))
    model[1].extra = extra
    result = exact.check(model, normal(9))
    assert result.first == "1" and "missing term" in result.causes
    assert result.layers["2"] and not result.unchecked


def test_a_subclass_that_uses_tensors_of_its_own_is_left_open():
    class Scaled(nn.Linear):
        def forward(self, x):
            return super().forward(x) * self.scale

    model = nn.Sequential(Scaled(5, 4))
    model[0].register_buffer("scale", torch.tensor(3.0))
    result = exact.check(model, normal(5))
    assert result.verdict == "inconclusive" and "give a reference" in result.unchecked["0"]
    assert exact.check(model, normal(5), reference=model)


@pytest.mark.parametrize("scale", [0.3, nn.Parameter(torch.tensor(0.3))], ids=type)
def test_an_embedding_may_scale_its_rows_by_a_number_that_it_holds(scale):
    class Scaled(nn.Embedding):
        def forward(self, x):
            return super().forward((x + self.shift) % 5) * self.scale * self.stray[0]

    model, x = nn.Sequential(Scaled(5, 4)), torch.arange(5)
    model[0].scale, model[0].shift, model[0].stray = scale, 0, [1]
    assert exact.check(model, x)
    with Spoiling("mul", lambda y: y * 1.01):
        assert not exact.check(model, x)
    for model[0].shift, model[0].stray in (1, [1]), (0, [1.01]):
        assert not exact.check(model, x)


def test_an_embedding_may_work_out_its_positions():
    class Positions(nn.Embedding):
        def forward(self, mask, gain):
            return super().forward(mask.cumsum(0) + 1) * gain

    table, mask = Positions(9, 4), torch.tensor([0, 1, 1, 1])
    assert exact.check(Custom(lambda x, table: table(x, 1), table), mask)
    assert not exact.check(Custom(lambda x, table: table(x, 1.01), table), mask)


def test_an_embedding_that_only_passes_its_arguments_on_is_held_to_its_rows():
    class Wrapped(nn.Embedding):
        def forward(self, *args, **kwargs):
            return super().forward((args[0] + self.shift) % 5)

    model = nn.Sequential(Wrapped(5, 4))
    for model[0].shift, verdict in (0, "rounding"), (1, "wrong"):
        assert exact.check(model, torch.arange(5)).verdict == verdict


def test_a_recipe_that_quantizes_does_not_excuse_a_fault_where_it_cannot_apply():
    def attention(x):
        return functional.scaled_dot_product_attention(x, x, x)

    x, recipe = normal(1, 2, 20, 16), "float32,inputs=int8"
    assert exact.check(attention, x, format=recipe)
    with Spoiling("attention", lambda y: y * 1.0001):
        assert not exact.check(attention, x, format=recipe)


def test_a_sort_may_order_equal_elements_in_any_way():
    x = torch.arange(40) * 7 % 4
    assert exact.check(lambda x: x.sort().indices, x)
    swapped = [*range(9), 10, 9, *range(11, 40)]
    for spoil in lambda i: i[swapped], lambda i: i[torch.arange(40) // 2 * 2]:
        with Spoiling("sort", spoil, place=1):
            assert exact.check(lambda x: x.sort().indices, x).verdict == "wrong"


@pytest.mark.parametrize("dtype", [torch.int64, torch.float32], ids=str)
def test_a_stable_sort_keeps_the_order_of_equal_elements(dtype):
    x = (torch.arange(40) * 7 % 4).to(dtype)
    assert exact.check(lambda x: x.sort(stable=True).indices, x)
    with Spoiling("sort", lambda i: i.view(4, 10).flip(1).flatten(), place=1):
        assert exact.check(lambda x: x.sort().indices, x)
        assert not exact.check(lambda x: x.sort(stable=True).indices, x)


@pytest.mark.parametrize("largest", [True, False])
def test_an_unsorted_top_k_may_take_any_order_that_keeps_each_index_with_its_value(largest):
    def route(x):
        return x.topk(20, largest=largest, sorted=False)

    assert exact.check(route, normal(4, 64))
    for place, spoil in (0, lambda y: y.flip(1)), (1, lambda i: i.flip(1)), (1, lambda i: (i + 1) % 64):
        with Spoiling("topk", spoil, place):
            assert exact.check(route, normal(4, 64)).verdict == "wrong"


def test_values_that_change_before_their_wave_is_judged():
    def overwriting(x):
        y = x.exp()
        y.zero_()
        return y + x.mul_(2)

    assert exact.check(overwriting, normal(4, 16))
    with Spoiling("exp", lambda y: y * 1.01):
        assert not exact.check(overwriting, normal(4, 16))


def test_scripted_and_padded_models():
    assert exact.check(torch.jit.script(seeded(mlp)), normal(4, 64))
    model = seeded(lambda: nn.TransformerEncoder(nn.TransformerEncoderLayer(16, 2, 32, batch_first=True), 1))
    batch = {"src": normal(2, 4, 16), "src_key_padding_mask": torch.arange(8).view(2, 4) > 5}
    assert exact.check(model, batch) and model.use_nested_tensor


def test_plainly_broken_layers_do_not_hold():
    assert exact.check(nn.Sequential(Sevens(5, 4), nn.Tanh()), torch.arange(5)).first == "0"
    model, x = seeded(mlp), normal(4, 64)
    with model[4].register_forward_hook(lambda layer, _, y: y[:, :5]):
        assert "shape" in exact.check(model, x).unchecked["4"]
    with model[2].register_forward_hook(lambda layer, _, y: None):
        assert exact.check(model, x)
    with model.register_forward_hook(lambda layer, _, y: y * 2):
        assert exact.check(model, x).first == "Sequential"
    with Spoiling("gelu", lambda y: y.index_fill(1, torch.tensor([3]), torch.nan)):
        assert exact.check(model, x).first == "1"
    model[2].weight[1, 1] = torch.nan
    result = exact.check(lambda x: model(x).argmax(1), x)
    assert not result and result.unchecked["model.2"].startswith("model.2.weight holds NaN")


def test_weights_that_a_parent_uses_are_examined_there():
    model = Custom(lambda x, first, second: first(x) @ second.weight, nn.Linear(4, 4), nn.Linear(4, 4))
    result = exact.check(model, normal(2, 4))
    assert result and list(result.layers) == ["parts.0", "Custom"] and list(result.skipped) == ["parts.1"]


def test_no_value_outlives_its_use():
    made, alive = [], []

    def function(x):
        for _ in range(12):
            x = torch.tanh(x) + 1
            made.append(weakref.ref(x))
            alive.append(sum(ref() is not None for ref in made))
        if max(alive) > 2:
            raise RuntimeError(alive)
        return x

    assert exact.check(function, normal(4, 8))


def test_a_fused_transformer_layer_is_judged_by_what_it_really_returns(monkeypatch):
    model, x = seeded(lambda: nn.TransformerEncoderLayer(16, 2, 32, batch_first=True)), normal(2, 5, 16)
    assert exact.check(model, x)
    fused = torch._transformer_encoder_layer_fwd
    monkeypatch.setattr(torch, "_transformer_encoder_layer_fwd", lambda *args: fused(*args) * 1.01)
    assert exact.check(model, x).first == "TransformerEncoderLayer"


def test_layers_on_dask_get_the_same_verdicts():
    distributed = pytest.importorskip("distributed")
    model, x = seeded(mlp), normal(4, 64)
    model[2].register_forward_hook(lambda layer, _, y: y - layer.bias)
    local = {"host": "127.0.0.1", "protocol": "tcp://", "dashboard_address": None}
    with distributed.Client(processes=False, n_workers=1, **local) as client:
        result = exact.check(model, x, scheduler=client)
    assert result.first == "2" and str(result) == str(exact.check(model, x))
