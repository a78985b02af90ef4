"""Guarantees for every input in a box, over the reals and in every order of addition."""
