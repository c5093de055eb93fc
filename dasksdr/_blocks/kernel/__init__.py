"""Kernel-weighted sums on a grid, and the local-linear fits that they give."""
