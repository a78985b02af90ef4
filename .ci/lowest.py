"""Prints pip constraints that hold each requirement in pyproject.toml at its lowest allowed version."""

import re
import tomllib
from itertools import chain
from pathlib import Path

project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text(encoding="utf-8"))["project"]
for requirement in chain(project["dependencies"], *project["optional-dependencies"].values()):
    if floor := re.match(r"([\w.-]+)(?:\[.*\])?\s*>=\s*([\w.]+)", requirement):
        print(f"{floor[1]}=={floor[2]}")
    elif requirement in project["dependencies"]:
        raise SystemExit(f"pyproject.toml: {requirement} has no lowest version; give one with >=")
