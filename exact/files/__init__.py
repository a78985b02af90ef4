"""Models, tensors and patterns, in and out."""
