"""The kernel cache, through a small package of the tests' own, imported afresh as a new process would."""

import builtins
import errno
import importlib
import sys

import pytest

from exact.compiled import PATIENCE, fingerprint

SOURCES = {
    "__init__": "",
    "base": "ONE = 1\nUNUSED = 5",
    "constants": "import numpy as np\nfrom toy.base import ONE\nA = ONE\nB = 20\nTABLE = np.array([300])",
    "steps": "from exact.compiled import inline\nC = 4000\n@inline\ndef step(x, d=50000):\n return x + C + d",
    "kernels": (
        "from exact.compiled import kernel\nfrom toy import constants\nfrom toy.constants import A, TABLE\n"
        "from toy.steps import step\n@kernel\ndef total(x):\n return step(x) + A + constants.B + TABLE[0]"
    ),
}


@pytest.fixture
def toy(tmp_path, monkeypatch):
    """Gives the kernel, with one piece of its package's text replaced."""
    (tmp_path / "toy").mkdir()
    monkeypatch.setattr(sys, "path", [str(tmp_path), *sys.path])
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path / "cache"))

    def load(old="", new=""):
        for name, source in SOURCES.items():
            path, text = tmp_path / "toy" / f"{name}.py", source.replace(old, new)
            if not path.exists() or path.read_text() != text:
                path.write_text(text)
        forget()
        return importlib.import_module("toy.kernels").total

    yield load
    forget()


def forget():
    for name in [name for name in sys.modules if name.partition(".")[0] == "toy"]:
        del sys.modules[name]


def run(kernel):
    """The result, and whether the kernel came from the cache."""
    return kernel(0), bool(kernel.stats.cache_hits)


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("ONE = 1", "ONE = 2", (54322, False)),
        ("B = 20", "B = 30", (54331, False)),
        ("[300]", "[400]", (54421, False)),
        ("C = 4000", "C = 5000", (55321, False)),
        ("d=50000", "d=60000", (64321, False)),
        ("x + C", "x - C", (46321, False)),
        ("UNUSED = 5", "UNUSED = 6", (54321, True)),
        ("@inline", "# a remark\n@inline", (54321, True)),
    ],
)
def test_a_kernel_is_compiled_again_exactly_when_something_in_it_changed(toy, old, new, expected):
    assert run(toy()) == (54321, False)
    assert run(toy(old, new)) == expected


def test_the_engines_kernels_depend_on_the_programs_constants(monkeypatch):
    from exact.floats import schedule

    kernels = [value for value in vars(schedule).values() if hasattr(value, "py_func")]
    before = list(map(fingerprint, kernels))
    monkeypatch.setattr(schedule, "SUBTRACT", schedule.SUBTRACT + 1)
    assert list(map(fingerprint, kernels)) != before


def test_a_lazy_kernel_is_compiled_once_its_work_pays_and_then_comes_from_the_cache(toy, monkeypatch):
    monkeypatch.setattr("exact.compiled.PATIENCE", PATIENCE)
    lazy = "@kernel", f"from exact.compiled import lazy\n@lazy(lambda x: {PATIENCE / 2.5})"
    total = toy(*lazy)
    assert [(total(0), len(total.signatures)) for _ in range(3)] == [(54321, 0), (54321, 0), (54321, 1)]
    assert run(toy(*lazy)) == (54321, True)


DAMAGE = {
    "empty": lambda content: b"",
    "cut": lambda content: content[: len(content) // 2],
    "a hole": lambda content: content[: len(content) // 4] + bytes(64) + content[len(content) // 4 + 64 :],
}


@pytest.mark.parametrize("damage", DAMAGE)
@pytest.mark.parametrize("ending", ["nbi", "nbc"])
def test_a_damaged_file_is_replaced(toy, tmp_path, ending, damage):
    run(toy())
    (path,) = tmp_path.rglob(f"*.{ending}")
    path.write_bytes(DAMAGE[damage](path.read_bytes()))
    assert [run(toy()), run(toy())] == [(54321, False), (54321, True)]


@pytest.mark.parametrize("ending", [".nbi", ".nbc"])
def test_a_full_disk_runs_uncached(toy, monkeypatch, ending):
    def full(path, mode="r", *arguments, real=open, **options):
        if "w" in mode and ending in str(path):
            raise OSError(errno.ENOSPC, "No space left on device")
        return real(path, mode, *arguments, **options)

    monkeypatch.setattr(builtins, "open", full)
    assert [run(toy()), run(toy())] == [(54321, False)] * 2


def test_a_folder_that_cannot_be_made_runs_uncached(toy, tmp_path, caplog):
    (tmp_path / "cache").write_text("a file")
    assert run(toy()) == (54321, False)
    assert "set NUMBA_CACHE_DIR" in caplog.text
