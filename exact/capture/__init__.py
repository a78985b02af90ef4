"""A real run becomes a graph and its recorded values."""
