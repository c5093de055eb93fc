"""Steps on a quadratic model: small arrays in, a new basis out."""
