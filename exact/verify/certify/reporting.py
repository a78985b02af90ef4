"""A network's report, led by what holds on a whole box of inputs."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from exact.floats import Floats
from exact.nets.net import Net
from exact.nets.properties import Property
from exact.verify.certify.largest import cases_of, largest_error
from exact.verify.certify.problem import FlatNet
from exact.verify.certify.records import BoxReport
from exact.verify.certify.run import certify
from exact.verify.inputs import draw_inputs
from exact.verify.network.comparison import compare


def report_on_box(
    net: Net, region: Sequence[Any], x: object, floats: Sequence[str], time_limit: float, **options: Any
) -> BoxReport:
    """`region` is a property alone, or the lower and upper limits. `options` are those of `compare`."""
    recipes = [Floats.of(each) for each in floats or [net.graph.format or "float32"]]
    cases, required, count = cases_of(FlatNet.of(net), *region), len(region) == 1, options.pop("count")
    if drawn := x is None:
        x = draw_inputs(net, count, options["seed"], np.array([case.ends for case in cases]))
    sampled = compare(net, x, floats or None, **options)
    work = {"time_limit": time_limit, "seed": options["seed"]}
    claims = list(region) if required else []
    if not required and sampled.demands.decide in ("argmax", "argmin"):
        claims = [Property(*region, decide=sampled.demands.decide)]
    errors = [largest_error(net, each, *region, at_most=options["max_error"], **work) for each in recipes]
    work["scheduler"] = options["scheduler"]
    certificates = [certify(net, claim, each, **work) for claim in claims for each in recipes]
    return BoxReport(tuple(errors), tuple(certificates), required, sampled, drawn)
