"""MAVE and OPG: the methods that are defined by local-linear fits."""
