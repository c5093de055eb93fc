"""The plan of a fit: pilot, starts, choice of dimension, rounds and inference."""
