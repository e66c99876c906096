"""Lattice QCD solvers."""
