"""SIR, SAVE and PHD."""
