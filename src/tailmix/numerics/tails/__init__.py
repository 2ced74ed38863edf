"""Incomplete integrals, which give a cdf as log odds."""
