"""A multiple-index model on rows in memory: its prior, its evaluation and the loop that fits it."""
