"""Sufficient dimension reduction for data larger than memory."""
