"""A solve as plain values, its size, and its record."""
