"""No file imports another that imports it, even inside a function. `lint-imports` holds the floors."""

import ast
from graphlib import TopologicalSorter
from pathlib import Path

ROOT = Path(__file__).parent.parent
MODULES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path
    for path in (ROOT / "exact").rglob("*.py")
}


def imported(node):
    if isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING":
        return
    if isinstance(node, ast.ImportFrom):
        for alias in node.names:
            yield name if (name := f"{node.module}.{alias.name}") in MODULES else node.module
    elif isinstance(node, ast.Import):
        yield from (alias.name for alias in node.names)
    for child in ast.iter_child_nodes(node):
        yield from imported(child)


def packages(name):
    return {name[:i] for i, character in enumerate(name) if character == "."}


def needed(name):
    """To import a file runs the `__init__` of each package around it, but for those that have begun."""
    files = set(imported(ast.parse(MODULES[name].read_bytes()))) & MODULES.keys()
    return files | ({package for file in files for package in packages(file)} - packages(f"{name}."))


def test_there_is_no_import_cycle():
    graph = {name: needed(name) for name in MODULES}
    assert "exact.nets" in graph["exact.verify.inputs"]
    assert "exact.nets.graph" in graph["exact.nets.net"]
    TopologicalSorter(graph).prepare()  # raises CycleError, with the files in the cycle
