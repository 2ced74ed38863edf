"""Portfolios of least risk."""
