import numpy as np
import pytest

import exact
from exact import ExactError, Floats, Layer, Net

RANDOM = np.random.default_rng(0)
FIRST, SECOND = (Layer(RANDOM.standard_normal((6, 6)), RANDOM.standard_normal(6)) for _ in range(2))
NET, X = Net([FIRST, "relu", SECOND]), RANDOM.standard_normal((20, 6))


def test_each_layer_gives_the_bits_of_its_own_recipe():
    own = "bfloat16,accumulate=float32,order=pairwise"
    floats = Floats("float32", layers={"dense2": own})
    assert str(floats) == f"float32,layer:dense2=({own})" and Floats.parse(str(floats)) == floats
    hidden = np.maximum(FIRST.forward(X, Floats("float32")), 0)
    assert (NET.forward(X, floats) == SECOND.forward(hidden, Floats.parse(own))).all()
    assert (exact.run(NET, X, str(floats)).outputs["dense2"] == NET.forward(X, floats)).all()
    found = exact.compare(NET, X, ["float32", floats, "bfloat16,layer:dense2=float32"])
    plain, mixed, other = (errors.total.largest for errors in found.recipes)
    assert plain != mixed != other and "by layer" in exact.report.render(found, "markdown")


def test_a_module_covers_its_parts_and_the_innermost_name_wins():
    torch = pytest.importorskip("torch")
    inner = torch.nn.Sequential(*(torch.nn.Linear(2, 2) for _ in range(11)))
    x = torch.ones(1, 2)
    net = exact.load(torch.nn.Sequential(inner, torch.nn.Linear(2, 2)), example=x)
    values = net.trace(x, Floats("float32", layers={"0.1": "float64", "0": "float16"}))
    dtypes = [values[f"{name}.dense"].dtype.name for name in ("0.0", "0.1", "0.10", "1")]
    assert dtypes == ["float16", "float64", "float16", "float32"]


def test_a_stochastic_layer_draws_from_the_main_seed():
    one, two = (Floats("float32", seed=s, layers={"dense0": "bfloat16,rounding=stochastic"}) for s in (1, 2))
    y = NET.forward(X, one)
    assert one.positional and (y == NET.forward(X, one.restarted())).all()
    assert (y != NET.forward(X, one)).any() and (y != NET.forward(X, two)).any()


@pytest.mark.parametrize(
    ("use", "message"),
    [
        (lambda floats: FIRST.forward(X, floats), "no layer 'dense2'; its nodes are dense0"),
        (NET.flatten, "cannot be merged"),
        (NET.stored, "names layers"),
        (lambda floats: exact.check(NET, X, NET.forward(X, floats), format=floats), "names layers"),
        (lambda floats: exact.largest_error(NET, floats, [0] * 6, [1] * 6), "names layers"),
        (lambda floats: Floats("float32", layers={"a": floats}), "names layers"),
        (lambda floats: Floats.parse(f"{floats},layer:dense2=float32"), "given twice"),
        (lambda _: Floats("float32", layers={"a": "float16,seed=1"}), "has a seed"),
        (lambda _: Floats("float32", layers={1: "float16"}), "recipes by name"),
    ],
)
def test_layers_are_never_ignored(use, message):
    with pytest.raises(ExactError, match=message):
        use(Floats("float32", layers={"dense2": "float16"}))
