"""The benchmark: its problems, their measurement, and the baselines beside which they stand."""
