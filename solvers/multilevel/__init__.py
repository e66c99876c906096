"""Levels and cycles, for any operator."""
