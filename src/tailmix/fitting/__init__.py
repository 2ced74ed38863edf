"""Estimation: EM, gradient fits and streams."""
