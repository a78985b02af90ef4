"""PyTorch modules in memory. Import this only once the user has imported PyTorch."""
