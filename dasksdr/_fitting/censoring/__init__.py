"""What censored times need beyond the index model."""
