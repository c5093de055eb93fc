"""One block of rows in, additive sums out. All numba code lives here."""
