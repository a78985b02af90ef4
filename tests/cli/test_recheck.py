"""`exact show --recheck` passes an honest result, fails an edited one, and treats the file as data."""

import json
import os
import shutil
from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest
from ml_dtypes import bfloat16, float8_e4m3fn
from safetensors.numpy import save_file

import exact
from exact import report

W, V, X = np.random.default_rng(0).normal(size=(3, 4, 4)).astype(np.float32)
NET = exact.Net([exact.Layer(W), "tanh", exact.Layer(V, ["1/3", 0, 0, 1])])
KERNEL = "from pathlib import Path\nPath('ran').touch()\ndef kernel(x):\n    return x.cumsum(-1)[..., -1]\n"


@pytest.fixture(autouse=True)
def files(cli):
    np.savez("m.npz", **{"fc1.weight": W, "fc2.weight": V})
    np.save("x.npy", X)
    np.save("y.npy", X @ W)
    exact.Floats("float16").save("recipe.json")
    Path("k.py").write_text(KERNEL)


def edit(change):
    document = json.loads(Path("r.json").read_text())
    change(document)
    Path("r.json").write_text(json.dumps(document))


def change_a_value(value):
    for key, item in value.items() if isinstance(value, dict) else enumerate(value):
        if key in ("boxes", "seconds"):
            continue
        if type(item) in (int, float):
            value[key] += 1
            return True
        if key == "statement":
            value[key] += "!"
            return True
        if isinstance(item, dict | list) and change_a_value(item):
            return True
    return False


def passes_until_edited(cli, code):
    before = sorted(os.listdir())
    same = cli("show", "r.json", "--recheck")
    assert (same.exit_code, "the same in every value" in same.stdout) == (code, True), same.output
    assert sorted(os.listdir()) == before
    edit(lambda document: change_a_value(document["record"]))
    edited = cli("show", "r.json", "--recheck", "-o", "r.xml")
    assert edited.exit_code == 1 and "differs in 1 place" in edited.stdout
    assert "<failure" in Path("r.xml").read_text()


@pytest.mark.parametrize(
    "command",
    [
        "report m.npz --activations tanh --count 3 --seed 5 --floats recipe.json --max-error 0",
        "run m.npz --activations relu --inputs x.npy -o out.csv",
        "flatten m.npz --activations none -o out.safetensors",
        "check m.npz --layer fc1 --inputs x.npy --observed y.npy",
        "diff m.npz m.npz --activations relu --input-shape 4",
        "orders --terms 16777216,1,-16777216,1",
        "reveal numpy.sum -n 5 --save out.json",
        "certify m.npz --activations relu --box 0 1 --at-most 99 --floats float16",
        "certify m.npz --activations relu --box 0 0.01 --error --floats float16 --at-most 1",
        "hopfield",
        "sweep sum --size 4 --trials 1 --floats float16",
        "check int8 x.npy y.npy",
        "prove collapse_all_sizes",
    ],
    ids=lambda command: command.split()[0],
)
def test_each_commands_result(cli, command):
    first = cli(*command.split(), "-o", "r.json")
    for written in Path().glob("out.*"):
        written.unlink()
    passes_until_edited(cli, first.exit_code)


NARROW = exact.Layer(W.astype(bfloat16))
CALLS = {
    "compare": lambda: exact.compare(
        NET, X, [exact.Floats("float16"), "recipe.json"], max_ulps=Fraction(1, 2)
    ),
    "run": lambda: exact.run(NET, {"input": ["0.1", 0.1, 1, Fraction(1, 3)]}),
    "check": lambda: exact.check(NARROW, X.astype(bfloat16), NARROW.forward(X, exact.Floats("bfloat16"))),
    "diff": lambda: exact.diff(
        exact.Net([NARROW, NARROW]), exact.Net([NARROW, NARROW]).flatten(), X, box=(0, 1)
    ),
    "quantizer": lambda: exact.check(exact.Scheme("int8,block=row"), X, X),
    "extremes": lambda: exact.extremes([2**24, 1, -(2**24), np.inf]),
    "certify": lambda: exact.certify(
        NET, exact.Property(0, "0.1", at_most=[np.inf, "1/3", -9, 9]), "float32"
    ),
    "replay": lambda: exact.replay(NET, exact.Property(-9, 9, decide="argmax"), X[0]),
    "largest_error": lambda: exact.largest_error(NET, "float16", X[0], X[0]),
}


@pytest.mark.parametrize("name", CALLS)
def test_each_functions_result(cli, name):
    result = CALLS[name]()
    result.save("r.json")
    passes_until_edited(cli, {"holds": 0, "fails": 1, "undecided": 3}[result.outcome])


def test_a_result_holds_its_arguments_as_they_were_at_the_call(cli):
    result = exact.run(NET, x := X.copy())
    x += 1
    result.save("r.json")
    assert (
        cli("show", "r.json", "-o", "copy.json").exit_code
        == cli("show", "copy.json", "--recheck").exit_code
        == 0
    )


@pytest.mark.parametrize(
    "change",
    [
        lambda d: d["record"]["outputs"]["dense0"]["values"].__setitem__(0, -0.0),
        lambda d: d["record"]["outputs"]["dense0"]["values"].append(0.0),
        lambda d: d["record"].pop("rounded"),
        lambda d: d.update(headline="All is well."),
        lambda d: d.update(outcome="fails"),
        lambda d: d["provenance"]["call"]["arguments"].update(x=[1]),
    ],
)
def test_any_edit_fails(cli, change):
    exact.run(exact.Layer([[1]]), [0], "float32").save("r.json")
    edit(change)
    assert cli("show", "r.json", "--recheck").exit_code == 1


def test_an_input_that_changed_fails_and_one_that_is_gone_is_refused(cli):
    cli(
        "run",
        "m.npz",
        "--activations",
        "relu",
        "--inputs",
        "x.npy",
        "--floats",
        "recipe.json",
        "-o",
        "r.json",
    )
    assert cli("show", "r.json", "--recheck", "-o", "recipe.json").exit_code == 2
    exact.Floats("float32").save("recipe.json")
    changed = cli("show", "r.json", "--recheck")
    assert changed.exit_code == 1 and "input files are not those" in changed.stdout
    os.remove("x.npy")
    gone = cli("show", "r.json", "--recheck")
    assert gone.exit_code == 2 and "x.npy is not here" in gone.stderr


@pytest.mark.parametrize("field", ["boxes", "history", "coverage"])
def test_a_guarantees_counts_and_pictures_are_compared(cli, field):
    net = exact.Net([exact.Layer(W), "relu", exact.Layer(V)])
    exact.largest_error(net, "float32", 0, 1, at_most=1).save("r.json")
    assert cli("show", "r.json", "--recheck").exit_code == 0
    edit(lambda document: document["record"].update({field: 7}))
    assert cli("show", "r.json", "--recheck").exit_code == 1


def test_a_folder_of_theorems_is_hashed(cli):
    Path("own").mkdir()
    theorem = (
        "import exact\nf = lambda x: x\n@exact.theorem\ndef t():\n    return exact.prove(f, f, {'x': (2,)})\n"
    )
    Path("own/t.py").write_text(theorem)
    assert cli("prove", "own", "-o", "r.json").exit_code == 0
    Path("own/t.py").write_text(f"{theorem}# changed\n")
    assert cli("show", "r.json", "--recheck", "--code", "own").exit_code == 1


@pytest.mark.parametrize("kernel", ["k.py:kernel", "k:kernel"])
def test_code_runs_only_if_the_user_names_it_again(cli, kernel):
    assert cli("reveal", kernel, "--sum", "-n", 4, "-o", "r.json").exit_code == 0
    os.remove("ran")
    for named in ((), ("--code", "other.py"), ("--code", "")):
        refused = cli("show", "r.json", "--recheck", *named)
        assert refused.exit_code == 2 and "--code" in refused.stderr and not Path("ran").exists()
    assert cli("show", "r.json", "--recheck", "--code", kernel).exit_code == 0


@pytest.mark.parametrize(
    "call",
    [
        {"command": "prove", "arguments": {"targets": ["k.py"]}},
        {"command": "prove", "arguments": {"targets": ["."]}},
        {"command": "check", "arguments": {"model": "k.py:kernel", "inputs": ["x.npy"]}},
        {"command": "show", "arguments": {"result": "r.json", "recheck": True}},
        {"command": "run", "arguments": {"model": 3, "typed": []}},
        {"command": "run", "arguments": {"no_such_option": 1}},
        {"function": "save", "arguments": {"net": {"layer": [[[1]]]}, "path": "ran"}},
        {"function": "run", "arguments": 1},
        {},
    ],
)
def test_a_call_that_is_not_one_of_data_is_refused(cli, call):
    exact.run(NET, X).save("r.json")
    edit(lambda document: document["provenance"].update(call=call))
    assert cli("show", "r.json", "--recheck").exit_code == 2 and not Path("ran").exists()


def test_the_command_line_and_a_scheduler_are_not_read(cli, monkeypatch):
    cli("run", "m.npz", "--activations", "relu", "--inputs", "x.npy", "-o", "r.json")
    edit(lambda document: document["provenance"].update(command="exact prove k.py"))
    edit(lambda document: document["provenance"]["call"]["arguments"].update(scheduler="named in the file"))
    seen = []
    monkeypatch.setattr(
        "exact.verify.run.run_jobs",
        lambda work, job, chunks, scheduler: seen.append(scheduler) or [work(job, x) for x in chunks],
    )
    assert cli("show", "r.json", "--recheck").exit_code == 0 and seen == [None] and not Path("ran").exists()


def test_a_result_that_lacks_the_data_is_refused(cli):
    shutil.copy(Path(__file__).parents[1] / "stored" / "result-2-network.json", "old.json")
    exact.run(exact.Layer(np.ones((1, 200_000))), np.ones(200_000)).save("large.json")
    report.gather({"one": exact.run(NET, X)}).save("gathered.json")
    for name in ("old.json", "large.json", "gathered.json"):
        refused = cli("show", name, "--recheck")
        assert refused.exit_code == 2 and "lacks the data" in refused.stderr
    assert Path("large.json").stat().st_size < 2000


def test_a_stored_result_can_be_rechecked(cli):
    assert cli("show", Path(__file__).parents[1] / "stored" / "result-3-run.json", "--recheck").exit_code == 0


def test_a_checkpoints_quantization_config_is_an_input(cli):
    def declare(**config):
        Path("config.json").write_text(json.dumps(config))

    def recheck():
        return cli("show", "r.json", "--recheck")

    codes, scales = np.ones((1, 6)).astype(float8_e4m3fn), np.float32([[1, 2]])
    save_file({"weight": codes, "weight_scale_inv": scales}, "q.safetensors")
    declare(quantization_config={"quant_method": "fp8", "weight_block_size": [1, 4]})
    cli("run", "q.safetensors", "-x", "1,0,0,0,0,0", "-o", "r.json")
    assert recheck().exit_code == 0
    declare(quantization_config={"quant_method": "fp8", "weight_block_size": [1, 3]})  # the same output
    assert recheck().exit_code == 1 and "input files are not those" in recheck().stdout
    assert "would overwrite" in cli("run", "q.safetensors", "-x", "1", "-o", "config.json").stderr

    declare(editor="anyone's")
    assert cli("run", "m.npz", "--layer", "fc1", "--inputs", "x.npy", "-o", "r.json").exit_code == 0
    declare()
    assert recheck().exit_code == 0
