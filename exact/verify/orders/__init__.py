"""Order studies: what every other order of addition would have given.

An enclosure is proved for every order. A result that was reached comes with an order that replays to it.
"""

from exact.verify.orders.tracing import trace

__all__ = ["trace"]
