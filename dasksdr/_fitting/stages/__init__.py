"""The stages of a fit, from the choice of a model on the pilot to the rounds over all rows."""
