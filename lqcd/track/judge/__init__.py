"""Deciding which solves of two runs have regressed, and what changed between the runs."""
