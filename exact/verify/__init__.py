"""Comparisons between runs. Each returns a frozen record."""
