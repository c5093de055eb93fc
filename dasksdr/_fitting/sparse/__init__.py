"""Select a few features out of many, by screening and the Lasso."""
