"""Tables are normal draws saved by NumPy. We read their exact written values. `numpy.loadtxt` gives only the
nearest float64, and `csv` with `Fraction` is the usual exact route."""

import csv
import json
from fractions import Fraction

import numpy as np
from safetensors.numpy import save_file

import exact
from exact.files.state_dict import read_state_dict
from exact.files.tensors import read_tensor, write_tensor
from exact.report import html
from tests.benchmarks.harness import Case, command, scratch
from tests.report.samples import every_block


def with_fractions(path):
    with open(path) as file:
        return [[Fraction(cell) for cell in row] for row in csv.reader(file)]


def table(shape, style):
    path = scratch() / f"table{shape[0]}.csv"
    np.savetxt(path, np.random.default_rng(1).normal(size=shape), style, delimiter=",")
    return path


def cases():
    for shape, style in [((3000, 500), "%.18e"), ((100_000, 12), "%.5f")]:
        path, name = table(shape, style), f"CSV of {shape[0]:,}×{shape[1]} as {style}"
        loadtxt = "numpy.loadtxt (inexact)", lambda path=path: np.loadtxt(path, delimiter=",")
        yield Case(f"{name}, exactly", lambda path=path: read_tensor(path), *loadtxt, main=True)
        yield Case(f"{name}, to float32", lambda path=path: read_tensor(path, format="float32"), *loadtxt, 2)
    for shape in [(10, 24), (200, 300)]:
        path = table(shape, "%.9g")
        peer = "csv and Fraction", lambda path=path: with_fractions(path)
        yield Case(
            f"CSV of {shape[0]}×{shape[1]}, exactly",
            lambda path=path: read_tensor(path),
            *peer,
            main=shape[0] > 10,
        )

    nested = scratch() / "nested.json"
    nested.write_text(json.dumps(np.random.default_rng(2).normal(size=(400, 300)).tolist()))
    peer = "json and Fraction", lambda: json.loads(nested.read_text(), parse_float=Fraction)
    yield Case("JSON of 400×300, exactly", lambda: read_tensor(nested), *peer, 2)
    floats = np.random.default_rng(3).normal(size=(300, 300)).astype(np.float32)
    yield Case("Write 300×300 float32 as exact CSV", lambda: write_tensor(scratch() / "out.csv", floats))

    checkpoint = scratch() / "large.safetensors"
    save_file({f"{i}.weight": np.ones((768, 768), np.float32) for i in range(80)}, checkpoint)
    yield Case("One layer of a 190 MB checkpoint", lambda: read_state_dict(checkpoint, layer="41"))

    page = every_block()
    yield Case("An HTML page with six charts", lambda: html.render(page))

    w, x = floats[:, :64], np.random.default_rng(4).normal(size=(3400, 64)).astype(np.float32)
    exact.check(exact.Layer(w), x, x @ w.T).save(scratch() / "check.json")
    yield Case("`exact show`, a check of a million outputs", command("show", "check.json"))
    yield Case("The same, saved as HTML", command("show", "check.json", "-o", "check.html"))
