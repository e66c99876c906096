"""Propagators and measurements on stored gauge fields, from the input files of tmLQCD's `invert`."""
