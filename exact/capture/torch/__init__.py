"""Records what PyTorch's dispatcher is asked to do."""
