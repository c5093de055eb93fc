"""The covariance of a fit."""
