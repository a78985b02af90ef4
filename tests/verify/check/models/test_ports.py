"""A port is judged against its reference, part by part, and `first` is where they part."""

from copy import deepcopy
from functools import partial

import numpy as np
import pytest

import exact
from tests.capture.real import Custom
from tests.verify.check.models.llamas import FAULTS, attend, ported, tiny, tokens, torch

nn = torch.nn


@pytest.fixture(scope="module")
def original():
    return tiny()


def off(result):
    return [name for name, check in result.layers.items() if not check]


@pytest.mark.parametrize("fault", FAULTS)
def test_a_planted_fault_is_found_in_its_own_module(original, fault):
    change, module = FAULTS[fault]
    result = exact.check(ported(original, change), tokens(), reference=original)
    assert not result and result.first == module and off(result) == [module]


def test_a_fault_is_found_in_a_narrow_port(original):
    change, module = FAULTS["tiled key heads"]
    assert off(exact.check(ported(original, change).bfloat16(), tokens(), reference=original)) == [module]


def eager(model, layer):
    model.set_attn_implementation("eager")


def permuted_heads(model, layer):
    """As llama.cpp stores q and k, for rotary pairs that lie side by side."""
    own = layer.self_attn
    for weight in own.q_proj.weight, own.k_proj.weight:
        weight.copy_(weight.unflatten(0, (-1, 2, own.head_dim // 2)).transpose(1, 2).flatten(0, 2).clone())
    attend("permuted", model, layer)


def fused_mlp(model, layer):
    class Fused(nn.Module):
        def __init__(self, mlp):
            super().__init__()
            self.both, self.down = torch.cat([mlp.gate_proj.weight, mlp.up_proj.weight]), mlp.down_proj.weight

        def forward(self, x):
            gate, up = (x @ self.both.T).chunk(2, -1)
            return (nn.functional.silu(gate) * up) @ self.down.T

    layer.mlp = Fused(layer.mlp)


HONEST = {
    "eager": eager,
    "by hand": partial(attend, None),
    "bfloat16": lambda model, layer: model.bfloat16(),
    "permuted heads": permuted_heads,
    "fused": fused_mlp,
}


@pytest.mark.parametrize("change", HONEST)
def test_an_honest_port_holds(original, change):
    result = exact.check(ported(original, HONEST[change]), tokens(), reference=original)
    assert result and "model.layers.1.self_attn" in result.layers and "port really had" in str(result)


def test_small_faults_are_not_excused_by_the_module_that_holds_them():
    torch.manual_seed(0)
    stretch = nn.Sequential(nn.Linear(20, 20), nn.Tanh(), nn.Linear(20, 20))
    original, x = nn.Sequential(stretch).requires_grad_(False), torch.randn(9, 20)
    port = deepcopy(original)
    port[0][0].register_forward_hook(lambda module, args, y: y * 1.0625)
    port[0][1].register_forward_hook(lambda module, args, y: torch.tanh(args[0] / 1.0625))
    assert off(exact.check(port, x, reference=original)) == ["0.0", "0.1"]


def test_a_shared_module_is_matched_within_its_caller():
    shared, x = nn.Tanh(), torch.randn(4, 20, generator=torch.Generator().manual_seed(0))
    original = nn.Sequential(*(Custom(lambda x, part: part(x) * 2, shared) for _ in range(3)))
    port = deepcopy(original)
    port[1].function = lambda x, part: x.tanh() * 2
    result = exact.check(port, x, reference=original)
    assert result and not result.skipped


def test_rows_sorted_by_expert_keep_their_order():
    def routed(x, activation):
        return activation(x[(x[:, 0] > 0).long().sort().indices])

    original, x = Custom(routed, nn.Tanh()), torch.randn(40, 20, generator=torch.Generator().manual_seed(0))
    assert exact.check(original, x, reference=original)


def test_a_model_against_itself_says_that_its_logic_is_not_tested(original):
    result = exact.check(ported(original, FAULTS["a mask off by one"][0]), tokens())
    assert result and "not its logic" in str(result).replace("\n", " ")
    result = exact.check(ported(original, FAULTS["NaN attention"][0]), tokens())
    assert not result and "model.layers.1.self_attn" in result.unchecked


def dump(model):
    values = {}
    model = deepcopy(model)
    for name in "model.layers.0", "model.layers.1":
        hook = partial(lambda name, module, args, y: values.update({name: y}), name)
        model.get_submodule(name).register_forward_hook(hook)
    values["logits"] = model(tokens()).logits
    return values


def test_values_dumped_by_another_runtime(original):
    assert exact.check(original, tokens(), {name: x[0].numpy() for name, x in dump(original).items()})
    result = exact.check(original, tokens(), dump(ported(original, FAULTS["GELU for SiLU"][0])))
    assert list(result.layers) == ["model.layers.0", "model.layers.1", "LlamaForCausalLM"]
    assert off(result) == [result.first] == ["model.layers.1"]


def test_a_widened_dump_holds_once_its_format_is_declared():
    torch.manual_seed(0)
    model, x = nn.Sequential(nn.Linear(20, 30), nn.Tanh(), nn.Linear(30, 4)), torch.randn(5, 20)
    values = {"0": deepcopy(model[0]).bfloat16()(x.bfloat16()).float()}
    assert not exact.check(model, x, values) and exact.check(model, x, values, "bfloat16")


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"0": np.zeros((5, 3), np.float32), "7": np.zeros(3)}, "no output, or module that ran, named 7"),
        ({"0": np.zeros((3, 5), np.float32)}, r"shape \(3, 5\).*match them"),
        ({"0": "text"}, "give an array"),
    ],
)
def test_a_bad_dump(values, message):
    with pytest.raises(exact.ExactError, match=message):
        exact.check(nn.Sequential(nn.Linear(4, 3), nn.Tanh()), torch.randn(5, 4), values)


def test_functions_and_what_they_return():
    x = torch.randn(4, 20, generator=torch.Generator().manual_seed(0))
    assert exact.check(lambda x: x * x.sigmoid(), x, reference=nn.functional.silu)
    assert exact.check(nn.functional.gelu, x, reference=nn.functional.silu).first == "silu"
    for port in lambda x: nn.functional.silu(x)[:2], lambda x: None:
        assert exact.check(port, x, reference=nn.functional.silu).unchecked
    assert not exact.check(torch.tanh, x, reference=lambda x: torch.from_numpy(np.tanh(x.numpy())))


def test_outputs_that_the_port_leaves_out_are_listed():
    x = torch.linspace(-1, 1, 12).reshape(3, 4)
    result = exact.check(lambda x: x.sin(), x, reference=lambda x: (x.sin(), x.cos()))
    assert result and "does not return" in result.skipped["other outputs"]
    assert not exact.check(lambda x: (x.sin(), x.cos()), x, reference=lambda x: (x.sin(), x.cos())).skipped
    assert not exact.check(lambda x: {"b": x.cos()}, x, reference=lambda x: {"a": x.sin(), "b": x.cos()})


def test_compiled_code_is_judged_by_what_it_really_returns():
    def backend(graph, example):
        return lambda *args: [y * 1.001 for y in graph(*args)]

    torch.manual_seed(0)
    model, x = nn.Sequential(nn.Linear(20, 30), nn.Tanh()), torch.randn(5, 20)
    honest, faulty = (torch.compile(model, backend=each) for each in ("eager", backend))
    assert list(exact.check(honest, x).layers) == ["0", "1"] and exact.check(honest, x)
    within = nn.Sequential(faulty, nn.ReLU())
    for compiled in faulty, within, torch.compile(lambda x: model(x), backend=backend):
        assert exact.check(compiled, x).first
    assert exact.check(faulty, x, reference=model).first == "Sequential"
    for compiled in within, torch.compile(lambda x: model(x).relu(), backend=backend):
        assert exact.check(lambda x, run=compiled: run(x), x, reference=lambda x: model(x).relu()).first
