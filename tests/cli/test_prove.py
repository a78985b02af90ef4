import json
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest

import exact
from exact.report import load
from exact.verify.theorems import bundled, run_theorems

THEOREMS = '''
import exact
from shipped_beside_theorems import double

X = {"x": (2,)}

@exact.theorem
def true():
    """Doubling is adding."""
    return exact.prove(double, lambda x: x + x, X)

@exact.theorem
def false():
    return exact.prove(double, lambda x: x * x, X)

@exact.theorem
def undecided():
    return exact.prove(double, lambda x: 2 * x * x / x, X)

@exact.theorem(expect="refuted")
def not_false_after_all():
    return exact.prove(double, double, X)
'''


@pytest.fixture
def theorems(cli):
    Path("mine").mkdir()
    Path("mine/theorems.py").write_text(THEOREMS)
    Path("mine/shipped_beside_theorems.py").write_text("def double(x):\n    return 2 * x\n")
    return "mine/theorems.py"


def test_the_bundled_theorems_hold(cli):
    result = cli("prove", "-o", "all.json", "-o", "all.html")
    assert result.exit_code == 0 and "1 refuted, as expected" in result.output
    statuses = {proof.name: proof.status for proof in load("all.json")}
    assert statuses.pop("collapse_through_relu") == "refuted" and set(statuses.values()) == {"proved"}
    assert {"collapse_all_sizes", "hopfield_counts", "batchnorm_fold", "lora_merge", "relu_scaling"} < set(
        statuses
    )
    assert "<math" in Path("all.html").read_text(encoding="utf-8")


def test_bundled_theorems_are_picked_by_name_or_subject(cli):
    assert "W2[i, j]*b1[j]" in cli("prove", "collapse_all_sizes").output
    assert len(cli("prove", "--list", "collapse", "lora_merge").output.splitlines()) == 5


def test_a_folder_does_not_hide_a_bundled_subject(cli):
    Path("collapse").mkdir()
    assert "collapse_entries" in cli("prove", "--list", "collapse").output


@pytest.mark.parametrize(
    ("name", "code"), [("true", 0), ("false", 1), ("undecided", 3), ("not_false_after_all", 1)]
)
def test_exit_codes(cli, theorems, name, code):
    assert cli("prove", f"{theorems}::{name}").exit_code == code
    assert cli("prove", "--list", f"{theorems}:{name}").stdout.startswith(name)


def test_a_folder_is_written_in_every_form(cli, theorems):
    before = list(sys.path)
    result = cli("prove", "mine", "-o", "p.xml", "-o", "p.md", "-o", "p.json")
    assert result.exit_code == 1 and "Look at false, undecided, not_false_after_all" in " ".join(
        result.output.split()
    )
    cases = ElementTree.parse("p.xml").findall(".//testcase")
    assert len(cases) == 4 and sum(case.find("failure") is not None for case in cases) >= 2
    assert "Doubling is adding" in Path("p.md").read_text(encoding="utf-8")
    assert json.loads(Path("p.json").read_text(encoding="utf-8"))["outcome"] == "fails"
    assert sys.path == before


def test_the_time_limit_covers_a_whole_theorem(cli):
    Path("slow.py").write_text(
        "import exact\n@exact.theorem\ndef forever():\n    while True:\n        pass\n"
    )
    result = cli("prove", "slow.py", "--time-limit", 0.1)
    assert result.exit_code == 3 and "time limit of 0.1 s" in result.output


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("x = 1", "no theorems"),
        ("def f(:", "SyntaxError"),
        ("\n\nimport no_such_module_here", "line 3"),
        ("raise SystemExit(0)", "SystemExit"),
        ("import exact\n@exact.theorem\ndef t():\n    return True", "return a Proof"),
        (
            "import exact\n@exact.theorem\ndef t():\n    return 1 / 0",
            "theorem t (bad.py, line 4): ZeroDivisionError",
        ),
        (
            "import exact\n@exact.theorem\ndef t():\n    return exact.Proof(status='refuted')",
            "counterexample",
        ),
        ("import exact\n@exact.theorem('x = x')\ndef t(): pass", "docstring"),
        ("import exact\n@exact.theorem\ndef t(): pass\n@exact.theorem\ndef t(): pass", "two theorems"),
        ("import exact\nfor n in 1, 2:\n  @exact.theorem\n  def t(): pass", "two theorems"),
        ("import exact\nclass C:\n  @exact.theorem\n  def t(self): pass", "would not be run"),
    ],
)
def test_a_bad_file_gets_one_line(cli, source, message):
    Path("bad.py").write_text(source)
    result = cli("prove", "bad.py")
    assert result.exit_code == 2 and message in result.stderr and result.stderr.count("\n") == 1


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (["missing.py"], "no such Python file"),
        (["colapse"], "collapse_all_sizes"),
        ([""], "no such theorem"),
        (["mine/theorems.py::absent"], "no theorem absent"),
        (["--time-limit", "0"], "positive"),
    ],
)
def test_bad_targets(cli, theorems, args, message):
    result = cli("prove", *args)
    assert result.exit_code == 2 and message in result.stderr


def test_an_installed_wheel_has_its_theorems_as_exact_proofs(tmp_path, monkeypatch):
    (tmp_path / "exact_proofs").mkdir()
    (tmp_path / "exact_proofs" / "tiny.py").write_text(
        "import exact\n@exact.theorem\ndef given():\n    return exact.Proof(status='proved')\n"
    )
    (tmp_path / "proofs").mkdir()  # someone else's
    monkeypatch.setattr(exact, "__file__", str(tmp_path / "exact" / "__init__.py"))
    monkeypatch.setattr(sys, "path", [str(tmp_path)])
    assert list(bundled()) == ["tiny"] and run_theorems()["given"].status == "proved"


@pytest.mark.parametrize("module", ["shipped.py", "shipped/__init__.py"])
def test_a_theorem_is_about_the_module_beside_it(cli, monkeypatch, module):
    for folder, result in {"right": "x", "wrong": "x + 1", "installed": "x"}.items():
        Path(folder, module).parent.mkdir(parents=True)
        Path(folder, module).write_text(f"def f(x): return {result}")
        Path(folder, "t.py").write_text(
            "import exact, shipped\n"
            "@exact.theorem\n"
            "def same(): return exact.prove(shipped.f, lambda x: x, {'x': ()})"
        )
    monkeypatch.setattr(sys, "path", [str(Path("installed").resolve()), *sys.path])
    path = list(sys.path)
    assert [proof.status for proof in run_theorems(["right", "wrong/t.py"])] == ["proved", "refuted"]
    assert sys.path == path and "shipped" not in sys.modules
