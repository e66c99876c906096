"""Compiling a Python function of vectors and scalars into fused kernels."""
