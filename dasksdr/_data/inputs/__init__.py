"""Containers, labels and encoding: from what users pass to tables of numbers, and back."""
