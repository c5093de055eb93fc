"""Choices that rest on held-out evidence, and the units that are held out."""
