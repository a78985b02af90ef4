"""Identities from today's models, as an engineer writes them, each with a subtly wrong twin.

`python -m tests.verify.theorems.identities` tries them all, or those whose names or sets are given.
The suite tries `core`.
"""

import exact
from tests.verify.theorems.identities import core, later, more

SETS = {"core": core.CORE, "more": more.MORE, "later": later.LATER}


def status(name, wrong=False):
    function, shapes, given = next(table[name] for table in SETS.values() if name in table)
    return exact.prove(*function(wrong), shapes, given=given, floats=None)
