"""A fitted model as a frozen value: what predicts, tests and is saved."""
