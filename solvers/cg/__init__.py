"""Conjugate gradients: its recurrences, reliable updates and shifts."""
