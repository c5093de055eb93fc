"""Fits with few rows for their features, or very many features, which shrink the loadings."""
