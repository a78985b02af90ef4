"""The identities by set and by name, each as (function, shapes, given)."""

CORE, MORE, LATER = {}, {}, {}


def identity(table, given=None, **shapes):
    """The function takes `wrong`, and returns the two sides."""

    def add(function):
        table[function.__name__] = function, shapes, given

    return add
