"""A fault is an edit of the reference. docs/bounds.md has the method, and `catalogue.py` the edits."""
