"""The fit of a multiple-index model: its plan, its loop and its rounds over the data."""
