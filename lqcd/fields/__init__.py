"""Gauge and spinor fields: as users hold them, and as the kernels store them."""
