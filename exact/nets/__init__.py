"""Networks as data, written against the arithmetic protocol."""
