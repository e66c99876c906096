"""Turning an input file of tmLQCD's HMC into `Settings`. Nothing else in the HMC knows the keys."""
