"""Showing results: as text, as pages for a CI system, and as an HTML report."""
