"""SIR, SAVE, PHD and Lasso-SIR."""
