"""From users' arrays to a solver and back: even-odd reduction, and batches of sources."""
