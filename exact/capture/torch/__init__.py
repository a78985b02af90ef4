"""PyTorch code becomes a graph: a real run is recorded, confirmed against other runs, and lowered."""
