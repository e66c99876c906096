"""The lattice, and the ranks that share it."""
