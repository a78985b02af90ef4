"""Quantization schemes as data, and quantized tensors, which have exact values."""

from exact.quantization.quantized import Quantized
from exact.quantization.scheme import Scheme

__all__ = ["Quantized", "Scheme"]
